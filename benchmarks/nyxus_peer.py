"""Timings of nyxus, for a separate interpreter: it has no build for cytograde's Python.

Reads a pickled list of cells, each a (gray, mask) pair for its nucleus and then for its body.
"""

from benchmarks.timing import measure_cpu_milliseconds  # isort: skip (limits threads before NumPy loads)

import json
import pickle
import sys

import numpy as np
from nyxus import Nyxus

_SHAPE = Nyxus(
    [
        "AREA_PIXELS_COUNT", "PERIMETER", "STAT_FERET_DIAM_MAX", "STAT_FERET_DIAM_MIN", "SOLIDITY",
        "ASPECT_RATIO", "EXTENT", "ORIENTATION", "CONVEX_HULL_AREA", "CIRCULARITY",
    ],
    n_feature_calc_threads=1,
)  # fmt: skip
_INTENSITY = Nyxus(["MEAN", "SKEWNESS", "KURTOSIS", "COV", "P75"], n_feature_calc_threads=1)
_RUNS = Nyxus(
    ["GLRLM_GLN", "GLRLM_RP", "GLRLM_SRE", "GLRLM_LRE", "GLRLM_RLN"],
    ibsi=True,
    n_feature_calc_threads=1,
)


def _featurize_crops(
    library: Nyxus, crops: list[tuple[np.ndarray, np.ndarray]], bits: int = 0
) -> object:
    return [
        library.featurize((gray >> bits).astype(np.uint32) + 1, mask.astype(np.uint32))
        for gray, mask in crops
    ]


def main() -> None:
    nuclei, bodies = map(list, zip(*pickle.load(sys.stdin.buffer), strict=True))
    families = {
        "shape": lambda: _featurize_crops(_SHAPE, nuclei + bodies),
        "intensity": lambda: _featurize_crops(_INTENSITY, nuclei),
        "run": lambda: [_featurize_crops(_RUNS, nuclei, bits) for bits in (0, 4, 6, 7)],
    }
    print(json.dumps(measure_cpu_milliseconds(families)))


if __name__ == "__main__":
    main()
