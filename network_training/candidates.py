"""The classifier's training objects: marks, detector peaks and dark blobs, each with a label."""

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree

from network_training import labels
from network_training.dataset import Dataset
from network_training.labels import Annotation

_SAME_OBJECT_DISTANCE = 11  # pixels
_ISOLATION_RADII = (14.0, 17.0)  # pixels: beyond a leukocyte, within a parabasal cell


def to_separated_points(table: pd.DataFrame) -> NDArray:
    """Return coordinates in which different images are far apart."""
    return table[["x", "y", "image"]].to_numpy(float) * [1, 1, 1e4]


def _find_nearest(table: pd.DataFrame, others: pd.DataFrame) -> NDArray:
    return KDTree(to_separated_points(others)).query(to_separated_points(table))[0]


def locate_nuclei(boxes: pd.DataFrame, peaks: pd.DataFrame) -> pd.DataFrame:
    """Move each box's mark to the peak in it that is strongest and most central."""
    pairs = boxes.reset_index().merge(peaks, on="image", suffixes=("", "_peak"))
    offsets = pairs[["x_peak", "y_peak"]].values - pairs[["x", "y"]].values
    distances = np.linalg.norm(offsets / pairs[["box_width", "box_height"]].values, axis=1)
    pairs = pairs.assign(merit=np.log(pairs.score) - 14 * distances**2)[distances < 0.42]
    best = pairs.loc[pairs.groupby("index").merit.idxmax()]
    return boxes.loc[best["index"]].assign(x=best.x_peak.values, y=best.y_peak.values)


def _measure_isolation(dataset: Dataset, table: pd.DataFrame) -> NDArray:
    """Return the fraction of a ring around each object that is background."""
    angles = torch.arange(16) * (torch.pi / 8)
    ring = torch.tensor(_ISOLATION_RADII)[:, None, None] * torch.stack(
        [angles.cos(), angles.sin()], 1
    )
    coordinates = dataset.to_tensor(table[["x", "y"]])[:, None, None] + ring.to(dataset.device)
    colors = dataset.atlas.sample(dataset.to_tensor(table.image), coordinates)
    return (colors.amin(1) > 0.84).float().mean((1, 2)).cpu().numpy()


def build_candidates(dataset: Dataset, peaks: pd.DataFrame) -> pd.DataFrame:
    """Return every object with its `label`, its detector `score` and its image's columns."""
    marks, blobs = dataset.archive.marks, dataset.archive.blobs
    points, boxes = marks[marks.box_width == 0], marks[marks.box_width > 0]
    proposals = pd.concat([peaks, blobs.assign(score=0.005)])[list(peaks.columns)]
    marks = pd.concat([points, locate_nuclei(boxes, proposals)]).assign(score=1.0)
    peaks = peaks[_find_nearest(peaks, marks) > _SAME_OBJECT_DISTANCE]
    covered = blobs[blobs.is_covered]
    blobs = blobs[_find_nearest(blobs, pd.concat([marks, peaks])) > 1.3 * _SAME_OBJECT_DISTANCE]
    unmarked = dataset.join_images(pd.concat([peaks, blobs.assign(score=0.0)], ignore_index=True))
    unmarked = unmarked[unmarked.annotation != Annotation.FOREIGN]
    is_benign = unmarked.annotation == Annotation.BENIGN
    is_isolated = is_benign & (_measure_isolation(dataset, unmarked) > 0.55)
    label = np.select(
        [is_isolated | (unmarked.annotation == Annotation.COMPLETE), is_benign],
        [labels.DEBRIS, labels.BENIGN],
        labels.UNLABELLED,
    )
    # What lies on a drawn artifact may be the artifact. A blob there is taken to be.
    label = np.where(unmarked.artifact != "", label | labels.ARTIFACT, label)
    if len(covered):
        label = np.where(_find_nearest(unmarked, covered) < 5, labels.ARTIFACT, label)
    parts = [
        dataset.join_images(marks).assign(is_marked=True, is_marked_point=marks.box_width == 0),
        unmarked.assign(label=label, is_marked=False, is_marked_point=False),
    ]
    columns = parts[0].columns.intersection(parts[1].columns)
    return pd.concat([part[columns] for part in parts], ignore_index=True)
