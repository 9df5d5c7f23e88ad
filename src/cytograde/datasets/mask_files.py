"""Readers of mask files: label images, Herlev's color masks and SIPaKMeD's contours."""

import cv2
import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.masks import fills_border, label_objects
from cytograde.io.header import FilePath
from cytograde.io.images import read_image, read_mask

_HERLEV_NUCLEUS_COLOR, _HERLEV_CYTOPLASM_COLOR = (0, 0, 255), (0, 0, 128)
_INVERTED_MESSAGE = (
    "{} appears to be inverted, because one object covers its border: the background must be 0 "
    "(black)"
)


def _check_mask_size(mask: Array, file: FilePath, image: Image) -> None:
    if mask.shape[:2] != image.pixels.shape[:2]:
        actual, expected = ("{1} × {0}".format(*array.shape) for array in (mask, image.pixels))
        raise InputError(f"{file.name} is {actual} but its image is {expected}")


def _rasterize_contour_file(file: FilePath, shape: tuple[int, ...]) -> Array:
    try:
        points = np.loadtxt(file.read_text().replace(",", " ").splitlines() or ["empty"], ndmin=2)
        contour = np.rint(points.reshape(len(points), 2)).astype(np.int32)
    except (OSError, ValueError) as error:
        raise InputError(f"{file.name} is not a list of x,y points: {error}") from None
    return cv2.fillPoly(np.zeros(shape[:2], np.uint8), [contour], (1,))


def _read_object_labels(file: FilePath, image: Image, nuclei: Array | None = None) -> Array:
    """Return a label image of `image`'s size, with the objects numbered from 1."""
    if file.suffix == ".dat":
        return _rasterize_contour_file(file, image.pixels.shape)
    mask = read_mask(file)
    _check_mask_size(mask, file, image)
    return label_objects(mask, nuclei)


def read_label_images(
    nucleus_file: FilePath, cell_file: FilePath | None, image: Image
) -> tuple[Array, Array | None]:
    """Return the labels of the nuclei and of the cells. Reject empty or inverted masks."""
    nuclei = _read_object_labels(nucleus_file, image)
    if not nuclei.any():
        raise InputError(f"{nucleus_file.name} is empty")
    if fills_border(nuclei):
        raise InputError(_INVERTED_MESSAGE.format(nucleus_file.name))
    if cell_file is None:
        return nuclei, None
    bodies = _read_object_labels(cell_file, image, nuclei)
    # Cytoplasm can fill a tight crop, but then its only holes are the nuclei.
    has_large_holes = np.count_nonzero(bodies == 0) > 1.2 * np.count_nonzero(nuclei)
    if fills_border(bodies) and has_large_holes and bodies[nuclei > 0].astype(bool).mean() < 0.5:
        raise InputError(_INVERTED_MESSAGE.format(cell_file.name))
    return nuclei, bodies


def read_herlev_mask(file: FilePath, image: Image) -> Cell:
    colors = read_image(file).pixels
    _check_mask_size(colors, file, image)
    nucleus = (colors == _HERLEV_NUCLEUS_COLOR).all(axis=2)
    return Cell(nucleus, nucleus | (colors == _HERLEV_CYTOPLASM_COLOR).all(axis=2))
