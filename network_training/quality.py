"""Train the quality network on blurred, rescaled, inked and foreign copies of the archive's images.

The patches come from cytograde's own normalization and blob search, so unlike `train` this needs
cytograde. It is small enough for a CPU.
"""

import argparse
import logging
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional

from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.blobs import find_dark_blobs
from cytograde.imaging.normalization import NORMALIZED_MPP, NormalizedImage
from cytograde.inference.quality_control import BLOB_COUNT, QUALITY_PATCH_SAMPLER, QualityClass
from network_training import augmentation as aug
from network_training.archive import Archive, decode_image
from network_training.artifacts import draw_artifact
from network_training.dataset import balance_weights
from network_training.networks import QualityNetwork, save_weights
from network_training.optimization import Schedule, optimize_networks, run_network

_SOURCE_SHARES = {
    "cric": 20, "sipakmed": 22, "mendeley": 22, "bttfa": 8, "lbc": 12, "lbc-field": 4, "herlev": 5,
    "isbi": 2, "synthetic": 5,
}  # fmt: skip
_CLASS_SHARES = {
    QualityClass.SUITABLE: 0.52,
    QualityClass.FOREIGN: 0.18,
    QualityClass.BLURRED: 0.12,
    QualityClass.TOO_LARGE: 0.05,
    QualityClass.TOO_SMALL: 0.05,
    QualityClass.OBSCURED: 0.08,
}
# Moderate errors of scale are left to the pixel size estimate, which pools many cells.
_ZOOM_RANGES = {QualityClass.TOO_LARGE: (2.3, 4.5), QualityClass.TOO_SMALL: (0.2, 0.42)}
_SUITABLE_ZOOM_RANGE = (0.68, 1.4)
_BLUR_RANGE_UM = (1.4, 7.0)
_REGION_SIZE = 340  # pixels


def _sample_log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _sample_patches(rng: Generator, pixels: Array, label: QualityClass) -> Array:
    """Degrade a random region of `pixels` as `label` says, and sample it as inference would."""
    zoom = _sample_log_uniform(rng, *_ZOOM_RANGES.get(label, _SUITABLE_ZOOM_RANGE))
    size = np.minimum(_REGION_SIZE / zoom, pixels.shape[:2]).astype(int)
    top, left = rng.integers(0, np.subtract(pixels.shape[:2], size) + 1)
    pixels = np.ascontiguousarray(pixels[top : top + size[0], left : left + size[1]])
    if label == QualityClass.BLURRED:
        sigma = _sample_log_uniform(rng, *_BLUR_RANGE_UM) / NORMALIZED_MPP
        pixels = cv2.GaussianBlur(pixels, (0, 0), sigma)
    points = np.empty((0, 2))
    if label == QualityClass.OBSCURED:
        pixels, covered = draw_artifact(rng, pixels, rng.choice(["ink", "ink", "bubbles"]))
        points = rng.permutation(np.argwhere(covered)[::37, ::-1])[:BLOB_COUNT] + 0.5
    image = NormalizedImage.from_image(Image(pixels, NORMALIZED_MPP * zoom))
    if label != QualityClass.OBSCURED:
        points = find_dark_blobs(image, BLOB_COUNT)
        # A block of a slide is judged at its most distinct spot, however faint that is.
        if label in (QualityClass.SUITABLE, QualityClass.BLURRED) and len(points) > 3:
            points[-1] = rng.uniform(0, pixels.shape[1::-1])
    return QUALITY_PATCH_SAMPLER.sample_patches(image, points)


def generate_examples(
    archive: Archive, images: pd.DataFrame, count: int
) -> Iterator[tuple[QualityClass, Array]]:
    rng = np.random.default_rng(0)
    images = images[images.artifact == ""]
    weights = {
        "any": balance_weights(images.source, _SOURCE_SHARES, np.where(images.is_crop, 1, 6)),
        "field": balance_weights(images.source, _SOURCE_SHARES, ~images.is_crop),
        "foreign": balance_weights(images.source, {"tissue": 1, "photograph": 1}),
    }
    # The one tissue image is large, and is drawn often.
    cache = {i: decode_image(archive.image_files[i]) for i in images.index[weights["foreign"] > 0]}
    for label in rng.choice(list(_CLASS_SHARES), count, p=list(_CLASS_SHARES.values())):
        is_negative = label == QualityClass.FOREIGN and rng.random() < 0.2
        kind = "any" if label in (QualityClass.SUITABLE, QualityClass.BLURRED) else "field"
        kind = "foreign" if label == QualityClass.FOREIGN and not is_negative else kind
        index = rng.choice(images.index, p=weights[kind] / weights[kind].sum())
        pixels = cache[index] if index in cache else decode_image(archive.image_files[index])
        yield label, _sample_patches(rng, 255 - pixels if is_negative else pixels, label)


def train_quality_network(
    archive: Archive, split: str, directory: Path, step_count: int, device: str
) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    schedule = Schedule(step_count, 48, 3e-3, directory / "quality.checkpoint")
    images = archive.images[archive.select_training_images(split)]
    examples = list(generate_examples(archive, images, max(2 * step_count, 30)))
    patches = torch.from_numpy(np.concatenate([item for _, item in examples])).to(device)
    labels = np.concatenate([np.full(len(item), label) for label, item in examples])
    weights = balance_weights(pd.Series(labels), _CLASS_SHARES)
    cumulative_weights = torch.tensor(weights.cumsum(), dtype=torch.float32, device=device)
    targets, network = torch.from_numpy(labels).to(device), QualityNetwork().to(device)

    def compute_loss() -> Tensor:
        indices = aug.sample_indices(cumulative_weights, schedule.batch_size)
        pixels, valid = (patches[indices].permute(0, 3, 1, 2) / 255).split(3, dim=1)
        pixels = aug.fill_outside(aug.augment_stain(pixels, 0.8, max_blur=0.7), valid)
        logits = run_network(network, aug.apply_random_dihedral(torch.cat([pixels, valid], 1)))
        return functional.cross_entropy(logits, targets[indices], label_smoothing=0.01)

    optimize_networks({network: 1}, compute_loss, schedule)
    save_weights(network, directory / "quality.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", help="all, fold-N or without-SOURCE")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds archive.zip")
    parser.add_argument("--steps", type=int, default=4000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    torch.manual_seed(0)
    archive, split = Archive.load(arguments.runs / "archive.zip"), arguments.split
    train_quality_network(archive, split, arguments.runs / split, arguments.steps, arguments.device)


if __name__ == "__main__":
    main()
