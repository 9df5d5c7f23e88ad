"""Conversion of a feature table's lengths to one unit."""

import logging

import numpy as np
import pandas as pd

from cytograde.core.errors import InputError
from cytograde.features.catalog import FEATURES

MIXED_UNITS_MESSAGE = (
    "some cells have a pixel size and some have none, which mixes µm with pixels: give one for all"
)
_MIN_NUCLEUS_AREA_UM2, _MAX_NUCLEUS_AREA_UM2 = 15, 400  # of a plausible median
_logger = logging.getLogger(__name__)


def unify_length_units(table: pd.DataFrame, mpp: float | None) -> pd.DataFrame:
    """Return the table with lengths in µm if every row has a pixel size, or unchanged if none has.

    `mpp` overrides the table's `mpp` column.
    """
    stored_mpps = table["mpp"] if "mpp" in table else pd.Series(np.nan, table.index)
    units = (
        table["length_unit"]
        if "length_unit" in table
        else stored_mpps.notna().map({True: "µm", False: ""})
    )
    is_microns = ~units.isin(["", "px"])
    mpps = pd.Series(mpp, table.index) if mpp else stored_mpps
    if mpp is None and (is_microns.nunique() > 1 or mpps[~is_microns].isna().nunique() > 1):
        raise InputError(MIXED_UNITS_MESSAGE)
    table = table.assign(mpp=mpps)
    lengths = [name for name in table if name in FEATURES and FEATURES[name].length_power]
    if lengths and mpps.notna().all():
        if (is_unknown := units == "").any():
            is_microns |= is_unknown & _infer_is_microns(
                table[is_unknown], mpps[is_unknown].median()
            )
        factor = (mpps / stored_mpps).fillna(1).where(is_microns, mpps)
        table = table.assign(**{n: table[n] * factor ** FEATURES[n].length_power for n in lengths})
    if table["mpp"].max() > 1.05 * table["mpp"].min():
        _logger.warning("Pixel sizes differ from row to row, and texture depends on pixel size.")
    return table


def _infer_is_microns(table: pd.DataFrame, mpp: float) -> bool:
    """Infer the unit from the nucleus areas. Raise InputError unless exactly one is plausible."""
    area = table["nucleus_area"].median() if "nucleus_area" in table else np.nan
    fits_microns, fits_pixels = (
        _MIN_NUCLEUS_AREA_UM2 < area_um2 < _MAX_NUCLEUS_AREA_UM2
        for area_um2 in (area, area * mpp**2)
    )
    if fits_microns == fits_pixels:
        raise InputError("the table's lengths may be in µm or px: add a length_unit column")
    return bool(fits_microns)
