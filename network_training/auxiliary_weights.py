"""Rebuild the files in `weights/` that accompany the networks."""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import cytograde
from cytograde.core.classes import GRADES
from cytograde.datasets.labels import map_labels_to_grades
from cytograde.datasets.readers import read_dataset
from cytograde.evaluation.dataset import collect_samples_by_image
from cytograde.features.catalog import FEATURES, RESOLUTION_INVARIANT_FEATURES
from cytograde.models.model_file import encode_model
from cytograde.models.paths import SHIPPED_MODEL_PATHS
from cytograde.reporting.reference_ranges import SHIPPED_RANGES_PATH, compute_percentiles
from cytograde.training.replay import SHIPPED_REPLAY_PATH, build_replay_set, encode_replay_set

# Name → path, and the step between the images that are used.
_REPLAY_SOURCES = {
    "CRIC": ("cric", 1),
    "SIPaKMeD": ("sipakmed", 3),
    "Mendeley": ("mendeley/NILM", 8),
    "Herlev": ("herlev.zip", 3),
    "lbc": ("lbc", 3),
}
# Three quarters of Herlev's cells are abnormal, so its prior already favors abnormal grades.
_KMEANS_MISS_COSTS = (1.0, 1.5, 1.5)


def write_replay_set(data_directory: Path) -> None:
    samples = {}
    for name, (path, step) in _REPLAY_SOURCES.items():
        images = collect_samples_by_image(read_dataset(data_directory / path))[::step]
        samples[name] = [sample for image in images for sample in image]
    replay_set = build_replay_set(cytograde.load_model(), samples)
    SHIPPED_REPLAY_PATH.write_bytes(encode_replay_set(replay_set))


def write_kmeans_model(data_directory: Path) -> None:
    bundle = cytograde.train(data_directory / "herlev.zip", tiers=True, segmenter="kmeans").model
    classifier = replace(bundle.feature_classifier, miss_costs=_KMEANS_MISS_COSTS)
    content = encode_model(replace(bundle, feature_classifier=classifier))
    SHIPPED_MODEL_PATHS["kmeans"].write_bytes(content)


def write_reference_ranges(data_directory: Path) -> None:
    table = cytograde.measure_dataset(data_directory / "cric")
    normal = table[[grade == GRADES[0] for grade in map_labels_to_grades(table["label"])]]
    names = [name for name in FEATURES if name in RESOLUTION_INVARIANT_FEATURES]
    ranges = dict(zip(names, compute_percentiles(normal[names].to_numpy()), strict=True))
    SHIPPED_RANGES_PATH.write_text(json.dumps(ranges) + "\n")


def main() -> None:
    writers = {
        "replay": write_replay_set,
        "kmeans": write_kmeans_model,
        "ranges": write_reference_ranges,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("files", nargs="+", choices=writers)
    arguments = parser.parse_args()
    for name in arguments.files:
        writers[name](arguments.data_directory)


if __name__ == "__main__":
    main()
