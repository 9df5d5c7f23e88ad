"""The replay set: network outputs of labelled public cells, which anchor every fine-tuning."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.datasets.sample import Sample
from cytograde.estimators.folds import subsample_indices
from cytograde.models.bundle import ModelBundle
from cytograde.models.cell_classifier import CellClassifier
from cytograde.models.paths import SHIPPED_MODEL_PATHS
from cytograde.training.labelled_outputs import LabelledOutputs, compute_labelled_outputs

REPLAY_SUFFIX = ".replay"
SHIPPED_REPLAY_PATH = SHIPPED_MODEL_PATHS["net"].with_suffix(REPLAY_SUFFIX)
_HEADER_KEY = "cytograde-replay"
_HELD_BACK_FRACTION = 0.25  # of the groups


@dataclass(frozen=True)
class ReplaySet:
    cells: LabelledOutputs  # `groups` holds the data set's name, and no image is identified
    is_held_back: Array  # these cells check a fine-tuning, and the others anchor it
    network_sha256: str
    # Whether the network was trained on the held-back cells, which makes their scores optimistic.
    has_training_overlap: bool

    @property
    def anchors(self) -> LabelledOutputs:
        return self.cells[~self.is_held_back]

    @property
    def held_back(self) -> LabelledOutputs:
        return self.cells[self.is_held_back]


def _hash_network(classifier: CellClassifier) -> str:
    return hashlib.sha256(classifier.network.graph).hexdigest()


def _create_anonymous_cells(
    outputs: Array, detection_scores: Array, allowed_classes: Array, sources: Array
) -> LabelledOutputs:
    empty = np.full(len(outputs), "")
    values = outputs.astype(float), detection_scores.astype(float)
    return LabelledOutputs(*values, allowed_classes, empty, sources, empty)


def select_replay_cells(
    bundle: ModelBundle, cells_by_source: Mapping[str, LabelledOutputs], max_cells: int = 6000
) -> ReplaySet:
    """Sample evenly over the sources and their labels, and hold back whole groups.

    If the network has not seen some of the groups, only those are held back.
    """
    cells = LabelledOutputs.concatenate(list(cells_by_source.values()))
    sources = np.repeat(list(cells_by_source), list(map(len, cells_by_source.values())))
    names = np.where(cells.groups == "", cells.images, cells.groups)
    groups = pd.factorize(sources + "/" + names)[0]
    is_seen = np.isin(cells.image_hashes, bundle.training_image_hashes)
    unseen_groups = np.setdiff1d(groups, groups[is_seen])
    candidates = unseen_groups if len(unseen_groups) else np.unique(groups)
    is_held_back, rng = np.zeros(len(cells), bool), np.random.default_rng(0)
    for source in cells_by_source:
        own_groups = np.unique(groups[sources == source])
        count = math.ceil(_HELD_BACK_FRACTION * len(own_groups))
        chosen = rng.permutation(np.intersect1d(candidates, own_groups))[:count]
        is_held_back |= np.isin(groups, chosen)
    keys = np.column_stack([pd.factorize(sources)[0], is_held_back, cells.allowed_classes])
    rows = subsample_indices(np.unique(keys, axis=0, return_inverse=True)[1], max_cells, 0)
    cells = cells[rows]
    return ReplaySet(
        _create_anonymous_cells(
            cells.outputs, cells.detection_scores, cells.allowed_classes, sources[rows]
        ),
        is_held_back[rows],
        _hash_network(bundle.cell_classifier),
        not len(unseen_groups),
    )


def build_replay_set(
    bundle: ModelBundle,
    samples_by_source: Mapping[str, Sequence[Sample]],
    max_cells: int = 6000,
    jobs: int | None = None,
) -> ReplaySet:
    """Run `bundle` on the samples of each named data set, and select its replay set."""
    cells_by_source = {
        source: compute_labelled_outputs(samples, bundle, jobs=jobs)[0]
        for source, samples in samples_by_source.items()
    }
    return select_replay_cells(bundle, cells_by_source, max_cells)


def encode_replay_set(replay: ReplaySet) -> bytes:
    sources, source_indices = np.unique(replay.cells.groups, return_inverse=True)
    arrays = {
        "outputs": replay.cells.outputs.astype(np.float16),
        "detection_scores": replay.cells.detection_scores.astype(np.float16),
        "allowed_classes": replay.cells.allowed_classes,
        "sources": source_indices.astype(np.uint8),
        "is_held_back": replay.is_held_back,
    }
    header = {
        "network_sha256": replay.network_sha256,
        "sources": sources.tolist(),
        "has_training_overlap": replay.has_training_overlap,
    }
    return save(arrays, {_HEADER_KEY: json.dumps(header)})


def _read_replay_set(path: Path) -> ReplaySet:
    try:
        with safe_open(path, "np") as file:
            header = json.loads(file.metadata()[_HEADER_KEY])
            cells = _create_anonymous_cells(
                file.get_tensor("outputs"),
                file.get_tensor("detection_scores"),
                file.get_tensor("allowed_classes"),
                np.array(header["sources"])[file.get_tensor("sources")],
            )
            is_held_back = file.get_tensor("is_held_back")
        return ReplaySet(
            cells, is_held_back, header["network_sha256"], header["has_training_overlap"]
        )
    except (SafetensorError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{path} is not a usable replay set: {error}") from None


def load_replay_set(classifier: CellClassifier, model_path: Path | None = None) -> ReplaySet:
    """Return the set for this network: the one beside `model_path`, or else the shipped one."""
    own_path = (model_path or SHIPPED_REPLAY_PATH).with_suffix(REPLAY_SUFFIX)
    for path in filter(Path.is_file, (own_path, SHIPPED_REPLAY_PATH)):
        if (replay := _read_replay_set(path)).network_sha256 == _hash_network(classifier):
            return replay
    raise InputError(
        f"fine-tuning needs a replay set of the model's own network, and {own_path} is missing or "
        "was made with another network"
    )
