"""One labelled item of a data set: a crop, a cell in a field or slide, or a whole image."""

from dataclasses import dataclass, replace
from typing import Literal

import shapely

from cytograde.core.cell import Cell
from cytograde.core.classes import NON_CELL_LABEL
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.names import normalize_name
from cytograde.core.types import XYPair
from cytograde.datasets.mask_files import read_herlev_mask, read_label_images
from cytograde.imaging import masks
from cytograde.imaging.rasterization import BoundingBox, rasterize_polygons
from cytograde.io.header import FilePath
from cytograde.io.images import read_header, read_image
from cytograde.io.scan import Scan, open_scan
from cytograde.io.slide_sampling import read_region_around

QUPATH_IGNORED_CLASS = "ignore*"


@dataclass(frozen=True)
class CellOutlines:
    """Polygons in file coordinates."""

    nucleus: shapely.Geometry
    cell: shapely.Geometry


@dataclass(frozen=True)
class Sample:
    name: str  # the image's path relative to the data set
    file: FilePath
    label: str
    group: str | None = None
    mpp: float | None = None
    # In file coordinates. It is on the nucleus, unless there is a `box` and no `outlines`: then it
    # is the center of the box.
    point: XYPair | None = None
    nucleus_mask: FilePath | None = None
    cell_mask: FilePath | None = None
    herlev_mask: FilePath | None = None
    outlines: CellOutlines | None = None
    box: BoundingBox | None = None  # around the whole cell, in file coordinates
    # What `label` describes, if the data set says. A clump is a crop of one or more cells.
    level: Literal["cell", "clump", "image"] | None = None
    site: str | None = None
    category: str | None = None  # the Bethesda category, if a reviewer gave one with `label`
    full_scale: int | None = None  # shared by 16-bit files of unstated depth
    is_from_qupath: bool = False
    scan: Scan | None = None  # set if the header has been read

    @property
    def has_masks(self) -> bool:
        return bool(self.nucleus_mask or self.herlev_mask or self.outlines)

    @property
    def is_rejected(self) -> bool:
        """Whether a reviewer marked it as not a cell."""
        return normalize_name(self.label) in (NON_CELL_LABEL, QUPATH_IGNORED_CLASS)

    @property
    def is_slide_region(self) -> bool:
        """Whether `read_image` returns only the region around `point`."""
        return bool(self.point and self.scan and self.scan.is_tiled and not self.nucleus_mask)

    def read_image(self) -> Image:
        if self.nucleus_mask or self.herlev_mask:
            if self.scan and self.scan.file_scale[0] != self.scan.file_scale[1]:
                raise InputError("the pixels are not square: resample the image and its masks")
            header = (
                replace(read_header(self.file), full_scale=self.full_scale)
                if self.full_scale
                else None
            )
            return read_image(self.file, self.mpp, header)
        scan = self.scan or open_scan(self.file, self.mpp, self.full_scale)
        if self.point and self.is_slide_region:
            return read_region_around(scan, self.point)
        if scan.is_slide and scan.is_tiled:
            raise InputError("the image is a whole slide: give each cell's x and y in a manifest")
        return scan.read_image()[0]

    def read_annotated_cells(self, image: Image) -> list[Cell]:
        """Return the annotated cell, or all cells of the mask if there is no `point`."""
        if self.outlines:
            return [rasterize_polygons(self.outlines.nucleus, self.outlines.cell, image)]
        if self.herlev_mask:
            return [read_herlev_mask(self.herlev_mask, image)]
        if not self.nucleus_mask:
            raise InputError("the sample has no nucleus mask")
        nuclei, bodies = read_label_images(self.nucleus_mask, self.cell_mask, image)
        if self.point:
            return [masks.extract_cell_at(nuclei, bodies, self.point)]
        return masks.extract_cells(nuclei, bodies)
