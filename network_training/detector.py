"""Train the nucleus detector, first on the marks and then also on the classifier's labels."""

import cv2
import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from network_training import augmentation as aug
from network_training import labels
from network_training.atlas import Atlas
from network_training.dataset import Dataset, balance_weights
from network_training.labels import Annotation
from network_training.networks import DETECTOR_STRIDE, Detector
from network_training.optimization import Schedule, optimize_networks, run_network

_TILE_SIZE = 128
_TARGET_STRIDE = 2
_TARGET_SIGMA = 3.2  # pixels
_MAX_WEIGHT = 4.0
_SOURCE_SHARES = {
    "cric": 44, "sipakmed": 15, "mendeley": 13, "lbc": 10, "bttfa": 7, "herlev": 5, "isbi": 3,
    "lbc-field": 1.5, "synthetic": 1.5,
}  # fmt: skip


def _render_targets(dataset: Dataset, objects: pd.DataFrame, background_weights: NDArray) -> Atlas:
    """Render the heat map and its loss weights.

    `objects` has a `target` of 0 or 1, a `weight` that applies within `radius`, and later rows win.
    """
    atlas = dataset.atlas
    shape = [size // _TARGET_STRIDE for size in atlas.values.shape[2:]]
    heat, weights = np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
    corners, sizes = (part.cpu().numpy() / _TARGET_STRIDE for part in (atlas.corners, atlas.sizes))
    for corner, size, weight in zip(corners, sizes, background_weights, strict=True):
        (left, top), (right, bottom) = corner.astype(int) - 1, (corner + size).astype(int) + 2
        weights[top:bottom, left:right] = round(weight / _MAX_WEIGHT * 255)
    points = objects[["x", "y"]].to_numpy() / _TARGET_STRIDE + corners[objects.image]
    radii = (objects.radius / _TARGET_STRIDE).round().astype(int)
    levels = objects.weight / _MAX_WEIGHT * 255
    for point, radius, level in zip(points.astype(int).tolist(), radii, levels, strict=True):
        cv2.circle(weights, point, radius, (level,), -1)
    nuclei, steps = points[objects.target > 0], np.arange(-6, 7)
    pixels = nuclei.astype(int)[..., None] + steps
    profiles = np.exp(
        -0.5 * ((pixels + 0.5 - nuclei[..., None]) * _TARGET_STRIDE / _TARGET_SIGMA) ** 2
    )
    values = (profiles[:, 1, :, None] * profiles[:, 0, None] * 255).astype(np.uint8)
    np.maximum.at(heat, (pixels[:, 1, :, None], pixels[:, 0, None]), values)
    return atlas.with_values(dataset.to_tensor(np.stack([heat, weights]))[None] / 255)


def _weigh_nuclei(objects: pd.DataFrame) -> pd.DataFrame:
    """Make missing an abnormal cell cost more than missing a normal one."""
    label = objects.label.to_numpy()
    is_abnormal = label & labels.NILM == 0
    weight = np.select([is_abnormal & (label & labels.HIGH_GRADE > 0), is_abnormal], [3, 2], 1.2)
    return objects.assign(target=1, radius=9, weight=np.where(label & labels.ARTIFACT, 0, weight))


def get_marked_objects(dataset: Dataset) -> tuple[pd.DataFrame, NDArray]:
    """Return the marked nuclei, and each image's background weight."""
    marks = dataset.join_images(dataset.archive.marks)
    nuclei = _weigh_nuclei(marks[marks.box_width == 0])
    # In a partly marked image, only the immediate surroundings of a nucleus are background.
    partial = nuclei[nuclei.annotation != Annotation.COMPLETE]
    surroundings = partial.assign(target=0, radius=np.where(partial.is_crop, 22, 12), weight=0.7)
    is_complete = dataset.archive.images.annotation == Annotation.COMPLETE
    return pd.concat([surroundings, nuclei]), is_complete.to_numpy(float)


def get_model_labelled_objects(
    dataset: Dataset, candidates: pd.DataFrame, probabilities: NDArray
) -> tuple[pd.DataFrame, NDArray]:
    """Add the classifier's confident labels in the images that are not completely marked."""
    marked, background_weights = get_marked_objects(dataset)
    epithelial = probabilities @ labels.expand_labels(labels.EPITHELIAL)
    candidates = candidates.assign(epithelial=epithelial)
    candidates = candidates[candidates.annotation != Annotation.COMPLETE]
    is_known = candidates.label & labels.NON_EPITHELIAL == 0
    candidates = candidates[is_known | probabilities[candidates.index].any(axis=1)]
    is_known = is_known[candidates.index]
    is_nucleus = is_known | (candidates.epithelial > 0.7)
    negatives = candidates[~is_nucleus & (candidates.epithelial < 0.15)]
    uncertain = candidates[~is_nucleus & (candidates.epithelial >= 0.15)]
    parts = [
        marked[marked.target == 0],
        negatives.assign(target=0, radius=8, weight=1.0),
        uncertain.assign(target=0, radius=9, weight=0.0),
        _weigh_nuclei(candidates[is_nucleus & ~candidates.is_marked_point]),
        marked[marked.target == 1],
    ]
    is_benign = dataset.archive.images.annotation == Annotation.BENIGN
    return pd.concat(parts), np.maximum(background_weights, np.where(is_benign, 0.5, 0.2))


def _compute_loss(logits: Tensor, heat: Tensor, weights: Tensor) -> Tensor:
    # Even completely marked fields omit real cells, so a confident unmarked peak counts less.
    peaks = functional.max_pool2d(logits.detach().sigmoid()[:, None], 5, 1, 2)[:, 0]
    marks = functional.max_pool2d(heat[:, None], 5, 1, 2)[:, 0]
    discount = torch.where((peaks > 0.7) & (marks < 0.05), 0.5, 1.0)
    errors = functional.binary_cross_entropy_with_logits(logits, heat, reduction="none")
    return 20 * (errors * weights * discount).mean()


def train_detector(
    network: Detector,
    dataset: Dataset,
    objects: pd.DataFrame,
    background_weights: NDArray,
    schedule: Schedule,
) -> None:
    targets = _render_targets(dataset, objects, background_weights)
    blobs = dataset.join_images(dataset.archive.blobs)
    blobs = blobs[background_weights[blobs.image] > 0].assign(weight=0.5)
    anchors = pd.concat([objects[objects.target == 1], blobs], ignore_index=True)
    anchors = anchors[anchors.is_training]
    weights = balance_weights(anchors.source, _SOURCE_SHARES, anchors.weight)
    cumulative_weights = dataset.to_tensor(weights.cumsum())
    image_indices, points, is_crop = map(
        dataset.to_tensor, (anchors.image, anchors[["x", "y"]], anchors.is_crop)
    )
    grid, backgrounds = (
        aug.make_flat_grid(_TILE_SIZE, 1, dataset.device),
        dataset.select_backgrounds(),
    )

    def compute_loss() -> Tensor:
        indices = aug.sample_indices(cumulative_weights, schedule.batch_size)
        images, anchor = image_indices[indices], points[indices]
        centers = anchor + aug.sample_uniform(anchor, -36, 36, 2)
        coordinates = aug.transform_grid(grid, centers, aug.sample_normal(anchor, 0.13).exp())
        background = backgrounds.sample(dataset.atlas, grid, anchor)
        scene = aug.compose_scene(
            dataset.atlas, images, anchor, coordinates, is_crop[indices], background, 0.15
        )
        pixels = aug.fill_outside(aug.augment_stain(scene.pixels, 0.9), scene.valid)
        coarse = functional.avg_pool2d(coordinates.permute(0, 3, 1, 2), DETECTOR_STRIDE)
        heat, weight = targets.sample(images, coarse.permute(0, 2, 3, 1)).unbind(1)
        own, valid = (
            functional.avg_pool2d(mask, DETECTOR_STRIDE)[:, 0] for mask in (scene.own, scene.valid)
        )
        weight = weight * _MAX_WEIGHT * own + 0.2 * (1 - valid)
        return _compute_loss(run_network(network, pixels), heat * own, weight)

    optimize_networks({network: 1}, compute_loss, schedule)


@torch.no_grad()
def detect_peaks(network: Detector, atlas: Atlas, min_score: float) -> pd.DataFrame:
    """Run on the whole atlas, in strips. Return each peak's `image`, `x`, `y` and `score`."""
    height, strip, context, parts = atlas.values.shape[2], 1024, 96, []
    for top in range(0, height, strip):
        start = max(top - context, 0)
        logits = run_network(network, atlas.values[:, :, start : top + strip + context])[0]
        parts.append(logits[(top - start) // DETECTOR_STRIDE :][: strip // DETECTOR_STRIDE])
    heat = torch.cat(parts).sigmoid().cpu().numpy()
    smooth = cv2.GaussianBlur(heat, (3, 3), 0.6)
    is_peak = (smooth > min_score) & (smooth == cv2.dilate(smooth, np.ones((3, 3), np.uint8)))
    rows, columns = np.nonzero(is_peak[1:-1, 1:-1])
    window = np.lib.stride_tricks.sliding_window_view(heat, (3, 3))[rows, columns] ** 2
    shifts = np.stack([window.sum(1), window.sum(2)], 1) @ [-1, 0, 1] / window.sum((1, 2))[:, None]
    points = (np.column_stack([columns, rows]) + 1.5 + shifts) * DETECTOR_STRIDE
    corners, sizes = atlas.corners.cpu().numpy(), atlas.sizes.cpu().numpy()
    owners = np.full(heat.shape, -1)
    for index, box in enumerate(np.hstack([corners, corners + sizes]) // DETECTOR_STRIDE):
        owners[int(box[1]) : int(box[3]), int(box[0]) : int(box[2])] = index
    images = owners[rows + 1, columns + 1]
    (x, y), scores = (points - corners[images]).T, smooth[rows + 1, columns + 1]
    return pd.DataFrame({"image": images, "x": x, "y": y, "score": scores})[images >= 0]
