"""Train the networks of one or more splits, from the archive that `prepare` wrote."""

import argparse
import logging
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import nn

from network_training import augmentation, classifier, detector, networks
from network_training.archive import Archive
from network_training.candidates import build_candidates
from network_training.dataset import Dataset, load_atlas
from network_training.initialization import initialize_from_graph
from network_training.optimization import Schedule
from network_training.segmenter import train_segmenter

MIN_PEAK_SCORE = 0.04
# Stage → step count, batch size and peak learning rate. A recipe skips the stages that it omits.
RECIPES = {
    "cpu": {
        "first_detector": (2400, 24, 7e-4),
        "classifier": (11000, 32, 6e-4),
        "detector": (1600, 24, 6e-4),
    },
    "cpu-continued": {"classifier": (3400, 32, 4e-4), "detector": (1000, 24, 4e-4)},
    "gpu": {
        "first_detector": (2500, 128, 4e-3),
        "teacher": (5000, 128, 2e-4),
        "classifier": (9000, 256, 1.5e-3),
        "detector": (9000, 128, 4e-3),
        "segmenter": (10000, 128, 5e-3),
    },
}


@dataclass(frozen=True)
class Run:
    dataset: Dataset
    directory: Path
    schedules: dict[str, Schedule]
    backbone_directory: str | None = None
    initial_directory: Path | None = None  # of another split, whose weights are continued
    initial_detector: Path | None = None  # an ONNX graph

    def initialize[T: nn.Module](self, name: str, network: T) -> T:
        path = self.initial_directory and self.initial_directory / f"{name}.safetensors"
        if path and path.exists():
            network.load_state_dict(load_file(path))
        return network.to(self.dataset.device).eval()

    def save_weights(self, name: str, network: nn.Module) -> None:
        networks.save_weights(network, self.directory / f"{name}.safetensors")


def create_detector(run: Run) -> networks.Detector:
    dataset = run.dataset
    network = run.initialize("detector", networks.Detector())
    if run.initial_detector:
        marks = dataset.archive.marks.sample(128, replace=True, random_state=0)
        grid = augmentation.make_flat_grid(128, 1, dataset.device)
        coordinates = dataset.to_tensor(marks[["x", "y"]])[:, None, None] + grid
        pixels = dataset.atlas.sample(dataset.to_tensor(marks.image), coordinates)
        initialize_from_graph(network, run.initial_detector, augmentation.augment_stain(pixels))
    return network


def train_networks(run: Run) -> None:
    """Train the detector and the classifier, each of which labels objects for the other."""
    dataset, schedules, device = run.dataset, run.schedules, run.dataset.device
    torch.manual_seed(0)
    run.directory.mkdir(parents=True, exist_ok=True)
    network = create_detector(run)
    if schedule := schedules.get("first_detector"):
        detector.train_detector(network, dataset, *detector.get_marked_objects(dataset), schedule)
    peaks = detector.detect_peaks(network, dataset.atlas, MIN_PEAK_SCORE)
    sampler = classifier.PatchSampler(dataset, build_candidates(dataset, peaks))
    student = run.initialize("classifier", networks.create_classifier(run.backbone_directory))
    prefilter = run.initialize("prefilter", networks.create_prefilter())
    if schedule := schedules.get("teacher"):
        teacher = networks.create_teacher(run.backbone_directory).to(device)
        classifier.train_classifier(teacher, sampler, schedule)
        classifier.distill_teacher(teacher, student, prefilter, sampler, schedules["classifier"])
    else:
        if run.initial_directory:
            sampler.relabel(student)
        classifier.train_classifier(student, sampler, schedules["classifier"], prefilter)
        sampler.relabel(student)
    run.save_weights("classifier", student)
    run.save_weights("prefilter", prefilter)
    candidates = sampler.candidates.assign(label=sampler.label)
    objects = detector.get_model_labelled_objects(dataset, candidates, sampler.probabilities)
    detector.train_detector(network, dataset, *objects, schedules["detector"])
    run.save_weights("detector", network)
    if schedule := schedules.get("segmenter"):
        segmenter = networks.Segmenter().to(device)
        train_segmenter(segmenter, dataset, schedule)
        run.save_weights("segmenter", segmenter)


def create_schedules(recipe: str, directory: Path, step_scale: float = 1) -> dict[str, Schedule]:
    return {
        stage: Schedule(max(round(steps * step_scale), 2), *rest, directory / f"{stage}.checkpoint")
        for stage, (steps, *rest) in RECIPES[recipe].items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("splits", nargs="+", help="all, fold-N or without-SOURCE")
    parser.add_argument("--recipe", choices=RECIPES, required=True)
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds archive.zip")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--step-scale", type=float, default=1.0, help="multiplies the step counts")
    parser.add_argument("--keep-segmenter", action="store_true", help="do not train a segmenter")
    parser.add_argument("--backbones", help="a directory of NAME.safetensors, in place of the hub")
    parser.add_argument("--initial-split", help="continue from this split's weights")
    parser.add_argument("--initial-detector", type=Path, help="start from this ONNX graph")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    archive = Archive.load(arguments.runs / "archive.zip")
    atlas = load_atlas(archive, arguments.device)
    for split in arguments.splits:
        directory = arguments.runs / split
        dataset = Dataset(archive, atlas, archive.select_training_images(split), arguments.device)
        schedules = create_schedules(arguments.recipe, directory, arguments.step_scale)
        if arguments.keep_segmenter:
            schedules.pop("segmenter", None)
        initial = arguments.initial_split and arguments.runs / arguments.initial_split
        train_networks(
            Run(
                dataset,
                directory,
                schedules,
                arguments.backbones,
                initial,
                arguments.initial_detector,
            )
        )


if __name__ == "__main__":
    main()
