import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist


def find_nearest_rows(cells, points, within=8):
    """Return the row nearest to each point, asserting that it is `within` pixels."""
    distances = cdist(points, cells[["x", "y"]])
    assert distances.min(axis=1).max() < within
    return cells.iloc[distances.argmin(axis=1)]


def assert_same_cells(cells, expected, within=3):
    """Assert equal cells and grades, except for a few near a decision threshold.

    The synthetic field has an overlap that resembles a normal nucleus, and is not always detected.
    """
    is_absent = cdist(expected[["x", "y"]], cells[["x", "y"]]).min(axis=1) >= within
    assert (
        is_absent.sum() <= len(expected) // 15 and (expected["p_abnormal"][is_absent] < 0.5).all()
    )
    expected = expected[~is_absent]
    rows = find_nearest_rows(cells, expected[["x", "y"]], within)
    others = cells[~cells["cell_id"].isin(rows["cell_id"])]
    assert len(others) <= len(expected) // 14 and (others["p_abnormal"] < 0.5).all()
    changed = rows["grade"].to_numpy() != expected["grade"].to_numpy()
    assert changed.sum() <= 1 + len(cells) // 30 and (rows["p_abnormal"][changed] < 0.6).all()
    np.testing.assert_allclose(rows["nucleus_area"], expected["nucleus_area"], rtol=0.15)


def assert_same_tables(directory, expected_directory):
    for name in ("cells.csv", "images.csv"):
        actual, expected = (pd.read_csv(path / name) for path in (directory, expected_directory))
        pd.testing.assert_frame_equal(actual, expected, rtol=1e-4, atol=1e-6)


def read_result_files(directory):
    """Return the bytes of every file except those in the work directory, by relative path."""
    files = (f for f in directory.rglob("*") if f.is_file() and ".cytograde" not in f.parts)
    return {file.relative_to(directory): file.read_bytes() for file in files}
