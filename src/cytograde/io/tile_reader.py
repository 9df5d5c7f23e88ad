"""Regions of a TIFF pyramid, decoded tile by tile, from the sharpest focal plane."""

import math
import struct
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from functools import partial

import cv2
import numpy as np
import simplejpeg
from tifffile import COMPRESSION, PHOTOMETRIC, TIFF, TiffPage

from cytograde.core.types import Array
from cytograde.imaging.color import convert_to_srgb
from cytograde.imaging.dtypes import convert_to_rgb, convert_to_uint8, infer_full_scale
from cytograde.imaging.focus import compute_sharpness
from cytograde.imaging.rasterization import BoundingBox
from cytograde.io.regions import MaskedPixels, PositionedTile, assemble_region
from cytograde.io.tiff import select_color_samples
from cytograde.io.tiff_pyramids import Pyramid, ScanArea, SegmentGrid

FOCUS_TILE_SIZE = 512  # pixels. Each such square is taken from one focal plane.
_MAX_SEGMENT_PIXELS = 1 << 26
_CACHE_BYTES = 48 << 20  # two rows of 1,024-pixel tiles across the largest region
_SCALE_SAMPLE_COUNT = 32  # tiles
# A JPEG in a TIFF need not state its color space. This Adobe segment, and one more byte, does.
_ADOBE_SEGMENT = b"\xff\xee" + struct.pack(">H5s3H", 14, b"Adobe", 100, 0, 0)


class DamagedTileError(Exception):
    """A tile cannot be decoded."""


def _get_segment_size(page: TiffPage) -> tuple[int, int]:
    if page.is_tiled:
        return page.tilewidth, page.tilelength
    return page.imagewidth, page.rowsperstrip


def is_readable(pyramid: Pyramid) -> bool:
    """Return whether every page has a known codec, and 2-D segments of moderate size."""
    keyframes = (grid.keyframe for grid in pyramid.list_grids())
    return all(
        page.compression in TIFF.DECOMPRESSORS
        and page.tiledepth == 1
        and math.prod(_get_segment_size(page)) <= _MAX_SEGMENT_PIXELS
        for page in keyframes
    )


def _decode_jpeg_strictly(data: bytes, grid: SegmentGrid) -> Array | None:
    """Raise ValueError for corrupt entropy-coded data, which tifffile's decoder would accept.

    Return None if the segment is not an 8-bit color JPEG with a header that simplejpeg supports.
    """
    page = grid.keyframe
    is_color_jpeg = page.compression == COMPRESSION.JPEG and page.shaped[-1] == 3
    if not is_color_jpeg or page.bitspersample != 8 or page.jpegheader:
        return None
    is_ycbcr = bytes([page.photometric == PHOTOMETRIC.YCBCR])
    jpeg = data[:2] + _ADOBE_SEGMENT + is_ycbcr + (grid.page.jpegtables or b"")[2:-2] + data[2:]
    try:
        simplejpeg.decode_jpeg_header(jpeg, strict=False)
    except ValueError, LookupError:  # for example, unusual chroma subsampling
        return None
    return simplejpeg.decode_jpeg(jpeg)


def _decode_segment(grid: SegmentGrid, index: int) -> Array | None:
    """Return height × width × samples, or None for a tile that was not scanned."""
    page, keyframe, index = grid.page, grid.keyframe, grid.first_index + index
    if not page.databytecounts[index] or not page.dataoffsets[index]:
        return None
    handle = page.parent.filehandle
    if handle.closed:  # another file of a multi-file OME-TIFF
        handle.open()
    handle.seek(page.dataoffsets[index])
    data = handle.read(page.databytecounts[index])
    try:
        if (pixels := _decode_jpeg_strictly(data, grid)) is not None:
            return pixels
        segment, *_ = keyframe.decode(
            data, index, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader
        )
    except (ValueError, RuntimeError) as error:
        raise DamagedTileError(str(error)) from error
    return None if segment is None else segment[0]


def _iterate_tile_corners(
    box: BoundingBox, page: TiffPage, tile_size: tuple[int, int]
) -> Iterator[tuple[int, int]]:
    """Yield the left and top of each tile of `page` that intersects `box`."""
    (left, top, right, bottom), (width, height) = box, tile_size
    right, bottom = min(right, page.imagewidth), min(bottom, page.imagelength)
    if max(left, 0) < right and max(top, 0) < bottom:
        for y in range(max(top, 0) // height * height, bottom, height):
            for x in range(max(left, 0) // width * width, right, width):
                yield x, y


def _decode_samples(plane: list[SegmentGrid], x: int, y: int) -> Array | None:
    """Return all samples of the segment at (x, y), without the padding beyond the image."""
    page = plane[0].keyframe
    width, height = _get_segment_size(page)
    index = y // height * -(-page.imagewidth // width) + x // width
    channels = [_decode_segment(grid, index) for grid in plane]
    decoded = [channel for channel in channels if channel is not None]
    if not decoded:
        return None
    if len(decoded) < len(channels):
        raise DamagedTileError(f"a channel of the tile at x {x}, y {y} is missing")
    samples = decoded[0] if len(decoded) == 1 else np.dstack(decoded)
    return samples[: page.imagelength - y, : page.imagewidth - x]


def estimate_full_scale(pyramid: Pyramid, stated_full_scale: int | None) -> int | None:
    """Return one full scale for the whole slide, from tiles throughout its smallest level."""
    area = pyramid.levels[-1][0]
    page = area.keyframe
    box = 0, 0, page.imagewidth, page.imagelength
    corners = np.array(list(_iterate_tile_corners(box, page, _get_segment_size(page))))
    values = []
    for x, y in np.random.default_rng(0).permutation(corners).tolist():
        if (samples := _decode_samples(area.planes[0], x, y)) is not None and samples.any():
            colors = select_color_samples(samples, page, pyramid.rgb_channels)[::4, ::4, :3]
            values.append(colors.reshape(-1, 1))
        if len(values) == _SCALE_SAMPLE_COUNT:
            break
    return infer_full_scale(np.vstack(values), stated_full_scale) if values else stated_full_scale


class TileReader:
    """Not thread-safe. A pixel has the same value in every region that contains it."""

    def __init__(self, pyramid: Pyramid, full_scale: int | None = None) -> None:
        self._pyramid, self._full_scale = pyramid, full_scale
        self._downsamples = pyramid.downsamples
        self._profile = pyramid.keyframe.iccprofile
        self._cache: OrderedDict[Hashable, MaskedPixels] = OrderedDict()
        self._cached_bytes = 0

    def read_region(
        self, corner: tuple[int, int], level: int, size: tuple[int, int]
    ) -> MaskedPixels:
        """Return sRGB pixels. As in OpenSlide, `corner` is in the pixels of level 0."""
        left, top = (round(value / self._downsamples[level]) for value in corner)
        box = left, top, left + size[0], top + size[1]
        areas = self._pyramid.levels[level]
        tiles = (t for area in areas for t in self._iterate_area(area, box))
        pixels, valid_mask = assemble_region(box, tiles, may_overlap=len(areas) > 1)
        pixels = convert_to_srgb(pixels, self._profile)
        if valid_mask is not None and self._profile:
            pixels[~valid_mask] = 255
        return pixels, valid_mask

    def _iterate_area(self, area: ScanArea, level_box: BoundingBox) -> Iterator[PositionedTile]:
        left, top, right, bottom = np.subtract(level_box, area.offset * 2).tolist()
        box = left, top, right, bottom
        if len(area.planes) == 1:
            tiles = self._iterate_plane(area.planes[0], box)
        else:
            select_plane = partial(self._read_sharpest_plane, area)
            tiles = self._iterate_cached(
                area, box, area.keyframe, (FOCUS_TILE_SIZE,) * 2, select_plane
            )
        return ((x + area.offset[0], y + area.offset[1], tile) for x, y, tile in tiles)

    def _iterate_plane(
        self, plane: list[SegmentGrid], box: BoundingBox
    ) -> Iterator[PositionedTile]:
        page = plane[0].keyframe
        read_tile = partial(self._read_segment, plane)
        return self._iterate_cached(plane, box, page, _get_segment_size(page), read_tile)

    def _iterate_cached(
        self,
        source: object,
        box: BoundingBox,
        page: TiffPage,
        tile_size: tuple[int, int],
        read_tile: Callable[[int, int], MaskedPixels | None],
    ) -> Iterator[PositionedTile]:
        """Yield the tiles of `source` in `box`, through a least-recently-used cache."""
        for x, y in _iterate_tile_corners(box, page, tile_size):
            key = id(source), x, y
            if tile := self._cache.get(key):
                self._cache.move_to_end(key)
            elif tile := read_tile(x, y):
                self._cache[key] = tile
                self._cached_bytes += tile[0].nbytes
                while self._cached_bytes > _CACHE_BYTES and len(self._cache) > 1:
                    self._cached_bytes -= self._cache.popitem(last=False)[1][0].nbytes
            if tile:
                yield x, y, tile

    def _read_segment(self, plane: list[SegmentGrid], x: int, y: int) -> MaskedPixels | None:
        if (samples := _decode_samples(plane, x, y)) is None:
            return None
        samples = select_color_samples(samples, plane[0].keyframe, self._pyramid.rgb_channels)
        valid_mask = convert_to_uint8(samples[..., 3]) > 127 if samples.shape[2] == 4 else None
        return convert_to_rgb(convert_to_uint8(samples, self._full_scale)), valid_mask

    def _read_sharpest_plane(self, area: ScanArea, x: int, y: int) -> MaskedPixels:
        right = min(x + FOCUS_TILE_SIZE, area.keyframe.imagewidth)
        box = x, y, right, min(y + FOCUS_TILE_SIZE, area.keyframe.imagelength)

        def rank_plane(candidate: MaskedPixels) -> tuple[float, float]:
            # The edge of a missing tile is sharp, so the most complete plane comes first.
            coverage = 1.0 if candidate[1] is None else float(candidate[1].mean())
            return coverage, compute_sharpness(cv2.extractChannel(candidate[0], 1))

        candidates = (assemble_region(box, self._iterate_plane(p, box)) for p in area.planes)
        return max(candidates, key=rank_plane)
