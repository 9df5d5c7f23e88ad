"""Cells that another tool segmented, read from label images."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.region import clean_cell_masks
from cytograde.io.file_state import FileState
from cytograde.io.scan import Scan


def _resize_labels(labels: Array, size: tuple[int, int]) -> Array:
    return cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)


def _extract_cells(nuclei: Array, bodies: Array | None, scan: Scan) -> list[Cell]:
    """Return the cells on the scan's grid, given label images at full resolution."""
    from cytograde.imaging.masks import extract_cells  # SciPy is slow to import

    nuclei = _resize_labels(nuclei, scan.size)
    bodies = None if bodies is None else _resize_labels(bodies, scan.size)
    return list(filter(None, map(clean_cell_masks, extract_cells(nuclei, bodies))))


@dataclass(frozen=True)
class MaskFiles:
    nuclei: Path
    cells: Path | None

    def compute_signature(self) -> str:
        files = filter(None, (self.nuclei, self.cells))
        return " ".join(FileState.from_file(file).format_signature() for file in files)

    def read_cells(self, scan: Scan) -> list[Cell]:
        from cytograde.datasets.mask_files import read_label_images

        placeholder = Image(np.broadcast_to(np.uint8(0), (*scan.header.size[::-1], 3)))
        nuclei, bodies = read_label_images(self.nuclei, self.cells, placeholder)
        return _extract_cells(nuclei, bodies, scan)


@dataclass(frozen=True, eq=False)
class MaskArrays:
    nuclei: Array
    cells: Array | None

    def compute_signature(self) -> str:
        arrays = (array for array in (self.nuclei, self.cells) if array is not None)
        return " ".join(hashlib.sha256(array.tobytes()).hexdigest() for array in arrays)

    def read_cells(self, scan: Scan) -> list[Cell]:
        from cytograde.imaging.masks import label_objects

        shape = scan.header.size[::-1]
        for mask in (self.nuclei, self.cells):
            if mask is not None and mask.shape != shape:
                raise InputError(f"a mask has shape {mask.shape}, but its image has shape {shape}")
        nuclei = label_objects(self.nuclei)
        bodies = None if self.cells is None else label_objects(self.cells, nuclei)
        return _extract_cells(nuclei, bodies, scan)


GivenMasks = MaskFiles | MaskArrays
