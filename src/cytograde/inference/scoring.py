"""The score and the adequacy of an image or a case. Neither is a diagnosis."""

import numpy as np
import shapely

from cytograde.core.types import Array

# The Bethesda system's minimum numbers of squamous cells.
MIN_CELLS_BY_PREPARATION = {"liquid-based": 5000, "conventional": 8000}
CONFIRMED_ADEQUACY = "adequate: an abnormal cell was confirmed"

_CLUMP_RADIUS_UM = 25.0
_MIN_CLUMP_RISK = 0.1  # cells below this add too little to be worth comparing
_MAX_ODDS = 20  # the labels are too noisy for higher odds to mean anything
_PSEUDO_CELL_COUNT = 30  # keeps the only cell of a crop from scoring like a slide full of them


def compute_region_risks(risk_scores: Array, centers_um: Array) -> Array:
    """Return the risk of each cell that is the most suspicious of its clump.

    A case's regions are those of all its images.
    """
    candidates = np.flatnonzero(risk_scores > _MIN_CLUMP_RISK)
    ranks = np.argsort(np.argsort(-risk_scores[candidates], kind="stable"))
    points = shapely.points(centers_um[candidates])
    own, other = shapely.STRtree(points).query(points, "dwithin", _CLUMP_RADIUS_UM)
    return np.delete(risk_scores, candidates[own[ranks[other] < ranks[own]]])


def compute_score(region_risks: Array, cell_count: int) -> float:
    """Return the mean odds of the regions per cell, mapped to the range from 0 to 1.

    Odds let a few suspicious regions outweigh many doubtful ones, and a mean does not grow with
    the number of cells, as a maximum or a count does.
    """
    odds = np.sum(region_risks / (1 + 1 / _MAX_ODDS - region_risks))
    return float(odds / (odds + cell_count + _PSEUDO_CELL_COUNT))


def assess_adequacy(cell_count: int, preparation: str | None, confirmed_abnormal: bool) -> str:
    """Judge by cellularity. Only an abnormal cell that a reviewer confirmed overrides the count."""
    minimums = [
        minimum for name, minimum in MIN_CELLS_BY_PREPARATION.items() if preparation in (name, None)
    ]
    if cell_count >= max(minimums):
        return "adequate"
    if confirmed_abnormal:
        return CONFIRMED_ADEQUACY
    return "adequate if liquid-based" if cell_count >= min(minimums) else "too few cells"
