"""The result of one tile, as plain arrays and bytes that are ready to store."""

import zlib
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.types import Array, XYPair
from cytograde.inference.postprocessing import DETECTION_DTYPE

_CONTOUR_UNITS_PER_PIXEL = 100  # contours have two decimals


def get_cell_record_dtype(grade_count: int) -> np.dtype[np.void]:
    """Return the dtype of the per-cell values that are held in memory for a whole slide."""
    return np.dtype(
        [
            ("center", "f8", 2),  # in file coordinates
            ("box", "i8", 4),  # left, top, right and bottom, on the scan's grid
            ("detection", DETECTION_DTYPE),
            ("grade", "i2"),  # an index into the schema's grades
            ("class_index", "i2"),
            ("flags", "u1"),
            ("probabilities", "f8", (grade_count,)),
            ("thumbnail_size", "i4"),  # in bytes
        ]
    )


class CellDetails(NamedTuple):
    """The per-cell values that stay in the store until they are written."""

    measurements: bytes  # float64
    masks: bytes
    contours: bytes  # in QuPath's frame
    thumbnail: bytes  # JSON


@dataclass(frozen=True)
class TileSummary:
    status: str = "ok"
    message: str = ""
    fingerprint: str = ""  # of the file
    non_epithelial_count: int = 0
    material_block_count: int = 0
    unreadable_blocks: list[list[int]] = field(default_factory=list)  # (column, row) in the scan
    damaged_blocks: list[XYPair] = field(default_factory=list)  # corners, in file coordinates

    @classmethod
    def from_error(cls, error: Exception) -> TileSummary:
        if isinstance(error, MemoryError) or "Insufficient memory" in str(error):  # OpenCV's text
            advice = "close other programs, or run again with fewer `jobs` or a smaller `tile_size`"
            return cls("failed", f"out of memory: {advice}")
        is_expected = isinstance(error, InputError | OSError)
        return cls(
            "failed", f"unexpected {type(error).__name__}: " * (not is_expected) + str(error)
        )


@dataclass(frozen=True)
class TileResult:
    summary: TileSummary
    overview: bytes = b""  # JPEG
    cell_records: bytes = b""
    details: list[CellDetails] = field(default_factory=list)


def pack_masks(cell: Cell) -> bytes:
    rows = np.packbits(np.concatenate([cell.nucleus, cell.full_mask]), axis=1)
    rows[1:] ^= rows[:-1].copy()  # only the edges remain, which compress better
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return compressor.compress(rows.tobytes()) + compressor.flush()


def unpack_masks(packed_masks: bytes, box: Array) -> Cell:
    left, top, right, bottom = box.tolist()
    edges = np.frombuffer(zlib.decompress(packed_masks), np.uint8).reshape(2 * (bottom - top), -1)
    rows = np.unpackbits(np.bitwise_xor.accumulate(edges), axis=1, count=right - left)
    nucleus, body = rows.view(bool).reshape(2, bottom - top, -1)
    return Cell(nucleus, body, left, top)


def pack_contours(body: Array, nucleus: Array) -> bytes:
    """Compress the steps between the vertices. The first row holds the length of `body`."""
    points = np.rint(np.concatenate([body, nucleus]) * _CONTOUR_UNITS_PER_PIXEL).astype(np.int32)
    steps = np.concatenate(
        [np.array([[len(body), 0]], np.int32), points[:1], np.diff(points, axis=0)]
    )
    return zlib.compress(steps.tobytes(), 6)


def unpack_contours(packed_contours: bytes) -> tuple[Array, Array]:
    steps = np.frombuffer(zlib.decompress(packed_contours), np.int32).reshape(-1, 2)
    points = steps[1:].cumsum(axis=0) / _CONTOUR_UNITS_PER_PIXEL
    return points[: steps[0, 0]], points[steps[0, 0] :]
