"""What fine-tuning gains in the user's lab, and what it costs on CRIC.

    python -m benchmarks.fine_tuning MODEL [--lab sipakmed] [--reference MODEL] [--cache DIRECTORY]

MODEL must not have been trained on some groups of CRIC and of the lab. Only those are scored. The
replay set is made from the model's training images, as the shipped one is. `--reference` is a model
that was trained with the lab, and it is scored on the groups that neither model has seen.
"""

import argparse
import hashlib
import pickle
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.data import get_data_directory
from cytograde.core.classes import Role
from cytograde.datasets.sample import Sample
from cytograde.estimators.folds import subsample_indices
from cytograde.evaluation.dataset import load_evaluation_dataset
from cytograde.models.bundle import ModelBundle
from cytograde.models.cell_classifier import CellClassifier
from cytograde.models.model_file import load_model
from cytograde.training.fine_tuning import score_classes
from cytograde.training.kernel_adapter import AdapterSettings, fit_adapter
from cytograde.training.labelled_outputs import LabelledOutputs, compute_labelled_outputs
from cytograde.training.replay import select_replay_cells

SOURCES = {
    "cric": "cric",
    "sipakmed": "sipakmed",
    "mendeley": "mendeley/NILM",
    "herlev": "herlev.zip",
    "lbc": "lbc",
}
CORRECTION_COUNT = 100
TRAINING_IMAGE_STRIDE = 3


def select_samples(bundle: ModelBundle, source: str) -> list[Sample]:
    """Return all the held-out samples, and enough of the others for a replay set."""
    images = load_evaluation_dataset(get_data_directory() / SOURCES[source]).images
    hashes = set(bundle.training_image_hashes)
    seen_groups = {image.group or image.name for image in images if image.pixel_hash in hashes}
    return [
        sample
        for index, image in enumerate(images)
        if (image.group or image.name) not in seen_groups or index % TRAINING_IMAGE_STRIDE == 0
        for sample in image.samples
    ]


def load_outputs(
    bundle: ModelBundle, source: str, cache: Path, selecting_bundle: ModelBundle
) -> LabelledOutputs:
    """Return the outputs of `bundle` for the samples of `selecting_bundle`, computed only once."""
    graphs = bundle.detector.network.graph + bundle.cell_classifier.network.graph
    key = hashlib.sha256(graphs + repr(selecting_bundle.training_image_hashes).encode())
    file = cache / f"{key.hexdigest()[:16]}-{source}.pickle"
    if not file.exists():
        cells, _ = compute_labelled_outputs(select_samples(selecting_bundle, source), bundle)
        cache.mkdir(parents=True, exist_ok=True)
        file.write_bytes(pickle.dumps(cells))
    cells = pickle.loads(file.read_bytes())
    return replace(cells, groups=np.where(cells.groups == "", cells.images, cells.groups))


def get_unseen_mask(cells: LabelledOutputs, *bundles: ModelBundle) -> np.ndarray:
    hashes = [value for bundle in bundles for value in bundle.training_image_hashes]
    return ~np.isin(cells.groups, cells.groups[np.isin(cells.image_hashes, hashes)])


def compute_scores(classifier: CellClassifier, cells: LabelledOutputs) -> dict[str, float]:
    predicted, no_groups = cells.predict_classes(classifier), np.zeros(len(cells))
    scores = {
        s.metric: s.value for s in score_classes(cells, predicted, no_groups, classifier.schema)
    }
    return scores | {"false_alarm_rate": 1 - scores["specificity"]}


@dataclass(frozen=True)
class Experiment:
    bundle: ModelBundle
    anchors: LabelledOutputs
    cric: LabelledOutputs  # held out
    lab: LabelledOutputs  # held out
    reference: tuple[ModelBundle, LabelledOutputs] | None  # with its outputs for the rows of `lab`

    def select_false_alarms(self, pool: LabelledOutputs, seed: int) -> LabelledOutputs:
        """Return false alarms, followed by the most suspicious other benign cells, all as NILM."""
        classifier = self.bundle.cell_classifier
        is_abnormal = classifier.schema.get_role_mask(Role.ABNORMAL)
        benign = pool[pool.has_label_within(~is_abnormal)]
        risks = (
            classifier.compute_probabilities(benign.outputs, benign.detection_scores) @ is_abnormal
        )
        is_alarm = is_abnormal[benign.predict_classes(classifier)]
        priorities = np.where(is_alarm, 1 + np.random.default_rng(seed).random(len(benign)), risks)
        chosen = benign[np.argsort(-priorities)[:CORRECTION_COUNT]]
        normal = classifier.schema.get_role_mask(Role.NORMAL)
        return replace(chosen, allowed_classes=np.tile(normal, (len(chosen), 1)))

    def select_balanced(self, pool: LabelledOutputs, seed: int) -> LabelledOutputs:
        grades = pool.allowed_classes @ self.bundle.schema.grade_membership
        labels = np.unique(grades, axis=0, return_inverse=True)[1]
        return pool[subsample_indices(labels, CORRECTION_COUNT, seed)]

    def run_draws(self, settings: AdapterSettings, draw_count: int) -> Iterator[dict[str, object]]:
        """Learn from half of the lab's groups, and score the other half and CRIC."""
        base, groups = self.bundle.cell_classifier, np.unique(self.lab.groups)
        selectors = {"100 NILM": self.select_false_alarms, "100 balanced": self.select_balanced}
        if not self.lab.has_label_within(base.schema.get_role_mask(Role.ABNORMAL)).any():
            del selectors["100 balanced"]
        for seed in range(draw_count):
            half = np.random.default_rng(seed // 2).permutation(groups)[seed % 2 :: 2]
            is_test = np.isin(self.lab.groups, half)
            models = {"before": base} | {
                name: fit_adapter(base, select(self.lab[~is_test], seed), self.anchors, settings)
                for name, select in selectors.items()
            }
            for name, classifier in models.items():
                for title, cells in (("lab", self.lab[is_test]), ("CRIC", self.cric)):
                    yield {"cells": title, "model": name} | compute_scores(classifier, cells)
            if self.reference:
                bundle, outputs = self.reference
                is_shared = is_test & get_unseen_mask(outputs, bundle)
                pairs = {name: (model, self.lab) for name, model in models.items()}
                pairs["reference"] = bundle.cell_classifier, outputs
                for name, (classifier, cells) in pairs.items():
                    scores = compute_scores(classifier, cells[is_shared])
                    yield {"cells": "lab, unseen by both", "model": name} | scores

    def summarize(self, settings: AdapterSettings, draw_count: int) -> pd.DataFrame:
        return pd.DataFrame(self.run_draws(settings, draw_count)).groupby(["cells", "model"]).mean()


def create_experiment(model: Path, lab: str, reference: Path | None, cache: Path) -> Experiment:
    bundle = load_model(model)
    outputs = {source: load_outputs(bundle, source, cache, bundle) for source in SOURCES}
    unseen = {source: get_unseen_mask(cells, bundle) for source, cells in outputs.items()}
    seen = {source: outputs[source][~mask] for source, mask in unseen.items() if not mask.all()}
    other = load_model(reference) if reference else None
    return Experiment(
        bundle,
        select_replay_cells(bundle, seen).anchors,
        outputs["cric"][unseen["cric"]],
        outputs[lab][unseen[lab]],
        other and (other, load_outputs(other, lab, cache, bundle)[unseen[lab]]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--lab", choices=SOURCES, default="mendeley")
    parser.add_argument("--reference", type=Path)
    parser.add_argument("--cache", type=Path, default=Path("runs/fine-tuning"))
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    experiment = create_experiment(
        arguments.model, arguments.lab, arguments.reference, arguments.cache
    )
    print(experiment.summarize(AdapterSettings(), arguments.draws).round(3).to_string())


if __name__ == "__main__":
    main()
