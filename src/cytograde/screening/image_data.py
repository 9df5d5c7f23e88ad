"""The pixels and outlines behind a `Result`, held in memory or read from an output directory."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import orjson
import shapely

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.rasterization import rasterize_polygons
from cytograde.io.header import ImageHeader
from cytograde.io.run_images import RunImage, locate_image
from cytograde.io.scan import Scan, open_scan
from cytograde.reporting.cell_index import get_overview_path
from cytograde.screening.merging import scale_cell_to_file
from cytograde.screening.records import unpack_masks


class ImageData(Protocol):
    @property
    def overview(self) -> bytes:
        """A slide's overview as a JPEG, or empty bytes if it must be read from the scan."""

    def open_scan(self) -> Scan:
        """Raise `InputError` if the image is unavailable."""

    def iterate_cells(self) -> Iterator[Cell]:
        """Yield the cells in `cell_id` order, at full resolution."""


@dataclass(frozen=True)
class InMemoryImageData:
    """The masks stay compressed, because a slide's would take gigabytes."""

    name: str
    scan: Scan | None
    boxes: Array
    packed_masks: list[bytes]
    overview: bytes

    def open_scan(self) -> Scan:
        if self.scan is None:
            raise InputError(f"{self.name} could not be read")
        return self.scan

    def iterate_cells(self) -> Iterator[Cell]:
        for masks, box in zip(self.packed_masks, self.boxes, strict=True):
            yield scale_cell_to_file(unpack_masks(masks, box), self.open_scan())


@dataclass(frozen=True)
class StoredImageData:
    directory: Path
    image: RunImage
    outline_name: str
    orientation: int  # the EXIF orientation that the outlines' coordinates ignore

    @property
    def overview(self) -> bytes:
        path = get_overview_path(self.directory, self.image.fingerprint)
        return path.read_bytes() if path.is_file() else b""

    @cached_property
    def _scan(self) -> Scan:
        if not self.image.path:
            raise InputError(f"{self.image.name} was an array, whose pixels are not stored")
        if not (path := locate_image(self.directory, self.image)):
            raise InputError(
                f"{self.image.path} has moved or changed: relink it in `cytograde review`"
            )
        return open_scan(path, self.image.mpp)

    def open_scan(self) -> Scan:
        return self._scan

    def _rasterize_feature(self, feature: dict[str, Any]) -> Cell:
        width, height = self.image.size
        header = ImageHeader((width, height), orientation=self.orientation)
        nucleus, body = (
            header.from_qupath_coordinates(np.array(feature[key]["coordinates"][0], float))
            for key in ("nucleusGeometry", "geometry")
        )
        right, bottom = np.ceil(body.max(axis=0)).astype(int)
        canvas = Image(np.broadcast_to(np.uint8(0), (bottom, right, 3)))
        return rasterize_polygons(shapely.Polygon(nucleus), shapely.Polygon(body), canvas)

    def iterate_cells(self) -> Iterator[Cell]:
        file = self.directory / self.outline_name
        try:
            features = orjson.loads(file.read_bytes())["features"]
            yield from map(self._rasterize_feature, features)
        except (OSError, ValueError, LookupError) as error:
            raise InputError(f"the outlines in {file} cannot be read: {error}") from None
