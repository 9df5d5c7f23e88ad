"""Okabe and Ito's colors, which color-blind readers can tell apart."""

from collections.abc import Sequence

COLORS = ("#0072b2", "#e69f00", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#000000", "#f0e442")
# Orange and vermilion are too alike in a thin outline, so high-grade is dark red.
_GRADE_COLORS = {"NILM": "#0072b2", "low-grade": "#e69f00", "high-grade": "#a50f4f"}


def get_class_colors(classes: Sequence[str]) -> dict[str, str]:
    if set(classes) <= set(_GRADE_COLORS):
        return {name: _GRADE_COLORS[name] for name in classes}
    return {name: COLORS[index % len(COLORS)] for index, name in enumerate(classes)}
