"""Writer of label images, in which each pixel holds a `cell_id` or 0."""

from collections.abc import Callable, Iterator
from pathlib import Path

import tifffile

from cytograde.core.types import Array
from cytograde.imaging.rasterization import BoundingBox

_TILE_SIZE = 1024
_MAX_UNTILED_PIXELS = 1 << 27  # Strips are more widely supported, but cannot be streamed.


def write_label_image(
    file: Path, size: tuple[int, int], rasterize_region: Callable[[BoundingBox], Array]
) -> None:
    width, height = size
    if width * height <= _MAX_UNTILED_PIXELS:
        tifffile.imwrite(file, rasterize_region((0, 0, *size)), compression="zlib", metadata=None)
        return

    def generate_tiles() -> Iterator[Array]:
        for top in range(0, height, _TILE_SIZE):
            for left in range(0, width, _TILE_SIZE):
                yield rasterize_region((left, top, left + _TILE_SIZE, top + _TILE_SIZE))

    tifffile.imwrite(
        file,
        generate_tiles(),
        shape=(height, width),
        dtype=rasterize_region((0, 0, 1, 1)).dtype,
        tile=(_TILE_SIZE, _TILE_SIZE),
        compression="zlib",
        compressionargs={"level": 1},
        bigtiff=True,
        metadata=None,
    )
