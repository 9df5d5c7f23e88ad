"""The results of `screen`, for use in Python."""

import html
import math
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
import PIL.Image

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.imaging.rasterization import LABEL_PARTS, rasterize_labels
from cytograde.reporting.overlay import draw_overlay
from cytograde.reporting.region_reader import RegionReader
from cytograde.reporting.review_page import THUMBNAIL_SIZE_UM
from cytograde.reporting.thumbnails import decode_image
from cytograde.screening.image_data import ImageData

OVERVIEW_PIXELS = 4_000_000
_MAX_CROP_PIXELS = 5000  # per side
_MAX_DISPLAYED_ROWS = 10


class _OutlineMapping(Mapping[str, list[Cell]]):
    """Decodes an image's masks only when they are requested."""

    def __init__(self, image_data: Mapping[str, ImageData]) -> None:
        self._image_data = image_data

    def __getitem__(self, image: str) -> list[Cell]:
        return list(self._image_data[image].iterate_cells())

    def __iter__(self) -> Iterator[str]:
        return iter(self._image_data)

    def __len__(self) -> int:
        return len(self._image_data)


class Result:
    """The tables and outlines of a run, from `screen` or `load_result`.

    Attributes
    ----------
    cells : pandas.DataFrame
        A row per cell, as in cells.csv.
    images : pandas.DataFrame
        A row per image, as in images.csv.
    cases : pandas.DataFrame
        A row per case, as in cases.csv. It is empty for a run without `group_by`.
    outlines : mapping of str to list of Cell
        The masks of each image's cells, in `cell_id` order.
    """

    def __init__(
        self,
        cells: pd.DataFrame,
        images: pd.DataFrame,
        cases: pd.DataFrame,
        image_data: Mapping[str, ImageData],
        grade_colors: Mapping[str, str],
    ) -> None:
        self.cells, self.images, self.cases = cells, images, cases
        self.outlines: Mapping[str, list[Cell]] = _OutlineMapping(image_data)
        self._image_data, self._grade_colors = image_data, grade_colors
        # The methods must keep working if the user sorts, filters or replaces the public tables.
        self._cells = cells[["image", "x", "y", "grade"]].copy()

    def __repr__(self) -> str:
        return f"<Result: {len(self.cells):,} cells in {len(self.images):,} images>"

    def _repr_html_(self) -> str:
        parts = [f"<p><b>{html.escape(repr(self)[1:-1])}</b>. For research use only.</p>"]
        for table in (self.cases, self.images):
            if len(table):
                filled = table.loc[:, (table.notna() & (table != "")).any()]
                parts.append(filled.to_html(index=False, max_rows=_MAX_DISPLAYED_ROWS, na_rep=""))
        return "".join(parts)

    def _resolve_name(self, image: str | None) -> str:
        first = next(iter(self._image_data))
        name = first if image is None and len(self._image_data) == 1 else image
        if name is None or name not in self._image_data:
            raise InputError(
                f"`image` must name one of the images, such as {first!r}, not {image!r}"
            )
        return name

    def _select_cells(self, name: str) -> pd.DataFrame:
        return self._cells[self._cells["image"] == name]

    def labels(self, image: str | None = None, part: str = "cell") -> Array:
        """Return a label image.

        Parameters
        ----------
        image : str, optional
            A name in the `image` column. It is required if there are several images.
        part : {"cell", "nucleus"}, default "cell"
            Which masks to draw. Where cells overlap, the smaller one is on top.

        Returns
        -------
        numpy.ndarray of shape (height, width)
            Each pixel's `cell_id`, or 0.

        Raises
        ------
        InputError
            If the image is a slide, whose label image would not fit in memory.
        """
        data = self._image_data[self._resolve_name(image)]
        if part not in LABEL_PARTS:
            raise InputError(f"`part` must be {' or '.join(LABEL_PARTS)}, not {part!r}")
        if (scan := data.open_scan()).is_tiled and scan.is_slide:
            raise InputError("a slide's labels do not fit in memory: pass `out` and `labels=True`")
        cells = list(data.iterate_cells())
        boxes = [(x.start, y.start, x.stop, y.stop) for y, x in (cell.box for cell in cells)]
        region = 0, 0, *scan.header.size
        return rasterize_labels(np.reshape(boxes, (-1, 4)), cells.__getitem__, part, region)

    def overlay(self, image: str | None = None) -> PIL.Image.Image:
        """Draw each cell in the color of its grade.

        Parameters
        ----------
        image : str, optional
            A name in the `image` column. It is required if there are several images.

        Returns
        -------
        PIL.Image.Image
            The image, or a slide's overview, with the cells drawn on it.
        """
        name = self._resolve_name(image)
        data = self._image_data[name]
        scan = data.open_scan()
        if data.overview:
            pixels = decode_image(data.overview)
        elif scan.is_tiled or (scan.is_slide and not scan.mpp):
            pixels = RegionReader(scan).read_overview(OVERVIEW_PIXELS)
        else:
            pixels = scan.read_image()[0].pixels
        cells = zip(data.iterate_cells(), self._select_cells(name)["grade"], strict=True)
        return draw_overlay(pixels, scan.header.size, cells, self._grade_colors)

    def crop(
        self, image: str | None, cell_id: int, width_um: float = THUMBNAIL_SIZE_UM
    ) -> PIL.Image.Image:
        """Read the square around one cell's nucleus, at full resolution.

        Parameters
        ----------
        image : str or None
            A name in the `image` column. It can be None if there is only one image.
        cell_id : int
            The cell's number in that image, from 1.
        width_um : float, default 68
            The side of the square in µm.

        Returns
        -------
        PIL.Image.Image
            An RGB image, which is gray outside the source image.

        Raises
        ------
        InputError
            If there is no such cell, or the image file has moved.
        """
        name = self._resolve_name(image)
        cells = self._select_cells(name)
        if cell_id not in range(1, len(cells) + 1):
            raise InputError(f"{name} has {len(cells)} cells, and none with `cell_id` {cell_id}")
        scan = self._image_data[name].open_scan()
        assert scan.header.pixel_size
        mpp = min(scan.header.pixel_size)
        if not math.isfinite(width_um) or not 1 <= width_um / mpp <= _MAX_CROP_PIXELS:
            raise InputError(
                f"`width_um` must be {mpp:g} to {mpp * _MAX_CROP_PIXELS:g}, not {width_um}"
            )
        side = round(width_um / mpp)
        extent = side * (mpp / np.array(scan.header.pixel_size))
        corner = np.round(cells[["x", "y"]].to_numpy()[int(cell_id) - 1] - extent / 2)
        box = corner[0], corner[1], extent[0], extent[1]
        return PIL.Image.fromarray(RegionReader(scan).read_region(box, (side, side)))
