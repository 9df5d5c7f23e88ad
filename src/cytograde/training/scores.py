"""The scores that `train` reports, as a table, as provenance and as sentences."""

import logging
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from cytograde.core.classes import GRADES
from cytograde.core.types import Array
from cytograde.evaluation.bootstrap import GroupBootstrap, compute_percentile_interval

SCORE_COLUMNS = ["cells", "metric", "before", "value", "low", "high", "n"]
_TITLES = {
    "own": "Your cells, each graded by a model that had not learned from its group:",
    "replay": "Reference cells from public data sets, which fine-tuning did not use:",
}
_DESCRIPTIONS = {
    "sensitivity": "Sensitivity (abnormal cells graded abnormal)",
    **{f"sensitivity[{grade}]": f"  of {grade} cells" for grade in GRADES[1:]},
    "specificity": "Specificity (other cells not graded abnormal)",
    "accuracy": "Accuracy (cells given their own grade)",
    "balanced_accuracy": "Balanced accuracy (its mean over the grades)",
}
_logger = logging.getLogger(__name__)


class Score(NamedTuple):
    metric: str
    value: float
    low: float
    high: float
    n: int


def select_scored_cells(image_hashes: ArrayLike, training_hashes: Collection[str]) -> Array:
    """Return the mask of the cells that the network was not trained on, and log the others."""
    is_scored = ~np.isin(image_hashes, list(training_hashes))
    if not is_scored.any():
        _logger.warning(
            "Your cells have no scores, because the network was trained on their images."
        )
    elif not is_scored.all():
        _logger.warning(
            f"The scores leave out {np.sum(~is_scored):,} of {len(is_scored):,} cells, because the "
            "network was trained on their images."
        )
    return is_scored


def estimate_scores(
    labels: Array,
    is_correct: Array,
    groups: Array,
    is_abnormal: Array | None = None,
    is_graded_abnormal: Array | None = None,
) -> Iterator[Score]:
    """Yield each score that has cells to rest on, with its interval by bootstrap over groups."""
    bootstrap = GroupBootstrap.from_groups(groups)

    def create_score(metric: str, values: Array, rows: Array) -> Score:
        has_interval = bootstrap.select_rows(rows).count_groups() > 1
        low, high = compute_percentile_interval(values[1:]) if has_interval else (np.nan, np.nan)
        return Score(metric, float(values[0]), float(low), float(high), int(rows.sum()))

    def compute_mean(values: Array, rows: Array) -> Array:
        return bootstrap.compute_ratio(values & rows, rows)

    if is_abnormal is not None and is_graded_abnormal is not None:
        subsets = {f"sensitivity[{grade}]": is_abnormal & (labels == grade) for grade in GRADES[1:]}
        for metric, rows in {
            "sensitivity": is_abnormal,
            **subsets,
            "specificity": ~is_abnormal,
        }.items():
            if rows.any():
                yield create_score(
                    metric, compute_mean(is_abnormal == is_graded_abnormal, rows), rows
                )
    all_rows = np.ones(len(labels), bool)
    yield create_score("accuracy", compute_mean(is_correct, all_rows), all_rows)
    recalls = [compute_mean(is_correct, labels == label) for label in np.unique(labels)]
    yield create_score("balanced_accuracy", np.nanmean(recalls, axis=0), all_rows)


def summarize_scores(scores: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Return the entries of a model's provenance."""
    sections: dict[str, dict[str, float]] = {}
    for row in scores.to_dict("records"):
        keys = ("scores_before", "held_out_scores")
        before, after = keys if row["cells"] == "own" else ("replay_before", "replay_after")
        for section, suffix, column in (
            (before, "", "before"),
            (after, "", "value"),
            (after, "_low", "low"),
            (after, "_high", "high"),
        ):
            if np.isfinite(row.get(column, np.nan)):
                sections.setdefault(section, {})[row["metric"] + suffix] = row[column]
    return sections


def format_scores(scores: pd.DataFrame) -> Iterator[str]:
    for cells, table in scores.groupby("cells", sort=False):
        yield _TITLES[str(cells)]
        for row in table.to_dict("records"):
            if cells == "replay" and "accuracy" in row["metric"]:
                continue
            text = f"{row['value']:.3f}"
            if np.isfinite(row["before"]):
                text = f"{row['before']:.3f} before, {text} after"
            if np.isfinite(row["low"]):
                text += f" (95% interval {row['low']:.3f} to {row['high']:.3f})"
            yield f"  {_DESCRIPTIONS[row['metric']]}: {text}, n = {row['n']:,}"
