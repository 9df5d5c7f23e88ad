"""Pyramidal slides assembled from fields, for tests, scores and timings."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import tifffile

from cytograde.core.types import Array

SLOT = 1024, 1280  # the height and width of each field's area, a whole number of tiles
TILE = 256
BACKGROUND = -1  # in a layout, a slot with no field
_QUALITY = 85


def pad_to_slot(field: Array | None, seed: int = 0) -> Array:
    """Return `field` on a background with a scanner's noise, which costs time to decode."""
    noise = np.random.default_rng(seed).normal(0, 1.2, (*SLOT, 1))
    slot = np.clip(np.add((247, 249, 250), noise), 0, 255).astype(np.uint8)
    if field is not None:
        slot[: len(field), : field.shape[1]] = field
    return slot


def create_random_layout(indices: Sequence[int], slot_count: int, seed: int = 0) -> Array:
    """Return a nearly square layout of at least `slot_count` slots, with `indices` at random."""
    columns = int(np.ceil(np.sqrt(slot_count * SLOT[0] / SLOT[1])))
    layout = np.full(-(-slot_count // columns) * columns, BACKGROUND)
    layout[: len(indices)] = indices
    return np.random.default_rng(seed).permutation(layout).reshape(-1, columns)


def write_slide(
    file: Path, fields: Sequence[Array], layout: Array, mpp: float, levels: Sequence[int] = (4, 16)
) -> Path:
    """Write an Aperio file. `layout` has the index of each slot's field."""
    slots = [*(pad_to_slot(field) for field in fields), pad_to_slot(None)]

    @cache  # each distinct tile is encoded once
    def encode_tile(slot: int, top: int, left: int) -> bytes:
        tile = slots[slot][top : top + TILE, left : left + TILE]
        return imagecodecs.jpeg8_encode(tile.copy(), _QUALITY, subsampling=(2, 2))

    def iterate_tiles() -> Iterator[bytes]:
        for row in layout.tolist():
            for top in range(0, SLOT[0], TILE):
                for slot in row:
                    yield from (encode_tile(slot, top, left) for left in range(0, SLOT[1], TILE))

    description = f"Aperio Image Library\nassembled|MPP = {mpp}"
    options = {
        "tile": (TILE, TILE),
        "compression": "jpeg",
        "description": description,
        "metadata": None,
    }
    with tifffile.TiffWriter(file, bigtiff=True) as writer:
        shape = *np.multiply(layout.shape, SLOT).tolist(), 3
        writer.write(iterate_tiles(), shape=shape, dtype=np.uint8, photometric="rgb", **options)
        for factor in levels:
            size = SLOT[1] // factor, SLOT[0] // factor
            small = np.array([cv2.resize(s, size, interpolation=cv2.INTER_AREA) for s in slots])
            level = np.vstack([np.hstack(small[row]) for row in layout])
            writer.write(level, photometric="rgb", compressionargs={"level": _QUALITY}, **options)
    return file
