"""The quantized networks' predictions for held-out images, matched with the marks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from cytograde.core.types import Array
from cytograde.imaging.normalization import NORMALIZED_MPP, NormalizedImage
from cytograde.models.bundle import ModelBundle
from cytograde.models.cell_classifier import compute_grade_evidence
from cytograde.models.context import compute_context
from network_training.archive import Archive, decode_image
from network_training.candidates import locate_nuclei, to_separated_points
from network_training.schema import SCHEMA

HELD_OUT_FILE = "held-out.npz"
_MATCH_DISTANCE = 10  # pixels, which is 5 µm


@dataclass(frozen=True)
class ValidationSet:
    images: pd.DataFrame
    peaks: pd.DataFrame  # with their images' columns
    marks: pd.DataFrame  # column `peak` indexes `peaks`, or is -1 for an undetected cell
    logits: Array  # by peak
    prefilter_logits: Array
    context: Array  # each grade's share of the peak's neighbors


def get_normalized_image(archive: Archive, index: int) -> NormalizedImage:
    pixels = decode_image(archive.image_files[index])
    rgba = np.dstack([pixels, np.full(pixels.shape[:2], 255, np.uint8)])
    return NormalizedImage(rgba, pixels.shape[:2], 0, None)


def predict_held_out_images(
    bundle: ModelBundle, archive: Archive, is_held_out: Array
) -> dict[str, Array]:
    classifier, parts = bundle.cell_classifier, []
    class_count = len(classifier.schema.classes)
    for index in np.flatnonzero(is_held_out):
        image = get_normalized_image(archive, index)
        centers, scores = bundle.detector.detect_nuclei(image)
        logits = classifier.compute_outputs(image, centers, scores)[:, :class_count]
        prefilter_logits = logits
        if classifier.prefilter and len(centers):
            patches = classifier.sampler.sample_patches(image, centers)
            prefilter_logits = classifier.prefilter(patches)[:, :class_count]
        peaks = np.column_stack([np.full(len(scores), index), centers, scores])
        parts.append((peaks, logits, prefilter_logits))
    columns = map(np.concatenate, zip(*parts, strict=True))
    return dict(zip(("peaks", "logits", "prefilter_logits"), columns, strict=True))


def _match_marks(marks: pd.DataFrame, peaks: pd.DataFrame) -> pd.DataFrame:
    located = locate_nuclei(marks[marks.box_width > 0], peaks[["image", "x", "y", "score"]])
    marks = marks.copy()
    marks.loc[located.index, ["x", "y"]] = located[["x", "y"]]
    distances, nearest = KDTree(to_separated_points(peaks)).query(to_separated_points(marks))
    marks = marks.assign(peak=nearest, distance=distances).sort_values("distance")
    is_matched = (marks.distance < _MATCH_DISTANCE) & ~marks.peak.duplicated()
    return marks.assign(peak=marks.peak.where(is_matched, -1))


def load_validation_set(
    archive: Archive, directories: Sequence[Path], is_selected: Array | bool = True
) -> ValidationSet:
    """Pool the stored predictions of the splits in `directories`, for the selected images."""
    files = [np.load(directory / HELD_OUT_FILE) for directory in directories]
    arrays = {key: np.concatenate([file[key] for file in files]) for key in files[0]}
    is_held_out = np.any([archive.select_validation_images(d.name) for d in directories], axis=0)
    images = archive.images[is_held_out & is_selected]
    images = images.rename(columns={"label": "image_label"})
    peaks = pd.DataFrame(arrays["peaks"], columns=["image", "x", "y", "score"])
    peaks = peaks.astype({"image": int}).join(images, on="image", how="inner")
    logits, prefilter_logits = (arrays[key][peaks.index] for key in ("logits", "prefilter_logits"))
    detections = peaks.reset_index(drop=True)
    marks = _match_marks(archive.marks.join(images, on="image", how="inner"), detections)
    evidence = compute_grade_evidence(SCHEMA, logits, detections.score.to_numpy())
    centers_um = detections[["x", "y"]].to_numpy() * NORMALIZED_MPP
    centers_um[:, 0] += 1e4 * detections.image.to_numpy()  # keeps the images apart
    context = compute_context(centers_um, evidence, np.arange(len(detections)))
    return ValidationSet(images, detections, marks, logits, prefilter_logits, context)
