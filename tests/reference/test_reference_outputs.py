"""Each command reproduces its recorded output. README.md explains how to record it again."""

import numpy as np
import pandas as pd
import pytest

from tests.reference.cases import CASES
from tests.reference.record import EXPECTED_DIRECTORY

# 8-bit networks round differently on different processors, which moves mask boundaries by a pixel.
NETWORK_CASES = ("screen", "train_corrections")
# One boundary pixel can change these by tens of percent, so only their NaN pattern is compared.
# measure_cells checks their values.
MASK_SENSITIVE_COLUMNS = (
    "_orientation$|^(chromatin|halo)_|^intensity_(maxima|minima|radial|skewness|kurtosis)"
    "|^glcm_.*(contrast|variance|correlation)|^run_long_emphasis$"
)
POSITION_COLUMNS = "^[xy]$|_(left|top|right|bottom)$"


def get_tolerances(case_name, expected):
    """Return `(rtol, atol)` for each numeric column of `expected`."""
    numeric = expected.select_dtypes("number")
    if not case_name.startswith(NETWORK_CASES):
        return dict.fromkeys(numeric, (1e-5, 1e-8))
    return (
        dict.fromkeys(numeric, (0.08, 0))
        | dict.fromkeys(numeric.filter(regex="^p_|^score$"), (0, 0.05))
        | dict.fromkeys(numeric.filter(regex=MASK_SENSITIVE_COLUMNS), (0, 1e6))
        | dict.fromkeys(numeric.filter(regex=POSITION_COLUMNS), (0, 3))
        | dict.fromkeys(numeric.filter(regex="^n_|^cell_id$|^mpp$"), (0, 0))
    )


@pytest.mark.parametrize("case_name", CASES)
def test_output_matches_reference(case_name, tmp_path):
    for table_name, actual in CASES[case_name](tmp_path).items():
        expected = pd.read_csv(EXPECTED_DIRECTORY / f"{case_name}.{table_name}.csv")
        tolerances = get_tolerances(case_name, expected)
        assert len(actual) == len(expected) > 0, table_name
        for column in expected:  # Columns that were added after the recording are ignored.
            name = f"{table_name}.{column}"
            if column in tolerances:
                rtol, atol = tolerances[column]
                np.testing.assert_allclose(
                    actual[column], expected[column], rtol, atol, err_msg=name
                )
            else:
                pd.testing.assert_series_equal(actual[column], expected[column], obj=name)
