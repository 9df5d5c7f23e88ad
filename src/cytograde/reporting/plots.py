"""Figures for reports, each returned as the bytes of an SVG file."""

import io
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from sklearn.calibration import calibration_curve
from sklearn.metrics import auc, roc_curve

from cytograde.core.palette import COLORS
from cytograde.core.types import Array

P = ParamSpec("P")

_STYLE = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":"]) * cycler(color=COLORS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "cytograde",
    "text.parse_math": False,  # a class name may contain dollar signs
}


def _render_as_svg(
    width: float, height: float
) -> Callable[[Callable[Concatenate[Axes, P], None]], Callable[P, bytes]]:
    def decorate(draw: Callable[Concatenate[Axes, P], None]) -> Callable[P, bytes]:
        @wraps(draw)
        def render(*args: P.args, **kwargs: P.kwargs) -> bytes:
            with matplotlib.rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
                warnings.filterwarnings("ignore", "Glyph")  # the browser supplies the fonts
                figure, buffer = Figure((width, height)), io.BytesIO()
                draw(figure.subplots(), *args, **kwargs)
                figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
            return buffer.getvalue()

        return render

    return decorate


def _add_legend(axes: Axes, handles: Sequence[Any], names: Sequence[str]) -> None:
    axes.legend(handles, names, loc="upper left", bbox_to_anchor=(1.02, 1))


def _label_feature_axis(axes: Axes, names: Sequence[str], label: str) -> None:
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", rotation_mode="anchor")
    axes.set(xlim=(-0.6, len(names) - 0.4), ylabel=label)


@_render_as_svg(4.6, 4.2)
def plot_confusion_matrix(axes: Axes, matrix: Array, classes: Sequence[str]) -> None:
    fractions = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
    positions = np.arange(len(classes))
    axes.pcolormesh(positions, positions, fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(matrix):
        color = "white" if fractions[row, column] > 0.55 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=color)
    axes.set_xticks(positions, classes, rotation=35, ha="right", rotation_mode="anchor")
    axes.set_yticks(positions, classes)
    axes.set(xlabel="Predicted class", ylabel="True class")
    axes.invert_yaxis()


@_render_as_svg(4.6, 4.2)
def plot_roc_curves(
    axes: Axes, labels: Array, probabilities: Array, classes: Sequence[str]
) -> None:
    curves = [roc_curve(labels == c, probabilities[:, c])[:2] for c in range(len(classes))]
    names = [f"{name} (AUC {auc(*curve):.3f})" for name, curve in zip(classes, curves, strict=True)]
    _add_legend(axes, [axes.plot(*curve)[0] for curve in curves], names)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(
        xlabel="1 - specificity", ylabel="Sensitivity", title="ROC: each class against the rest"
    )


@_render_as_svg(4.6, 4.2)
def plot_calibration(
    axes: Axes, labels: Array, probabilities: Array, classes: Sequence[str]
) -> None:
    lines = []
    for c in range(len(classes)):
        observed, predicted = calibration_curve(
            labels == c, probabilities[:, c].clip(0, 1), n_bins=5
        )
        lines += axes.plot(predicted, observed, marker="o")
    _add_legend(axes, lines, classes)
    axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(xlabel="Predicted probability", ylabel="Observed frequency", title="Calibration")


@_render_as_svg(13, 4)
def plot_quartiles(axes: Axes, scaled: pd.DataFrame, labels: Array, classes: Sequence[str]) -> None:
    bars = []
    for c, shift in enumerate(np.linspace(-0.3, 0.3, len(classes))):
        low, median, high = np.percentile(scaled[labels == c], [25, 50, 75], axis=0)
        positions, error_bars = np.arange(len(median)) + shift, [median - low, high - median]
        bars.append(
            axes.errorbar(positions, median, error_bars, fmt="o", markersize=2.5, linewidth=1)
        )
    _add_legend(axes, bars, classes)
    _label_feature_axis(axes, list(scaled.columns), "Median and quartiles, scaled 0 to 1")


@_render_as_svg(8, 3.4)
def plot_profiles(axes: Axes, cells: pd.DataFrame) -> None:
    _add_legend(axes, axes.plot(cells.to_numpy().T, marker="o"), list(cells.index))
    _label_feature_axis(axes, list(cells.columns), "Value, scaled 0 to 1")


@_render_as_svg(13, 3.6)
def plot_selection_frequencies(axes: Axes, counts: pd.DataFrame) -> None:
    bottoms, positions = (counts.cumsum() - counts).to_numpy(), range(counts.shape[1])
    bars = [
        axes.bar(positions, row, bottom=bottom)
        for row, bottom in zip(counts.to_numpy(), bottoms, strict=True)
    ]
    _add_legend(axes, bars, list(counts.index))
    _label_feature_axis(axes, list(counts.columns), "Pairs of classes that selected it")
