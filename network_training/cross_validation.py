"""Score the held-out splits' networks with `cytograde evaluate`'s own prediction and metrics.

The held-out groups are divided in two. Each half is scored with thresholds fitted on the other.
For a split such as fold-0+without-lbc, the lab is scored with thresholds fitted on the other labs.
"""

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cytograde.core.types import Array
from cytograde.evaluation.dataset import load_evaluation_dataset
from cytograde.evaluation.evaluate import summarize_predictions
from cytograde.evaluation.prediction import Predictions, predict_dataset
from cytograde.models.bundle import ModelBundle
from cytograde.models.model_file import load_model
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT, OPERATING_POINTS
from network_training.archive import Archive
from network_training.export import calibrate_bundle, export_networks, store_held_out_predictions
from network_training.prepare import assign_folds
from network_training.validation import load_validation_set

# Path in the data directory → the level of its labels.
_DATASETS = {
    "cric": "cell",
    "sipakmed/crops": "cell",
    "sipakmed/fields": "cell",
    "herlev.zip": "cell",
    "mendeley": "image",
    "lbc": "image",
}


def create_test_bundles(
    archive: Archive, directories: Sequence[Path]
) -> Iterator[tuple[ModelBundle, Array]]:
    """Yield each bundle with the mask of the images that neither its weights nor thresholds saw."""
    masks = [~archive.select_training_images(directory.name) for directory in directories]
    is_held_out, halves = np.any(masks, axis=0), np.full(len(archive.images), -1)
    halves[is_held_out] = assign_folds(archive.images[is_held_out].reset_index(drop=True), 2)
    for directory in directories:
        store_held_out_predictions(archive, directory)
    for directory, mask in zip(directories, masks, strict=True):
        bundle = export_networks(archive, directory)
        if (is_unseen_lab := archive.select_unseen_labs(directory.name)).any():
            yield calibrate_bundle(bundle, load_validation_set(archive, [directory])), is_unseen_lab
            continue
        for half in range(2):
            validation_set = load_validation_set(archive, directories, halves == 1 - half)
            yield calibrate_bundle(bundle, validation_set), mask & (halves == half)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("splits", nargs="+", help="several folds, or one split without some labs")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds archive.zip")
    parser.add_argument(
        "--operating-point", choices=OPERATING_POINTS, default=DEFAULT_OPERATING_POINT
    )
    parser.add_argument(
        "--initial-model", type=Path, help="the detector's start, whose CRIC fields are not scored"
    )
    arguments = parser.parse_args()
    archive = Archive.load(arguments.runs / "archive.zip")
    tests = list(create_test_bundles(archive, [arguments.runs / s for s in arguments.splits]))
    output_directory, tables = arguments.runs / arguments.splits[0] / arguments.operating_point, []
    for name, level in _DATASETS.items():
        dataset = load_evaluation_dataset(arguments.data_directory / name, level=level)
        if name == "cric" and arguments.initial_model:
            initial_model = load_model(arguments.initial_model)
            dataset = dataset.exclude_images(initial_model.training_image_hashes)
        parts = []
        for index, (bundle, mask) in enumerate(tests):
            hashes = set(archive.images.fingerprint[mask]) - set(bundle.training_image_hashes)
            if images := tuple(image for image in dataset.images if image.pixel_hash in hashes):
                part = replace(dataset, images=images)
                parts.append(
                    predict_dataset(part, bundle, "held-out", index, arguments.operating_point)
                )
        if parts:
            predictions = Predictions.concatenate(parts)
            result = summarize_predictions(predictions, dataset, output_directory / name, name)
            tables.append(result.metrics.assign(dataset=name))
    pd.concat(tables).to_csv(output_directory / "metrics.csv", index=False)


if __name__ == "__main__":
    main()
