"""Train the segmenter on outlined cells: in their images, cut out, and overlapped by others."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from network_training import augmentation as aug
from network_training.archive import decode_image
from network_training.atlas import build_atlas
from network_training.dataset import Dataset, balance_weights
from network_training.networks import Segmenter
from network_training.optimization import Schedule, optimize_networks, run_network

# CRIC's and BTTFA's outlines are model-labelled.
_SOURCE_SHARES = {"herlev": 50, "cric": 25, "sipakmed": 10, "bttfa": 8, "isbi": 5, "synthetic": 2}
_NEIGHBOR_COUNT = 2


class OutlinedCells:
    def __init__(self, dataset: Dataset) -> None:
        marks = dataset.join_images(dataset.archive.marks)
        marks = marks[marks.is_training & (marks["mask"] >= 0)]
        masks = [
            decode_image(dataset.archive.mask_files[index])[..., :2] for index in marks["mask"]
        ]
        self.atlas, self._masks = dataset.atlas, build_atlas(masks, dataset.device, 2, fill=0)
        # Herlev has few mature squamous cells, which are most cells of a real field.
        radii = np.sqrt([mask.sum((0, 1)) / 255 / np.pi for mask in masks])
        weights = np.where((marks.source == "herlev") & (radii[:, 1] > 32), 2.5, 1)
        cumulative_weights = balance_weights(marks.source, _SOURCE_SHARES, weights).cumsum()
        self.cumulative_weights, self.radii = map(dataset.to_tensor, (cumulative_weights, radii))
        self.image_indices, self.points, self._corners, self.is_crop = map(
            dataset.to_tensor,
            (marks.image, marks[["x", "y"]], marks[["mask_left", "mask_top"]], marks.is_crop),
        )

    def sample(self, indices: Tensor, coordinates: Tensor) -> tuple[Tensor, Tensor]:
        """Return the pixels, and the soft nucleus and cell masks."""
        masks = self._masks.sample(indices, coordinates - self._corners[indices, None, None])
        return self.atlas.sample(self.image_indices[indices], coordinates), masks

    def sample_neighbor(self, indices: Tensor, grid: Tensor) -> Tensor:
        """Return the transmittance of another cell, from touching nuclei to touching cytoplasm."""
        others = aug.sample_indices(self.cumulative_weights, len(indices))
        radii, angle = self.radii[others], aug.sample_uniform(indices, 0, 2 * torch.pi)
        distance = (self.radii[indices, 0] + radii[:, 0]) * aug.sample_log_uniform(indices, 1.1, 3)
        distance = distance + radii[:, 1] * aug.sample_uniform(indices, 0, 1.4)
        centers = self.points[others] + distance[:, None] * torch.stack(
            [angle.cos(), angle.sin()], 1
        )
        zoom = aug.sample_log_uniform(indices, 0.8, 1.1)
        pixels, masks = self.sample(others, aug.transform_grid(grid, centers, zoom, 0))
        density = aug.broadcast_per_image(aug.sample_log_uniform(indices, 0.5, 1.3))
        return pixels.clamp(min=0.01) ** (masks[:, 1:] * density)


def _sample_batch(
    cells: OutlinedCells, backgrounds: aug.Backgrounds, grid: Tensor, batch_size: int
) -> tuple[Tensor, Tensor]:
    indices = aug.sample_indices(cells.cumulative_weights, batch_size)
    points, radii, is_crop = cells.points[indices], cells.radii[indices], cells.is_crop[indices]
    jitter = aug.sample_normal(points, 1, 2) * (
        0.3 + aug.sample_uniform(points, 0, 0.2, 1) * radii[:, :1]
    )
    coordinates = aug.transform_grid(
        grid, points + jitter, aug.sample_log_uniform(points, 0.75, 1.25), 0.7
    )
    pixels, masks = cells.sample(indices, coordinates)
    is_cut_out = aug.sample_bernoulli(points, torch.where(is_crop, 0.4, 0.1))
    nucleus_gain = aug.broadcast_per_image(aug.sample_uniform(points, 0, 0.7))
    density = aug.broadcast_per_image(aug.sample_log_uniform(points, 0.7, 1.8))
    cut_out = pixels.clamp(min=0.01) ** (density * (masks[:, 1:] + nucleus_gain * masks[:, :1]))
    background = backgrounds.sample(cells.atlas, grid, points) ** 0.7
    pixels = torch.where(aug.broadcast_per_image(is_cut_out), cut_out * background, pixels)
    for _ in range(_NEIGHBOR_COUNT):
        is_added = aug.sample_bernoulli(points, torch.where(is_cut_out, 0.55, 0.15 * ~is_crop))
        pixels = pixels * torch.where(
            aug.broadcast_per_image(is_added), cells.sample_neighbor(indices, grid), 1
        )
    is_cropped = ~is_crop & aug.sample_bernoulli(points, 0.12)
    margins = radii[:, None, 1:] * aug.sample_uniform(points, 1.0, 1.6, 2, 2)
    margins = torch.where(is_cropped[:, None, None], margins, 1e4)
    high = torch.minimum(points + margins[:, 1], cells.atlas.sizes[cells.image_indices[indices]])
    inset = aug.measure_inset(coordinates, (points - margins[:, 0]).clamp(min=0), high)
    valid = torch.where(aug.broadcast_per_image(is_cut_out), 1, (inset + 0.5).clamp(0, 1))
    # Inference clips the masks to the image, so the targets continue to its edge and stop there.
    pixels, targets, valid = (functional.avg_pool2d(x, 2) for x in (pixels, masks * valid, valid))
    pixels = aug.augment_stain(aug.balance_white(pixels, valid, is_cropped), 0.75)
    return torch.cat([aug.fill_outside(pixels, valid), valid], 1), targets.permute(0, 2, 3, 1)


def train_segmenter(network: Segmenter, dataset: Dataset, schedule: Schedule) -> None:
    cells, backgrounds = OutlinedCells(dataset), dataset.select_backgrounds()
    offsets = dataset.archive.segmenter_grid
    along_y, along_x = np.gradient(offsets[::2, ::2], axis=(0, 1))
    pixel_areas = along_x[..., 0] * along_y[..., 1] - along_x[..., 1] * along_y[..., 0]
    grid, areas = dataset.to_tensor(offsets), dataset.to_tensor(pixel_areas.clip(0)[..., None])
    entropy_weights, dice_weights = dataset.to_tensor([[3, 1.5], [0.8, 1.2]])

    def compute_loss() -> Tensor:
        patches, targets = _sample_batch(cells, backgrounds, grid, schedule.batch_size)
        logits = run_network(network, patches)
        masks = logits.sigmoid()
        totals = ((masks + targets) * areas).sum((1, 2)) + 1
        dice_loss = ((masks - targets).abs() * areas).sum((1, 2)) / totals
        entropy = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")
        return (entropy.mean((1, 2)) * entropy_weights + dice_loss * dice_weights).mean()

    optimize_networks({network: 1}, compute_loss, schedule)
