"""The options of a screening run, validated before any work starts."""

import numbers
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cytograde.core.errors import InputError
from cytograde.core.image import validate_mpp
from cytograde.inference.analysis import SEGMENTERS
from cytograde.inference.scoring import MIN_CELLS_BY_PREPARATION
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT, OPERATING_POINTS
from cytograde.runtime.threads import resolve_job_count

GIVEN_SEGMENTER = "given"  # masks from another tool
TILE_SIZES = range(256, 8193)  # pixels
PixelSizeOption = float | Literal["auto"] | None


def parse_mpp(value: Any) -> PixelSizeOption:
    """Convert a number of any type, or its text, to a float. Pass None and "auto" through."""
    if value is None:
        return None
    if isinstance(value, str) and value.strip().lower() == "auto":
        return "auto"
    try:
        mpp = float(value)
    except TypeError, ValueError:
        raise InputError(f"`mpp` must be a number of µm per pixel or auto, not {value!r}") from None
    validate_mpp(mpp)
    return mpp


def parse_integer(name: str, value: Any) -> int | None:
    if value is not None and not (isinstance(value, numbers.Real) and value % 1 == 0):
        raise InputError(f"`{name}` must be an integer, not {value!r}")
    return None if value is None else int(float(value))


@dataclass(frozen=True)
class ScreeningOptions:
    """See `cytograde.screen`. `mpp` applies to the inputs that have no `Input.mpp`."""

    mpp: PixelSizeOption = None
    single_cell: bool = False
    segmenter: str | None = None
    model: Path | None = None
    operating_point: str = DEFAULT_OPERATING_POINT
    quality_control: bool = True
    group_by: str | None = None
    jobs: int | None = None
    scheduler: str | None = None
    preparation: str | None = None
    corrections: Path | None = None
    labels: bool = False
    tile_size: int | None = None

    def __post_init__(self) -> None:
        resolve_job_count(self.jobs)
        for name, choices in (
            ("segmenter", (*SEGMENTERS, GIVEN_SEGMENTER, None)),
            ("operating_point", OPERATING_POINTS),
            ("preparation", (*MIN_CELLS_BY_PREPARATION, None)),
        ):
            if (value := getattr(self, name)) not in choices:
                expected = " or ".join(filter(None, choices))
                raise InputError(f"`{name}` must be {expected}, not {value!r}")
        if self.tile_size is not None and self.tile_size not in TILE_SIZES:
            raise InputError(
                f"`tile_size` must be {TILE_SIZES[0]} to {TILE_SIZES[-1]}, not {self.tile_size}"
            )
