"""The classifier network's outputs for labelled cells, which are all that fine-tuning needs."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial

import numpy as np

from cytograde.core.classes import ClassSchema, Role
from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.datasets.labels import ABNORMAL, NON_EPITHELIAL, parse_label
from cytograde.datasets.measurement import SampleSegmenter
from cytograde.datasets.sample import Sample
from cytograde.evaluation.dataset import collect_samples_by_image
from cytograde.evaluation.matching import CellAnnotation, match_detections, read_annotations
from cytograde.inference.single_cell import segment_single_cell
from cytograde.io.scan import release_scan_cache
from cytograde.models.bundle import ModelBundle
from cytograde.models.cell_classifier import CellClassifier
from cytograde.runtime.progress import ProgressCallback
from cytograde.runtime.threads import map_in_threads

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelledOutputs:
    """Each array has one row per cell."""

    outputs: Array  # the logits, followed by the embedding
    detection_scores: Array
    allowed_classes: Array  # a partial label: the mask of the classes that the cell may be
    images: Array  # the samples' names
    groups: Array
    image_hashes: Array

    def __len__(self) -> int:
        return len(self.outputs)

    def __getitem__(self, rows: Array) -> LabelledOutputs:
        return LabelledOutputs(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def concatenate(cls, parts: Sequence[LabelledOutputs]) -> LabelledOutputs:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def has_label_within(self, classes: Array) -> Array:
        """Return whether each cell's label allows only classes in the mask `classes`."""
        return ~(self.allowed_classes & ~classes).any(axis=1)

    def predict_classes(self, classifier: CellClassifier) -> Array:
        centers = np.zeros((len(self), 2))
        return classifier.classify_outputs(
            self.outputs, centers, self.detection_scores
        ).class_indices


def get_allowed_classes(label: str, schema: ClassSchema, tiers: bool = False) -> Array:
    """Return the mask of the classes that `label` may mean. It is empty for an ambiguous label."""
    diagnosis = parse_label(label)
    if diagnosis is None:
        if not (matches := schema.match_classes(label)).any():
            raise InputError(
                f"the label {label!r} is not a Bethesda category, a grade or 'not a cell'. Correct "
                "it, or set `mode` to own-classes"
            )
        return matches
    if diagnosis.is_ambiguous:
        return np.zeros(len(schema.classes), bool)
    if diagnosis.grade in (ABNORMAL, NON_EPITHELIAL):
        return schema.get_role_mask(Role.ABNORMAL if diagnosis.is_abnormal else Role.NON_EPITHELIAL)
    if not tiers and diagnosis.category in schema.categories:
        return np.array(schema.categories) == diagnosis.category
    return schema.match_classes(diagnosis.grade)


def _locate_cells(
    samples: Sequence[Sample], segmenter: SampleSegmenter, bundle: ModelBundle, errors: list[str]
) -> list[tuple[Sample, CellAnnotation]]:
    located = []
    for sample in samples:
        try:
            annotations = read_annotations(sample, segmenter)
        except InputError as error:
            errors.append(f"{sample.name}: {error}")
            continue
        if not (sample.point or sample.has_masks):
            cell = segment_single_cell(bundle, segmenter.normalized_image)
            annotations = [CellAnnotation(cell.centre)] if cell else annotations
        located += [(sample, annotation) for annotation in annotations]
    return located


def _compute_image_outputs(
    samples: Sequence[Sample], bundle: ModelBundle, masks: dict[str, Array]
) -> tuple[LabelledOutputs | None, list[str]]:
    first, classifier, errors = samples[0], bundle.cell_classifier, list[str]()
    try:
        segmenter = SampleSegmenter(first.read_image(), "given")
        image = segmenter.normalized_image
    except (InputError, OSError) as error:
        return None, [f"{first.name}: {error}"]
    centers, scores = bundle.detector.detect_nuclei(image)
    indices = np.arange(len(centers))
    if first.level == "image":  # Nothing in a normal image is abnormal.
        row_samples = [first] * len(centers)
        allowed = [~classifier.schema.get_role_mask(Role.ABNORMAL)] * len(centers)
    else:
        located = _locate_cells(samples, segmenter, bundle, errors)
        row_samples, annotations = [pair[0] for pair in located], [pair[1] for pair in located]
        allowed = [masks[sample.label] for sample in row_samples]
        assert segmenter.image.mpp
        # `screen` classifies a cell at its detection, so that is where it must be learned.
        indices = np.array(match_detections(annotations, centers, segmenter.image.mpp), int)
        missed = np.reshape([a.center for a in annotations], (-1, 2))[indices < 0]
        indices[indices < 0] = len(centers) + np.arange(len(missed))
        centers, scores = np.vstack([centers, missed]), np.append(scores, np.ones(len(missed)))
    if not row_samples:
        return None, errors
    return LabelledOutputs(
        classifier.compute_outputs_in_context(image, centers, scores, indices),
        scores[indices],
        np.array(allowed),
        np.array([sample.name for sample in row_samples]),
        np.array([sample.group or "" for sample in row_samples]),
        np.full(len(row_samples), segmenter.image_hash),
    ), errors


def compute_labelled_outputs(
    samples: Sequence[Sample],
    bundle: ModelBundle,
    tiers: bool = False,
    jobs: int | None = None,
    progress: ProgressCallback | None = None,
) -> tuple[LabelledOutputs, list[str]]:
    """Run the network on each labelled cell. Also return a message per sample that failed."""
    schema = bundle.cell_classifier.schema
    masks = {
        label: get_allowed_classes(label, schema, tiers) for label in {s.label for s in samples}
    }
    is_abnormal = schema.get_role_mask(Role.ABNORMAL)
    usable = [
        sample
        for sample in samples
        if masks[sample.label].any()
        and not (sample.level == "image" and (masks[sample.label] & is_abnormal).any())
    ]
    if unused_count := len(samples) - len(usable):
        _logger.warning(
            f"Labels that decide no cell's class are left out: {unused_count:,}. These are herpes, "
            "candida, and abnormal diagnoses of whole images."
        )
    compute = partial(_compute_image_outputs, bundle=bundle, masks=masks)
    results = list(map_in_threads(compute, collect_samples_by_image(usable), jobs, progress))
    release_scan_cache()
    errors = list(dict.fromkeys(error for _, messages in results for error in messages))
    if not (parts := [outputs for outputs, _ in results if outputs]):
        raise InputError(f"there is no labelled cell to learn from. {''.join(errors[:1])}")
    return LabelledOutputs.concatenate(parts), errors
