"""Matching decisions to cells by position, and combining several reviewers' decisions."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from cytograde.core.types import XYPair
from cytograde.io.review_database import Decision

MATCH_DISTANCE_UM = 3.0


def match_points(points: ArrayLike, targets: ArrayLike, pixel_size: XYPair) -> dict[int, int]:
    """Pair `points` and `targets` one to one within `MATCH_DISTANCE_UM`, the closest first.

    Return the target index for each matched point index.
    """
    first, second = (np.reshape(array, (-1, 2)) * pixel_size for array in (points, targets))
    if not len(first) or not len(second):
        return {}
    from scipy.spatial import KDTree  # slow to import, and most runs have no decisions

    pairs = KDTree(first).sparse_distance_matrix(
        KDTree(second), MATCH_DISTANCE_UM, output_type="ndarray"
    )
    matches: dict[int, int] = {}
    matched_targets = set()
    for point, target, _ in np.sort(pairs, order=["v", "i", "j"]).tolist():
        if point not in matches and target not in matched_targets:
            matches[point] = target
            matched_targets.add(target)
    return matches


def get_positions(decisions: Iterable[Decision]) -> list[XYPair]:
    return [(decision.x, decision.y) for decision in decisions]


def group_by_cell(decisions: Iterable[Decision], pixel_size: XYPair) -> list[list[Decision]]:
    """Group the decisions on one image, so that each group holds those about one cell."""
    by_author = defaultdict(list)
    for decision in decisions:
        by_author[decision.reviewer, decision.is_final].append(decision)
    groups: list[list[Decision]] = []
    for own_decisions in by_author.values():
        positions = get_positions(group[0] for group in groups)
        matches = match_points(get_positions(own_decisions), positions, pixel_size)
        for index, decision in enumerate(own_decisions):
            if index in matches:
                groups[matches[index]].append(decision)
            else:
                groups.append([decision])
    return groups


def find_consensus(decisions: Sequence[Decision]) -> Decision | None:
    """Return the label of one cell, or None if its reviewers disagree and none has settled it."""
    latest = max(decisions, key=lambda decision: (decision.is_final, decision.time))
    if latest.is_final:
        return latest
    if any(decision.label != latest.label for decision in decisions):
        return None
    categories = {decision.category for decision in decisions} - {""}
    return replace(
        latest,
        category=categories.pop() if len(categories) == 1 else "",
        reviewer="; ".join(decision.reviewer for decision in decisions),
        comment="; ".join(decision.comment for decision in decisions if decision.comment),
    )
