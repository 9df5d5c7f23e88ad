"""The metadata of an image file that is known before any pixel is decoded."""

import math
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cytograde.core.types import Array, XYPair
from cytograde.io.orientation import convert_to_displayed, convert_to_stored

FilePath = Path | zipfile.Path

_MICRONS_PER_UNIT = {"nm": 1e-3, "um": 1.0, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": 25400.0}
_MICRONS_PER_UNIT |= {"micron": 1.0, "micrometer": 1.0, "micrometre": 1.0, "meter": 1e6}
# Print resolutions, from a camera's 72 dpi to a flatbed scanner's 4,800, are all coarser.
_MAX_PLAUSIBLE_MPP = 5.0


@dataclass(frozen=True)
class ImageHeader:
    size: tuple[int, int]  # displayed width and height; for a slide, those of its bounds
    pixel_size: XYPair | None = None  # in µm
    pixel_size_source: str = ""
    note: str = ""  # for the user: a choice that the reader made
    origin: tuple[int, int] = (0, 0)  # of a slide's bounds
    downsamples: tuple[float, ...] = ()  # of a slide's levels; empty for any other image
    orientation: int = 1  # EXIF
    scene: int = 0  # the index among the file's scenes
    uses_tile_reader: bool = False  # whether a slide is read by TileReader instead of OpenSlide
    full_scale: int | None = None  # the value of white, for integer samples of more than 8 bits
    has_unknown_depth: bool = False  # whether the file has such samples but states no full scale
    camera: str = ""  # the EXIF make and model, or a slide's vendor

    def to_qupath_coordinates(self, points: Array) -> Array:
        """Convert displayed (x, y) relative to `origin`. QuPath ignores the orientation."""
        return convert_to_stored(points, self.size, self.orientation)

    def from_qupath_coordinates(self, points: Array) -> Array:
        """Return displayed (x, y) relative to `origin`."""
        return convert_to_displayed(points, self.size, self.orientation)


def parse_pixel_size(sizes: Sequence[float], units: Sequence[str]) -> XYPair | None:
    """Return (x, y) in µm, or None if a unit is unknown or a size is implausible."""
    units = [re.sub(r"[µμ]|\\u00b5", "u", unit.lower()).removesuffix("s") for unit in units]
    x, y = (s * _MICRONS_PER_UNIT.get(unit, math.nan) for s, unit in zip(sizes, units, strict=True))
    return (x, y) if 0 < x < _MAX_PLAUSIBLE_MPP and 0 < y < _MAX_PLAUSIBLE_MPP else None


def format_camera(make: object, model: object) -> str:
    return " ".join(str(part).strip("\0 ") for part in (make, model) if part)


def join_notes(*notes: str) -> str:
    return "; ".join(filter(None, notes))
