"""Selection of a cohort's feature columns by the names of sets, families and columns."""

import logging

import pandas as pd

from cytograde.core.errors import InputError
from cytograde.features.catalog import FEATURE_SETS

ALL_MEASUREMENTS = "measurements"
_logger = logging.getLogger(__name__)


def select_feature_set(features: pd.DataFrame, name: str) -> pd.DataFrame:
    """Return the columns of `features` that `name` selects. A "+" in `name` joins several."""
    sets = FEATURE_SETS | {ALL_MEASUREMENTS: tuple(features.columns)}
    sets |= {column: (column,) for column in features.columns if column not in sets}
    columns: list[str] = []
    for part in [name] if name in sets else map(str.strip, name.split("+")):
        if part not in sets:
            raise InputError(
                f"`features` {part!r} is neither a usable column of these cells nor one of the "
                f"sets {ALL_MEASUREMENTS}, {', '.join(FEATURE_SETS)}."
            )
        missing = [column for column in sets[part] if column not in features]
        if len(missing) == len(sets[part]):
            raise InputError(
                f"No column is in the feature set {part!r}. `cytograde features` lists its names."
            )
        if missing:
            _logger.warning(f"The feature set {part!r} lacks {', '.join(missing)} here.")
        columns += [column for column in sets[part] if column in features]
    return features[list(dict.fromkeys(columns))]
