"""Selection of a table's feature columns."""

import re

import numpy as np
import pandas as pd

from cytograde.io.tables import RESERVED_COLUMNS

_ENTITY = r"(cell|image|slide|patient|case|sample|subject|specimen|row|file|group|class|label|fold)"
_IDENTIFIER_NAME = re.compile(
    rf"(.*_)?(id|idx|uid)(_.*)?|{_ENTITY}_?(id|no|nr|num|number|index|code)?|index|unnamed.*|target"
)


def _is_identifier(name: str, values: pd.Series, labels: pd.Series) -> bool:
    snake_case_name = re.sub(r"[\W_]+", "_", re.sub(r"([a-z])([A-Z])", r"\1_\2", name)).lower()
    valid = values.dropna()
    if (valid % 1 != 0).any():
        return False
    is_row_number = valid.is_unique and len(valid) > 10 and valid.diff().abs().median() == 1
    is_label_code = (
        valid.nunique() == labels.nunique() == len(set(zip(values, labels, strict=True)))
    )
    return bool(_IDENTIFIER_NAME.fullmatch(snake_case_name) or is_row_number or is_label_code)


def select_feature_columns(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, list[str]]]:
    """Return the feature columns, and the names of the excluded columns by reason."""
    excluded_names: dict[str, list[str]] = {}
    features = {}
    for name in table.columns.difference(list(RESERVED_COLUMNS), sort=False):
        values = table[name]
        if not pd.api.types.is_numeric_dtype(values):
            reason = "text"
        elif (values := values.where(np.isfinite(values))).nunique() < 2:
            reason = "empty or constant"
        elif _is_identifier(name, values, table["label"]):
            reason = "identifiers"
        elif "p_abnormal" in table and name.startswith("p_"):
            reason = "predicted probabilities"
        else:
            features[name] = values
            continue
        excluded_names.setdefault(reason, []).append(name)
    return pd.DataFrame(features, index=table.index), excluded_names
