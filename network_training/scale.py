"""Train the scale network, which estimates how much larger the cells look than they should."""

import argparse
import logging
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.nn import functional

from network_training import augmentation as aug
from network_training.archive import Archive
from network_training.atlas import Atlas
from network_training.dataset import Dataset, balance_weights, load_atlas
from network_training.labels import Annotation
from network_training.networks import SCALE_STRIDE, ScaleNetwork, save_weights
from network_training.optimization import Schedule, optimize_networks, run_network

_TILE_SIZE = 128  # pixels of 1 µm
_LOG_ZOOM_RANGE = (-1.1, 1.3)
_PYRAMID_FACTORS = (1, 2, 4)
_MIN_VARIANCE = 0.06**2  # the listed pixel sizes are themselves uncertain
# ISBI's pixel size is a guess.
_SOURCE_SHARES = {
    "cric": 32, "sipakmed": 22, "mendeley": 20, "bttfa": 10, "lbc": 7, "herlev": 3, "lbc-field": 2,
    "synthetic": 4,
}  # fmt: skip


def _sample_tiles(
    pyramid: list[Atlas], images: Tensor, anchors: Tensor, grid: Tensor, zoom: Tensor
) -> tuple[Tensor, Tensor]:
    """Return antialiased tiles and their valid masks, framed at random so that size is no cue."""
    centers = anchors + aug.sample_uniform(anchors, -30, 30, 2) / zoom[:, None]
    coordinates = aug.transform_grid(grid, centers, zoom, upright=0.7)
    pixels = pyramid[0].sample(images, coordinates)
    # The level varies at random, or else the sharpness would reveal the zoom.
    smoothing = aug.sample_log_uniform(anchors, 0.9, 2.4)
    for factor, level in zip(_PYRAMID_FACTORS[1:], pyramid[1:], strict=True):
        is_coarse = aug.broadcast_per_image(zoom * factor < smoothing)
        pixels = torch.where(is_coarse, level.sample(images, coordinates), pixels)
    margins = aug.sample_log_uniform(anchors, 70, 1500, 1, 1) / zoom[:, None, None]
    margins = margins * aug.sample_uniform(anchors, 0.7, 1.3, 2, 2)
    high = torch.minimum(anchors + margins[:, 1], pyramid[0].sizes[images])
    valid = (aug.measure_inset(coordinates, (anchors - margins[:, 0]).clamp(min=0), high) > 0) * 1.0
    # A blurred image must not pass for an enlarged one.
    sigma = aug.sample_uniform(anchors, 0.8, 3.5) * aug.sample_bernoulli(anchors, 0.07)
    pixels = aug.augment_stain(aug.blur_images(pixels, sigma, radius=9), 0.7, max_blur=0.8)
    return aug.fill_outside(pixels, valid), valid


def train_scale_network(network: ScaleNetwork, dataset: Dataset, schedule: Schedule) -> None:
    blobs = dataset.join_images(dataset.archive.blobs)
    is_zoomed = (blobs.source == "mendeley") & (blobs.annotation == Annotation.BAG)
    blobs = blobs[blobs.is_training & ~is_zoomed]
    weights = np.select([blobs.is_crop, blobs.stratum == "parabasal"], [0.5, 4], 1)
    weights = balance_weights(blobs.source, _SOURCE_SHARES, weights)
    cumulative_weights, image_indices, points = map(
        dataset.to_tensor, (weights.cumsum(), blobs.image, blobs[["x", "y"]])
    )
    atlas, grid = dataset.atlas, aug.make_flat_grid(_TILE_SIZE, 2, dataset.device)
    pyramid = [atlas] + [
        atlas.with_values(functional.avg_pool2d(atlas.values, factor))
        for factor in _PYRAMID_FACTORS[1:]
    ]

    def compute_loss() -> Tensor:
        indices = aug.sample_indices(cumulative_weights, schedule.batch_size)
        # A uniform prior keeps the estimate from shrinking toward the stated size.
        log_zoom = aug.sample_uniform(indices, *_LOG_ZOOM_RANGE)
        tiles, valid = _sample_tiles(
            pyramid, image_indices[indices], points[indices], grid, log_zoom.exp()
        )
        estimates, precisions = run_network(network, tiles).unbind(3)
        is_inside = functional.max_pool2d(valid, SCALE_STRIDE)[:, 0]
        precisions = precisions.clamp(max=8).exp() * is_inside
        total = precisions.sum((1, 2)) + 1
        errors = (estimates * precisions).sum((1, 2)) / total - log_zoom
        variances = _MIN_VARIANCE + 1 / total
        # Student's t with 6 degrees of freedom, because some tiles mislead.
        pooled_loss = (variances.log() / 2 + 3.5 * (errors**2 / (6 * variances)).log1p()).mean()
        # A loss at every location speeds up the start of training.
        local_errors = (estimates - log_zoom[:, None, None]).abs() * is_inside
        return pooled_loss + 0.5 * local_errors.mean()

    optimize_networks({network: 1}, compute_loss, schedule)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", nargs="+", help="all, fold-N or without-SOURCE")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds archive.zip")
    parser.add_argument("--steps", type=int, default=7600)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--initial-split", help="continue from this split's weights")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    archive = Archive.load(arguments.runs / "archive.zip")
    atlas = load_atlas(archive, arguments.device)
    for split in arguments.splits:
        torch.manual_seed(0)
        (directory := arguments.runs / split).mkdir(exist_ok=True)
        dataset = Dataset(archive, atlas, archive.select_training_images(split), arguments.device)
        network = ScaleNetwork().to(arguments.device)
        if initial := arguments.initial_split:
            network.load_state_dict(load_file(arguments.runs / initial / "scale.safetensors"))
        checkpoint, rate = directory / "scale.checkpoint", 1e-3 if initial else 1.5e-3
        schedule = Schedule(arguments.steps, arguments.batch_size, rate, checkpoint)
        train_scale_network(network, dataset, schedule)
        save_weights(network, directory / "scale.safetensors")


if __name__ == "__main__":
    main()
