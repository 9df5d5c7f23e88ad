"""Pixels of a run's input images. No other file can be read through this module."""

import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.io.run_images import RunImage, locate_image, relink_images
from cytograde.io.scan import open_scan
from cytograde.io.scenes import get_container_file
from cytograde.reporting.cell_index import get_overview_path
from cytograde.reporting.region_reader import Box, RegionReader

_JPEG_OPTIONS = [
    *(cv2.IMWRITE_JPEG_QUALITY, 90),
    *(cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444),
]
_OVERVIEW_PIXELS = 2_000_000
_MAX_OPEN_IMAGES = 4  # each may hold 100 MB of decoded pixels


def _encode_jpeg(pixels: Array) -> bytes:
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), _JPEG_OPTIONS)[1].tobytes()


class ImageLibrary:
    """Addresses images by index, and opens a file only if it has the recorded fingerprint."""

    def __init__(self, results_directory: Path, images: Sequence[RunImage]) -> None:
        self._results_directory, self._images = results_directory, images
        self._lock = threading.Lock()
        self._locate_cached = cache(self._locate)
        self._open_cached = lru_cache(_MAX_OPEN_IMAGES)(self._open)

    def _locate(self, index: int) -> Path | None:
        return locate_image(self._results_directory, self._images[index])

    def find_path(self, index: int) -> Path | None:
        path = self._locate_cached(index)
        if path and not get_container_file(path).exists():  # moved while the server was running
            self._locate_cached.cache_clear()
            self._open_cached.cache_clear()
        return self._locate_cached(index)

    def _open(self, index: int, path: Path) -> RegionReader:
        image = self._images[index]
        return RegionReader(open_scan(path, image.mpp, image.full_scale))

    def _get_reader(self, index: int) -> RegionReader:
        with self._lock:
            if not (path := self.find_path(index)):
                raise FileNotFoundError(f"{self._images[index].name} has moved or changed")
            return self._open_cached(index, path)

    def relink(self, location: Path) -> tuple[int, int]:
        """Search `location` for the missing images. Return the numbers found and missing before."""
        with self._lock:
            missing = [
                image
                for index, image in enumerate(self._images)
                if image.fingerprint and not self.find_path(index)
            ]
            found_count = relink_images(self._results_directory, missing, location)
            self._locate_cached.cache_clear()
        return found_count, len(missing)

    def render_region(self, index: int, box: Box, size: tuple[int, int]) -> bytes:
        return _encode_jpeg(self._get_reader(index).read_region(box, size))

    def render_overview(self, index: int) -> bytes:
        path = get_overview_path(self._results_directory, self._images[index].fingerprint)
        if path.is_file() and not path.is_symlink():
            return path.read_bytes()
        return _encode_jpeg(self._get_reader(index).read_overview(_OVERVIEW_PIXELS))

    def render_chromatin(self, index: int, outlines: Sequence[Any]) -> dict[str, str]:
        """Return the chromatin image and threshold curve of the nucleus in `outlines`."""
        from cytograde.reporting.thumbnails import encode_chromatin  # loads Numba, which is slow

        if not outlines:
            raise InputError("the outline file was edited or deleted")
        contour = np.array(outlines[1], float)
        corner = np.floor(contour.min(axis=0))
        width, height = np.ceil(contour.max(axis=0) - corner).astype(int).tolist()
        box = corner[0], corner[1], width, height
        pixels = self._get_reader(index).read_region(box, (width, height))
        # The contour follows pixel edges, so pixel centers are the odd points of a half-pixel grid.
        fine_mask = np.zeros((2 * height, 2 * width), np.uint8)
        cv2.fillPoly(fine_mask, [(2 * (contour - corner)).round().astype(np.int32)], (1,))
        return encode_chromatin(Image(pixels), Cell(fine_mask[1::2, 1::2] > 0, None))
