"""The pyramid levels and focal planes of tiled TIFF files, for each layout that has them."""

import math
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffFile, TiffPage, TiffPageSeries

from cytograde.core.errors import InputError
from cytograde.io.tiff import Page, TiffScene, list_scenes

_NDPI_MAGNIFICATION_TAG = 65421  # negative for the macro image and the map
_APERIO_LABEL = re.compile(r"\n(label|macro) ")


@dataclass(frozen=True)
class SegmentGrid:
    """The tiles or strips of one page that form a two-dimensional image."""

    page: Page
    first_index: int = 0  # nonzero if a page stores several samples or depths separately

    @property
    def keyframe(self) -> TiffPage:
        """The page that has the tags, which a TiffFrame shares with others."""
        assert self.page.keyframe is not None
        return self.page.keyframe


@dataclass(frozen=True)
class ScanArea:
    """A scanned rectangle at one level. Only Leica's files have several."""

    planes: list[list[SegmentGrid]]  # by focal plane, then by separately stored channel
    offset: tuple[int, int] = (0, 0)  # in the level's pixels

    @property
    def keyframe(self) -> TiffPage:
        return self.planes[0][0].keyframe


@dataclass(frozen=True)
class Pyramid:
    levels: list[list[ScanArea]]
    rgb_channels: tuple[int, ...] | None = None

    @property
    def keyframe(self) -> TiffPage:
        return self.levels[0][0].keyframe

    @property
    def plane_count(self) -> int:
        return max(len(area.planes) for area in self.levels[0])

    @property
    def downsamples(self) -> tuple[float, ...]:
        """The mean of the ratios of widths and of heights, as in OpenSlide."""
        width, height = self.keyframe.imagewidth, self.keyframe.imagelength
        pages = (level[0].keyframe for level in self.levels)
        return tuple((width / page.imagewidth + height / page.imagelength) / 2 for page in pages)

    def list_grids(self) -> list[SegmentGrid]:
        planes = (plane for level in self.levels for area in level for plane in area.planes)
        return [grid for plane in planes for grid in plane]


def _list_segment_grids(page: Page) -> list[SegmentGrid]:
    """Return the page's grids in storage order: by separate sample, then by depth."""
    grid_count = math.prod(page.shaped[:2])
    return [SegmentGrid(page, i * len(page.dataoffsets) // grid_count) for i in range(grid_count)]


def _create_area_from_pages(pages: list[TiffPage]) -> ScanArea:
    """Treat each page, and each depth within a page, as a focal plane."""
    planes = [
        _list_segment_grids(page)[depth :: page.imagedepth]
        for page in pages
        for depth in range(page.imagedepth)
    ]
    return ScanArea(planes)


def _create_area_from_series(series: TiffPageSeries) -> ScanArea:
    grids = [grid for page in series if page is not None for grid in _list_segment_grids(page)]
    outer_axes = series.axes[: series.axes.index("Y")]
    indices = np.arange(len(grids)).reshape(series.shape[: len(outer_axes)])
    indices = np.moveaxis(indices, outer_axes.index("Z"), 0) if "Z" in outer_axes else indices[None]
    return ScanArea([[grids[index] for index in plane.ravel()] for plane in indices])


def _has_same_aspect_ratio(level: TiffPage, base: TiffPage) -> bool:
    expected_height = base.imagelength * level.imagewidth / base.imagewidth
    return abs(level.imagelength - expected_height) <= 2 + 0.01 * expected_height


def _create_scene_pyramid(scene: TiffScene) -> Pyramid:
    # tifffile lists a level as a separate series if its downsample is unusual.
    other_levels = [
        level
        for series in scene.keyframe.parent.series
        if series is not scene.series and series.kind != "ome" and series.keyframe.is_reduced
        for level in series.levels
        if level.keyframe.is_tiled
    ]
    levels = [
        level
        for level in (*scene.series.levels, *other_levels)
        if level.axes == scene.series.axes
        and all(page is not None for page in level)
        and _has_same_aspect_ratio(level.keyframe, scene.keyframe)
    ]
    levels.sort(key=lambda level: -level.keyframe.imagewidth)
    areas = map(_create_area_from_series, levels)
    return Pyramid([[area] for area in areas], scene.metadata.rgb_channels)


def _create_pyramid_by_page_size(pages: list[TiffPage]) -> Pyramid:
    """Pages of one size are the focal planes of one level, in whichever order they are stored."""
    pages_by_size = defaultdict(list)
    for page in pages:
        if _has_same_aspect_ratio(page, pages[0]):
            pages_by_size[page.imagewidth, page.imagelength].append(page)
    sizes = sorted(pages_by_size, reverse=True)
    return Pyramid([[_create_area_from_pages(pages_by_size[size])] for size in sizes])


def _parse_leica_levels(image: ElementTree.Element, pages: list[TiffPage]) -> list[list[TiffPage]]:
    """Return the focal planes of each level, starting with the largest."""
    pages_by_width = defaultdict(list)
    for dimension in image.findall("{*}pixels/{*}dimension"):
        page = pages[int(dimension.attrib["ifd"])]
        pages_by_width[page.imagewidth].append(page)
    return [pages_by_width[width] for width in sorted(pages_by_width, reverse=True)]


def _create_leica_pyramid(pages: list[TiffPage]) -> Pyramid:
    """Position each bright-field image, except the macro image, as OpenSlide does."""
    (collection,) = ElementTree.fromstring(pages[0].description).findall("{*}collection")
    views, image_levels = [], []
    for image in collection.findall("{*}image"):
        (view,) = image.findall("{*}view")
        is_macro = all(view.get(key) == collection.get(key) for key in ("sizeX", "sizeY"))
        if not is_macro and image.findtext(".//{*}illuminationSource") == "brightfield":
            views.append(view.attrib)
            image_levels.append(_parse_leica_levels(image, pages))
    if not views:
        raise InputError("it has no bright-field image")
    stacks_by_level = zip(*image_levels, strict=False)
    pyramid = Pyramid([list(map(_create_area_from_pages, stacks)) for stacks in stacks_by_level])
    pairs = zip(views, pyramid.levels[0], strict=True)
    nanometers_per_pixel = min(
        int(view["sizeX"]) / area.keyframe.imagewidth for view, area in pairs
    )
    for areas, downsample in zip(pyramid.levels, pyramid.downsamples, strict=True):
        for index, attributes in enumerate(views):
            x, y = (
                int(int(attributes[f"offset{a}"]) / nanometers_per_pixel / downsample) for a in "XY"
            )
            areas[index] = replace(areas[index], offset=(x, y))
    return pyramid


def has_scanner_layout(tiff: TiffFile) -> bool:
    """Return whether the pages follow a scanner's layout that `create_pyramid` knows."""
    page = tiff.pages.first
    is_aperio_like = page.is_tiled and (tiff.is_svs or tiff.is_motic or tiff.is_avs)
    return not tiff.is_ome and bool(is_aperio_like or tiff.is_ndpi or tiff.is_scn)


def create_pyramid(tiff: TiffFile, scene_index: int = 0) -> Pyramid:
    if not has_scanner_layout(tiff):
        return _create_scene_pyramid(list_scenes(tiff)[scene_index])
    pages = [page.aspage() for page in tiff.pages]
    if tiff.is_scn:
        return _create_leica_pyramid(pages)
    if tiff.is_ndpi:
        level_pages = [p for p in pages if p.tags.valueof(_NDPI_MAGNIFICATION_TAG, 1) > 0]
        return _create_pyramid_by_page_size(level_pages)
    tiled_pages = [p for p in pages if p.is_tiled and not _APERIO_LABEL.search(p.description)]
    return _create_pyramid_by_page_size(tiled_pages)
