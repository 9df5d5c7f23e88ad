"""The report section that shows misclassified cells at one scale."""

from collections.abc import Sequence

import cv2
import numpy as np
import pandas as pd

from cytograde.core.types import Array
from cytograde.datasets.cohort import Cohort
from cytograde.datasets.measurement import SampleLocation
from cytograde.evaluation.cross_validation import CrossValidationResult
from cytograde.imaging.resampling import resample_image
from cytograde.reporting.html_report import HtmlReport

MAX_SHOWN_ERRORS = 36
_THUMBNAIL_SIZE = 240
_MARGIN_PIXELS = 6
_PADDING_COLOR = (244, 247, 249)


def _read_crop(location: SampleLocation) -> tuple[Array, float]:
    """Return the cell's crop and its pixel size, which is 1 if unknown."""
    image = location.sample.read_image()
    rows, columns = (
        slice(max(side.start - _MARGIN_PIXELS, 0), side.stop + _MARGIN_PIXELS)
        for side in location.box
    )
    return image.pixels[rows, columns].copy(), image.mpp or 1.0


def create_thumbnails(locations: Sequence[SampleLocation]) -> tuple[list[Array], float]:
    """Return square thumbnails at one scale, and their width in µm, or in pixels if unknown."""
    crops = list(map(_read_crop, locations))
    width = max(max(crop.shape[:2]) * mpp for crop, mpp in crops)
    thumbnails = []
    for crop, mpp in crops:
        resampled = resample_image(crop, _THUMBNAIL_SIZE * mpp / width)
        rows, columns = np.subtract(_THUMBNAIL_SIZE, resampled.shape[:2]).tolist()
        padding = rows // 2, rows - rows // 2, columns // 2, columns - columns // 2
        thumbnails.append(
            cv2.copyMakeBorder(resampled, *padding, cv2.BORDER_CONSTANT, value=_PADDING_COLOR)
        )
    return thumbnails, width


def add_error_gallery(report: HtmlReport, result: CrossValidationResult, cohort: Cohort) -> None:
    errors = np.flatnonzero(result.predicted_labels != cohort.labels)
    if not len(errors):
        report.add_section("Misclassified cells", "No cell was misclassified.")
        return
    order = np.argsort(result.probabilities[errors, cohort.labels[errors]], kind="stable")
    shown = errors[order[:MAX_SHOWN_ERRORS]]
    report.add_section(
        "Misclassified cells",
        f"This shows {len(shown)} of the {len(errors):,} errors, starting with the lowest "
        "probability for the true class. Parentheses give the probability of each class. "
        "predictions.csv lists all errors. Check the labels too.",
    )
    true_classes, predicted_classes = (
        [f"{cohort.classes[labels[i]]} ({result.probabilities[i, labels[i]]:.0%})" for i in shown]
        for labels in (cohort.labels, result.predicted_labels)
    )
    names = [cohort.image_names[index] or f"cell {index + 1}" for index in shown]
    if not cohort.locations:
        columns = {"Cell": names, "True class": true_classes, "Predicted": predicted_classes}
        report.add_table(pd.DataFrame(columns))
        return
    thumbnails, width = create_thumbnails([cohort.locations[index] for index in shown])
    unit = "pixels" if np.isnan(cohort.mpps).any() else "µm"
    report.add_text(f"All pictures have the same scale, and each is {width:.0f} {unit} wide.")
    captions = map("True: {}\nPredicted: {}".format, true_classes, predicted_classes, strict=True)
    report.add_gallery(list(zip(thumbnails, captions, names, strict=True)))
