"""Any rectangle of an image or slide at any resolution, for display."""

import math
import threading
from dataclasses import replace

import cv2
import numpy as np

from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.io.scan import Scan

Box = tuple[float, float, float, float]  # left, top, width and height in full-resolution pixels
PADDING_GRAY = 238
_NOMINAL_PIXEL_SIZE = 0.25, 0.25  # only determines the block size of a slide that has none
_MAX_SOURCE_PIXELS = 36_000_000  # decoded for one region


class RegionReader:
    """Decodes an untiled image once, and reads a slide from the coarsest sufficient level."""

    def __init__(self, scan: Scan) -> None:
        if scan.is_slide and not scan.header.pixel_size:
            scan = replace(scan, header=replace(scan.header, pixel_size=_NOMINAL_PIXEL_SIZE))
        self._scan = replace(scan, level=0)
        self._decoded_image: Image | None = None
        self._decoding_lock = threading.Lock()

    def _decode_image(self) -> Image:
        with self._decoding_lock:
            self._decoded_image = self._decoded_image or self._scan.read_image()[0]
        return self._decoded_image

    def _read_source(self, box: Box, downsample: float) -> Image:
        """Return pixels that cover `box` and are at most slightly coarser than `downsample`."""
        scan = self._scan
        if not scan.is_tiled or not scan.header.pixel_size:
            return self._decode_image()
        block_size = np.multiply(scan.file_scale, scan.block_size)
        start = np.subtract(box[:2], scan.header.origin) / block_size
        first = np.clip(np.floor(start), 0, np.subtract(scan.grid_size, 1))
        counts = np.maximum(
            np.minimum(np.ceil(start + box[2:] / block_size), scan.grid_size) - first, 1
        )
        column, row, columns, rows = map(int, (*first, *counts))
        blocks = column, row, columns, rows
        coarsest_mpp = 1.05 * downsample * max(scan.header.pixel_size)
        level = scan.select_level(coarsest_mpp)
        level_downsample = scan.header.downsamples[level.level] if level.level else 1.0
        if math.prod(counts * block_size) > _MAX_SOURCE_PIXELS * level_downsample**2:
            raise InputError("the file has no pyramid level that is coarse enough for this region")
        if not level.level:
            return scan.read_region(blocks)[0]
        if (pixels := scan.read_low_resolution_region(blocks, coarsest_mpp)) is None:
            raise InputError(f"level {level.level} of the slide is corrupt in this region")
        left, top = (first * block_size + scan.header.origin) // level_downsample * level_downsample
        return Image(pixels, origin=(left, top), file_scale=(level_downsample, level_downsample))

    def read_region(self, box: Box, size: tuple[int, int]) -> Array:
        """Return `box` as RGB pixels of `size` (width, height), padded outside the image."""
        step = np.divide(box[2:], size)
        source = self._read_source(box, step.min())
        start, source_step = source.from_file_coordinates(box[:2]), step / source.file_scale
        limits = np.array(source.pixels.shape[1::-1])
        low = np.clip(np.floor(start) - 1, 0, limits - 1).astype(int)
        high = np.clip(np.ceil(start + source_step * size) + 1, low + 1, limits).astype(int)
        pixels = source.pixels[low[1] : high[1], low[0] : high[0]]
        if source_step.min() > 1.5:  # bilinear interpolation alone would alias
            reduced_size = np.maximum((high - low) / source_step, 1).round().astype(int).tolist()
            pixels = cv2.resize(pixels, reduced_size, interpolation=cv2.INTER_AREA)
        scale = np.divide(pixels.shape[1::-1], high - low)
        offset = (start - low + source_step / 2) * scale - 0.5
        matrix = np.column_stack([np.diag(source_step * scale), offset])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        region = cv2.warpAffine(pixels, matrix, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
        header = self._scan.header
        corners = np.array([header.origin, np.add(header.origin, header.size)]) - box[:2]
        (left, top), (right, bottom) = np.maximum(corners / step, 0).round().astype(int)
        region[:top] = region[bottom:] = region[:, :left] = region[:, right:] = PADDING_GRAY
        return region

    def read_overview(self, max_pixels: int) -> Array:
        header = self._scan.header
        scale = min(math.sqrt(max_pixels / math.prod(header.size)), 16_000 / max(header.size), 1)
        width, height = (max(round(length * scale), 1) for length in header.size)
        return self.read_region((*header.origin, *header.size), (width, height))
