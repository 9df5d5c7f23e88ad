"""Any image or slide as one grid of square pixels, read whole or by region.

The grid is divided into blocks of about 64 µm. Regions consist of whole blocks, so a pixel has the
same value in every region that contains it.
"""

import hashlib
import math
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from pathlib import Path

import cv2
import numpy as np

from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array, XYPair
from cytograde.imaging.dtypes import convert_to_rgb
from cytograde.imaging.grid import BLOCK_SIZE_UM, BlockRegion
from cytograde.imaging.illumination import correct_vignetting
from cytograde.io import images, slides
from cytograde.io.file_state import FileState, hash_stream_samples
from cytograde.io.header import FilePath, ImageHeader
from cytograde.io.regions import MaskedPixels, PositionedTile, assemble_region
from cytograde.io.scenes import resolve_scene_path

MAX_UNTILED_PIXELS = 32_000_000  # A larger image is processed in tiles.
_SQUARE_PIXEL_TOLERANCE = 0.01
# Stored corrections are keyed by fingerprint, so these values must not change.
_FINGERPRINT_SAMPLE_COUNT, _FINGERPRINT_SAMPLE_BYTES = 256, 1 << 17
_decode_lock = threading.Lock()


@dataclass(frozen=True)
class Scan:
    """A description of an image. It holds no file handle, so it can be sent to another process."""

    file: FilePath | None  # a scene path, for one scene of a file that has several
    header: ImageHeader  # with the pixel size to use
    file_signature: str = ""  # changes whenever the file does
    level: int = 0
    array: Array | None = field(default=None, compare=False)  # set instead of `file`
    file_states: tuple[FileState, ...] = field(default=(), compare=False, repr=False)
    container_file: Path | None = None  # the existing file, if `file` is a scene path

    @property
    def is_slide(self) -> bool:
        return bool(self.header.downsamples)

    @property
    def mpp(self) -> float | None:
        """The pixel size at full resolution."""
        x, y = self.header.pixel_size or (None, None)
        return x and y and (x if x == y else math.sqrt(x * y))

    @property
    def _downsample(self) -> float:
        return self.header.downsamples[self.level] if self.is_slide else 1.0

    @property
    def _level_block_size(self) -> tuple[int, int]:
        """A block's width and height in the pixels of the level."""
        assert self.header.pixel_size and self.mpp
        x, y = self.header.pixel_size
        sides = (self.mpp, self.mpp) if abs(x / y - 1) < _SQUARE_PIXEL_TOLERANCE else (x, y)
        width, height = (max(round(BLOCK_SIZE_UM / (side * self._downsample)), 1) for side in sides)
        return width, height

    @property
    def block_size(self) -> int:
        """A block's side in the pixels of the grid."""
        return max(self._level_block_size)

    @property
    def file_scale(self) -> XYPair:
        """The number of full-resolution pixels per grid pixel."""
        width, height = self._level_block_size if self.mpp else (1, 1)
        side = max(width, height)
        return self._downsample * (width / side), self._downsample * (height / side)

    @property
    def grid_mpp(self) -> float | None:
        return self.mpp and self.mpp * math.sqrt(math.prod(self.file_scale))

    @property
    def size(self) -> tuple[int, int]:
        """The width and height in grid pixels."""
        pairs = zip(self.header.size, self.file_scale, strict=True)
        width, height = (max(int(length / scale), 1) for length, scale in pairs)
        return width, height

    @property
    def grid_size(self) -> tuple[int, int]:
        """The width and height in blocks."""
        return -(-self.size[0] // self.block_size), -(-self.size[1] // self.block_size)

    @property
    def is_tiled(self) -> bool:
        return bool(self.mpp) and math.prod(self.size) > MAX_UNTILED_PIXELS

    def select_level(self, coarsest_mpp: float) -> Scan:
        """Select the smallest level with pixels no coarser than `coarsest_mpp`, or else level 0."""
        mpps = np.multiply(self.header.downsamples, max(self.header.pixel_size or [math.inf]))
        return replace(self, level=max(int(np.sum(mpps <= coarsest_mpp)) - 1, 0))

    def compute_fingerprint(self) -> str:
        """Return an identifier of the content that does not depend on the file's path."""
        if (file := self.container_file or self.file) is None:
            return Image(np.asarray(self.array)).compute_hash()
        with images.open_image_file(file) as stream:
            digest, size = hash_stream_samples(
                stream, _FINGERPRINT_SAMPLE_COUNT, _FINGERPRINT_SAMPLE_BYTES
            )
        if self.header.scene:
            digest = hashlib.sha256(f"{digest} {self.header.scene}".encode()).hexdigest()[:16]
        return f"{digest}-{size}"

    def check_unchanged(self) -> None:
        for state in self.file_states:
            if state.has_changed():
                raise InputError(f"{state.file.name} changed while it was being read")

    def read_image(self) -> tuple[Image, list[XYPair]]:
        """Return the whole image, and the file coordinates of each damaged block."""
        if not self.is_slide and self.file_scale == (1, 1):
            return _decode_image(self), []
        if not self.mpp:
            raise InputError("a slide needs a pixel size (`mpp`)")
        image, damaged_blocks = self.read_region((0, 0, *self.grid_size))
        box, valid_mask = np.s_[: self.size[1], : self.size[0]], image.valid_mask
        valid_mask = None if valid_mask is None or valid_mask[box].all() else valid_mask[box].copy()
        return replace(
            image, pixels=image.pixels[box].copy(), valid_mask=valid_mask
        ), damaged_blocks

    def read_region(self, blocks: BlockRegion) -> tuple[Image, list[XYPair]]:
        """Like `read_image`. Outside, transparent and damaged pixels are not in `valid_mask`."""
        column, row, column_count, row_count = blocks
        side, decoded, damaged_blocks = self.block_size, self._get_decoded_image(), list[XYPair]()
        box = column * side, row * side, (column + column_count) * side, (row + row_count) * side
        pixels, valid_mask = assemble_region(
            box, self._iterate_runs(blocks, decoded, damaged_blocks)
        )
        image = Image(
            pixels,
            self.grid_mpp,
            valid_mask,
            origin=self._get_block_corner(column, row),
            file_scale=self.file_scale,
            note=decoded.note if decoded else "",
        )
        return image, damaged_blocks

    def _iterate_runs(
        self, blocks: BlockRegion, decoded: Image | None, damaged_blocks: list[XYPair]
    ) -> Iterator[PositionedTile]:
        """Yield horizontal runs of blocks, and append the unreadable blocks to `damaged_blocks`."""
        column, row, column_count, row_count = blocks
        side, (width, height) = self.block_size, self.size
        start, stop = max(column, 0), min(column + column_count, self.grid_size[0])
        # Interpolated pixels would depend on where a run starts.
        scale_x, scale_y = self.file_scale
        is_exact = scale_x == scale_y and (scale_x.is_integer() or self.header.uses_tile_reader)
        run_length = max(stop - start, 1) if is_exact else 1
        rows = range(max(row, 0), min(row + row_count, self.grid_size[1]))
        pending = [(x, y, run_length) for y, x in product(rows, range(start, stop, run_length))]
        pending.reverse()
        while pending:
            x, y, count = pending.pop()
            if run := self._read_blocks(x, y, count, decoded):
                inside = np.s_[: height - y * side, : width - x * side]
                yield (
                    x * side,
                    y * side,
                    (run[0][inside], None if run[1] is None else run[1][inside]),
                )
            elif count > 1:
                pending += [(x + step, y, 1) for step in reversed(range(count))]
            else:
                damaged_blocks.append(self._get_block_corner(x, y))

    def _get_decoded_image(self) -> Image | None:
        if self.is_slide:
            return None
        if not self.is_tiled:
            return _decode_image(self)
        with _decode_lock:
            return _decode_image_cached(self)

    def read_low_resolution_region(self, blocks: BlockRegion, coarsest_mpp: float) -> Array | None:
        """Return a region of a smaller level, or None if there is none or it is damaged there."""
        coarse = self.select_level(coarsest_mpp)
        if coarse.level <= self.level:
            return None
        # OpenSlide is several times slower if it must interpolate between a level's pixels.
        downsample, corner = coarse._downsample, self._get_block_corner(*blocks[:2])
        x, y = (round(value // downsample * downsample) for value in corner)
        extent = np.multiply(blocks[2:], self.file_scale) * self.block_size / downsample
        width, height = np.ceil(extent).astype(int).tolist()
        region = coarse._read_slide_region((x, y), (width, height))
        return region and region[0]

    def _get_block_corner(self, column: int, row: int) -> XYPair:
        (left, top), (x, y) = self.header.origin, self.file_scale
        return left + column * self.block_size * x, top + row * self.block_size * y

    def _read_slide_region(
        self, corner: tuple[int, int], size: tuple[int, int]
    ) -> MaskedPixels | None:
        file = self.container_file or self.file
        assert isinstance(file, Path)
        return slides.read_region(file, self.file_signature, corner, self.level, size, self.header)

    def _read_blocks(
        self, column: int, row: int, count: int, image: Image | None
    ) -> MaskedPixels | None:
        """Read `count` adjacent blocks of one row, resampled to square pixels."""
        width, height = self._level_block_size
        if image is None:
            x, y = map(round, self._get_block_corner(column, row))
            run = self._read_slide_region((x, y), (count * width, height))
        else:
            box = np.s_[
                row * height : (row + 1) * height, column * width : (column + count) * width
            ]
            run = image.pixels[box], None if image.valid_mask is None else image.valid_mask[box]
        if run is None or width == height:
            return run
        (pixels, valid_mask), side = run, self.block_size
        size = -(-pixels.shape[1] * side // width), -(-pixels.shape[0] * side // height)
        valid_mask = (
            None if valid_mask is None else cv2.resize(valid_mask.astype(np.uint8), size) > 0
        )
        return cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC), valid_mask


def _decode_image(scan: Scan) -> Image:
    if file := scan.container_file or scan.file:
        image = images.read_image(file, scan.mpp, scan.header)
    else:
        image = Image(convert_to_rgb(np.asarray(scan.array)), scan.mpp)
    if not scan.mpp:
        return image
    pixels, valid_mask = correct_vignetting(image.pixels, scan.mpp)
    return replace(image, pixels=pixels, valid_mask=valid_mask)


# A file that is not a slide cannot be decoded in part, so its tiles share one decoded image.
_decode_image_cached = lru_cache(maxsize=1)(_decode_image)


def release_scan_cache() -> None:
    """Release the last file that was read by region."""
    _decode_image_cached.cache_clear()
    slides.close_cached_slide()


def _override_pixel_size(header: ImageHeader, mpp: float | None) -> ImageHeader:
    if mpp is None:
        return header if header.pixel_size else replace(header, pixel_size_source="")
    # If `mpp` repeats the file's own, as in exported corrections, the aspect ratio is kept.
    is_same = header.pixel_size and math.isclose(mpp**2, math.prod(header.pixel_size), rel_tol=1e-9)
    pixel_size = header.pixel_size if is_same else (mpp, mpp)
    return replace(header, pixel_size=pixel_size, pixel_size_source="given")


def _override_full_scale(header: ImageHeader, full_scale: int | None) -> ImageHeader:
    return replace(header, full_scale=header.full_scale or full_scale)


def open_scan(
    source: FilePath | Array, mpp: float | None = None, full_scale: int | None = None
) -> Scan:
    """Read only the header.

    `mpp` overrides the file's pixel size. `full_scale`, from `infer_shared_full_scales`, applies
    if the file does not state its bit depth.
    """
    if isinstance(source, np.ndarray):
        pixels = convert_to_rgb(source)
        header = _override_pixel_size(ImageHeader((pixels.shape[1], pixels.shape[0])), mpp)
        signature = Image(pixels).compute_hash() if pixels.size > MAX_UNTILED_PIXELS else ""
        return Scan(None, header, signature, array=pixels)
    if not isinstance(source, Path):
        header = _override_full_scale(images.read_header(source), full_scale)
        return Scan(source, _override_pixel_size(header, mpp))
    file, scene_index = resolve_scene_path(source)
    header = slides.read_header(file, scene_index) or images.read_header(file, scene_index)
    header = _override_pixel_size(_override_full_scale(header, full_scale), mpp)
    states = tuple(map(FileState.from_file, slides.list_slide_files(file)))
    signature = " ".join(state.format_signature() for state in states)
    container_file = None if file == source else file
    return Scan(source, header, signature, file_states=states, container_file=container_file)
