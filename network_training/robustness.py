"""Measure how many abnormal calls survive a change of the image, and the pixel size estimate.

No label is used, but a model is most stable on its training images, so those are left out.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.distance import cdist

from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.evaluation.dataset import load_evaluation_dataset
from cytograde.imaging.normalization import NormalizedImage
from cytograde.inference.analysis import analyze_image
from cytograde.inference.pixel_size import check_pixel_size, estimate_pixel_size
from cytograde.inference.quality_control import check_image_quality
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import load_model

_STRIP_ROWS = slice(280, 680)
_MATCH_DISTANCE_UM = 5
_IMAGES_PER_ESTIMATE = 10
# Name → a function of the pixels, and the position of its result's corner in the original.
_CHANGES: dict[str, tuple[Callable[[Array], Array], tuple[int, int]]] = {
    "shift by 3 px": (lambda pixels: pixels[3:, 3:], (3, 3)),
    "JPEG quality 80": (lambda pixels: _compress_jpeg(pixels, 80), (0, 0)),
    "strip of 400 px": (lambda pixels: pixels[_STRIP_ROWS], (0, _STRIP_ROWS.start)),
    "half contrast": (lambda pixels: pixels // 2 + 128, (0, 0)),
}


def _compress_jpeg(pixels: Array, quality: int) -> Array:
    encoded = cv2.imencode(".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, quality))[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def _find_abnormal_cells(image: Image, bundle: ModelBundle) -> tuple[Array, Array]:
    predictions = analyze_image(image, bundle).predictions
    abnormal = predictions[predictions.grade_indices > 0]
    return abnormal.centers, abnormal.grade_indices


def report_stability(images: Sequence[Image], bundle: ModelBundle) -> None:
    kept, total = Counter[str](), Counter[str]()
    for image in images:
        centers, grades = _find_abnormal_cells(image, bundle)
        for name, (change, corner) in _CHANGES.items():
            changed = replace(image, pixels=np.ascontiguousarray(change(image.pixels)))
            is_inside = ((centers > corner) & (centers - corner < changed.pixels.shape[1::-1])).all(
                1
            )
            distances = cdist(centers - corner, _find_abnormal_cells(changed, bundle)[0])
            is_kept = distances.min(axis=1, initial=np.inf) * image.mpp < _MATCH_DISTANCE_UM
            for key, selected in (
                (name, is_inside),
                (f"{name}, high-grade", is_inside & (grades == 2)),
            ):
                kept[key] += int(is_kept[selected].sum())
                total[key] += int(selected.sum())
    for key, count in total.items():
        print(f"{key}: {kept[key] / max(count, 1):.3f} of {count} abnormal calls kept")


def report_pixel_size(name: str, images: Sequence[Image], bundle: ModelBundle) -> None:
    true_mpp = images[0].mpp
    estimate = estimate_pixel_size([replace(image, mpp=None) for image in images], bundle)
    contradicted = []
    for factor in (0.6, 1, 1.6):
        stated = [replace(image, mpp=factor * true_mpp) for image in images]
        if (result := estimate_pixel_size(stated, bundle)) and result.contradicts(stated[0].mpp):
            contradicted.append(factor)
    ratio = f"{estimate.mpp / true_mpp:.2f}" if estimate else "declined"
    print(f"{name}: estimate over listed size {ratio}; contradicted factors {contradicted}")


def report_single_fields(name: str, images: Sequence[Image], bundle: ModelBundle) -> None:
    counts = {}
    for factor in (0.25, 0.5, 1, 2, 4):
        stated = (replace(image, mpp=factor * image.mpp) for image in images)
        counts[factor] = sum(
            bool(check_pixel_size(image, normalized := NormalizedImage.from_image(image), bundle))
            or bool(check_image_quality(normalized, bundle.quality_network))
            for image in stated
        )
    print(f"{name}: of {len(images)} single fields, refused by factor {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("model", type=Path, help="a model with held-out images")
    parser.add_argument("--field-count", type=int, default=30)
    arguments = parser.parse_args()
    bundle, rng = load_model(arguments.model), np.random.default_rng(0)
    for name in ("cric", "sipakmed/fields", "mendeley/NILM"):
        dataset = load_evaluation_dataset(arguments.data_directory / name)
        held_out = dataset.exclude_images(bundle.training_image_hashes).images
        indices = rng.permutation(len(held_out))[: arguments.field_count]
        images = [held_out[index].samples[0].read_image() for index in indices]
        for start in range(0, len(images), _IMAGES_PER_ESTIMATE):
            report_pixel_size(name, images[start : start + _IMAGES_PER_ESTIMATE], bundle)
        report_single_fields(name, images, bundle)
        if name == "cric":
            report_stability(images, bundle)


if __name__ == "__main__":
    main()
