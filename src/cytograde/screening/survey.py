"""Quality control and background color of a whole slide, from fields sampled across it."""

from collections import Counter
from dataclasses import replace

from cytograde.imaging.normalization import NormalizedImage
from cytograde.inference.quality_control import (
    BLANK_MESSAGE,
    QUALITY_MESSAGES,
    QualityClass,
    check_image_quality,
)
from cytograde.io.scan import Scan
from cytograde.io.slide_sampling import estimate_slide_background_color, sample_fields
from cytograde.screening.records import TileSummary
from cytograde.screening.settings import InferenceSettings

SURVEY_INDEX = -1  # the tile index under which the survey is stored
# The Bethesda system calls a specimen unsatisfactory if over 75% of it cannot be read.
_MAX_PROBLEM_FRACTION, _MIN_PROBLEM_COUNT = 0.75, 4
_MAX_FOREIGN_FRACTION = 0.4


def survey_slide(scan: Scan, settings: InferenceSettings) -> tuple[TileSummary, tuple[float, ...]]:
    """Return whether the slide is suitable for grading, and its background color."""
    try:
        fields, fingerprint = sample_fields(scan), scan.compute_fingerprint()
        background_color = estimate_slide_background_color(scan, fields)
        problems = Counter(
            check_image_quality(
                NormalizedImage.from_image(replace(field, background_color=background_color)),
                settings.bundle.quality_network,
            )
            for field in fields
        )
    except Exception as error:  # one slide's failure must not stop the batch
        return TileSummary.from_error(error), ()
    del problems[BLANK_MESSAGE]
    field_count = problems.total()
    problem_count = field_count - problems.pop(None, 0)
    problem, count = max(problems.items(), key=lambda pair: pair[1], default=(None, 0))
    # Blur can be local, but a slide is Pap cytology as a whole or not at all.
    is_foreign = problem == QUALITY_MESSAGES[QualityClass.FOREIGN]
    max_fraction = _MAX_FOREIGN_FRACTION if is_foreign else _MAX_PROBLEM_FRACTION
    is_unsuitable = (
        problem_count >= _MIN_PROBLEM_COUNT and problem_count > max_fraction * field_count
    )
    if is_unsuitable and settings.analysis_options.quality_control:
        return TileSummary("unsuitable", str(problem), fingerprint), background_color
    notes = [field.note for field in fields[:1] if field.note]
    if is_unsuitable or count > max(field_count / 4, 1):
        notes.append(f"{count} of {field_count} sampled fields: {problem}")
    return TileSummary("ok", "; ".join(notes), fingerprint), background_color
