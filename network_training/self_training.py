"""From a classifier's predictions to narrower labels and sampling weights for the candidates."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from network_training import labels
from network_training.dataset import balance_weights
from network_training.labels import Annotation

# Percent of each batch. Benign and abnormal cells are balanced within each source.
_SHARES = {
    "cric": {"normal": 12, "low": 9, "high": 9, "other": 9},
    "sipakmed": {"normal": 8, "weak": 3, "low": 3.5, "high": 4.5, "other": 2},
    "herlev": {"normal": 3.5, "low": 2, "high": 3},
    "lbc": {"normal": 1, "weak": 3, "low": 3, "high": 5, "other": 3},
    "mendeley": {"weak": 6.5, "low": 1.2, "high": 2.2, "other": 6},
    "bttfa": {"normal": 3, "other": 1.5},
    "lbc-field": {"weak": 0.5, "other": 1},
    "isbi": {"normal": 0.3, "other": 0.2},
    "synthetic": {"normal": 0.3, "low": 0.3, "high": 0.3, "other": 0.2},
    "drawn": {"artifact": 1.5},
}
_STRATUM_SHARES = {
    f"{source}/{role}": share for source, roles in _SHARES.items() for role, share in roles.items()
}
_LOOKALIKE_CLASSES = ("metaplastic", "normal_columnar")  # benign, with large nuclei
_MIN_BAG_SCORE = 0.05  # of the detector, for the cell that represents a bag
_FIELD_BAG_FRACTION = 0.7  # a field of an abnormal slide need not show an abnormal cell


def _sum_classes(probabilities: NDArray, label: int) -> NDArray:
    return probabilities @ labels.expand_labels(label)


def narrow_labels(candidates: pd.DataFrame, probabilities: NDArray) -> NDArray:
    """Apply multiple-instance learning to bags, and confident predictions to other objects."""
    label = candidates.label.to_numpy().copy()
    normal, abnormal, other = (
        _sum_classes(probabilities, classes)
        for classes in (labels.NILM, labels.ABNORMAL, labels.NON_EPITHELIAL)
    )
    is_benign, is_unlabelled = label & ~labels.ARTIFACT == labels.BENIGN, label == labels.UNLABELLED
    label[is_benign & (normal > 6 * other) & (candidates.score > 0.2)] = labels.NILM
    label[is_benign & (other > 4 * normal) & (candidates.artifact == "")] = labels.DEBRIS
    label[is_unlabelled & (normal > 0.88)] = labels.NILM
    label[is_unlabelled & (other > 0.9)] = labels.DEBRIS
    bags = candidates.assign(merit=abnormal * candidates.score**0.25, abnormal=abnormal)
    bags = bags[(bags.annotation == Annotation.BAG) & (bags.score > _MIN_BAG_SCORE)]
    best = bags.loc[bags.groupby("image").merit.idxmax()]
    rank = best.groupby(["source", "image_label"]).merit.rank(pct=True, ascending=False)
    best = best[rank <= np.where(best.is_crop, 0.95, _FIELD_BAG_FRACTION)]
    for selected in (best, bags[(bags.abnormal > 0.75) & (bags.score > 0.15)]):
        label[selected.index] = selected.image_label
    return label


def compute_sampling_weights(
    candidates: pd.DataFrame, label: NDArray, probabilities: NDArray | None = None
) -> NDArray:
    """Balance the sources and roles, and favor the benign objects that look abnormal."""
    is_marked = candidates.is_marked.to_numpy()
    role = np.select(
        [
            label == labels.ARTIFACT,
            label & labels.UNLABELLED == labels.UNLABELLED,
            label & labels.EPITHELIAL == 0,
            label & labels.NILM > 0,
            label & labels.HIGH_GRADE > 0,
        ],
        ["artifact", "unlabelled", "other", np.where(is_marked, "normal", "weak"), "high"],
        "low",
    )
    source = candidates.source.where(role != "artifact", "drawn")
    strata = source + "/" + role
    score = candidates.score.to_numpy()
    # The classifier only meets what the detector proposes.
    weights = np.where(is_marked | (role == "artifact"), 1.0, 0.12 + np.sqrt(score))
    is_complete = (candidates.annotation == Annotation.COMPLETE).to_numpy()
    # A strong unmarked peak in a completely marked field is often a real cell.
    weights *= np.where(is_complete & ~is_marked & (score > 0.45), 0.4, 1)
    weights *= np.where(candidates.artifact != "", 0.5, 1)
    weights *= np.where((source == "cric") & (label == labels.SCC), 3, 1)
    weights *= np.where((source == "cric") & (label == labels.ASC_US), 1.5, 1)
    weights *= np.where(is_marked & candidates.stratum.isin(_LOOKALIKE_CLASSES), 2.5, 1)
    weights *= candidates.is_training.to_numpy()
    if probabilities is not None:
        is_negative = (label & labels.ABNORMAL == 0) & ~is_complete
        abnormal = _sum_classes(probabilities, labels.ABNORMAL)
        weights *= np.where(is_negative, 1 + 5 * abnormal, 1)
    return balance_weights(strata, _STRATUM_SHARES, weights, min_size=40)
