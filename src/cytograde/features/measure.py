"""Measurement of one cell, computing only the requested feature families."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike

from cytograde.core.cell import Cell
from cytograde.core.errors import InputError
from cytograde.core.image import Image, validate_mpp
from cytograde.core.types import Array
from cytograde.features._kernels.patch import compute_histogram, pad_masked_patch
from cytograde.features.catalog import FAMILIES, FEATURE_SETS, FEATURES, resolve_columns
from cytograde.features.chromatin import compute_chromatin_features, compute_chromatin_image
from cytograde.features.cooccurrence import compute_glcm_features
from cytograde.features.intensity import compute_intensity_features
from cytograde.features.local_binary_patterns import compute_lbp_features
from cytograde.features.run_length import compute_run_length_features
from cytograde.features.shape import compute_geometry, compute_moments, compute_shape_features
from cytograde.features.stain import compute_stain_features
from cytograde.imaging.dtypes import convert_to_gray, convert_to_uint8
from cytograde.imaging.region import Region
from cytograde.imaging.resampling import resample_image


def _crop_gray(pixels: Array, region: Region) -> Array:
    # A copy is contiguous and writable, so the kernels compile for one array type only.
    return convert_to_gray(pixels[region.box]).copy()


def _compute_families(
    families: set[str], pixels: Array, nucleus_mask: Array, cell_mask: Array | None
) -> Iterator[tuple[str, Sequence[float]]]:
    """Yield the values, in pixels, of each family in `families` that is defined for the masks."""
    nucleus, cell = Region.from_mask(nucleus_mask), None
    if cell_mask is not None and families & {"shape", "stain"}:
        cell = Region.from_mask(
            cell_mask | nucleus.to_full_mask(cell_mask.shape) if nucleus else cell_mask
        )
    geometry = compute_geometry(nucleus if families & {"shape", "chromatin"} else None)
    if "shape" in families:
        yield "shape", compute_shape_features(geometry, compute_geometry(cell))
    if nucleus is None:
        return
    if "stain" in families and cell and cell.contains(nucleus):
        offset = nucleus.top - cell.top, nucleus.left - cell.left
        yield (
            "stain",
            compute_stain_features(_crop_gray(pixels, cell), cell.mask, nucleus.mask, *offset),
        )
    if families <= {"shape", "stain"}:
        return
    patch = pad_masked_patch(_crop_gray(pixels, nucleus), nucleus.mask)
    if "lbp" in families:
        yield "lbp", compute_lbp_features(patch).tolist()
    histogram = compute_histogram(patch)
    if "intensity" in families:
        yield "intensity", compute_intensity_features(patch, histogram)
    if "glcm" in families:
        yield "glcm", compute_glcm_features(patch, histogram).tolist()
    if "run" in families:
        yield "run", compute_run_length_features(patch, histogram).tolist()
    if "chromatin" in families:
        yield (
            "chromatin",
            compute_chromatin_features(
                patch, histogram, compute_moments(nucleus), geometry.max_diameter
            ),
        )


@lru_cache(maxsize=64)
def _resolve_selection(selection: str | tuple[str, ...]) -> tuple[set[str], list[tuple[str, int]]]:
    """Return the families to compute, and each column's name and length power."""
    columns = resolve_columns(selection)
    families = {family for family in FAMILIES if set(FEATURE_SETS[family]) & set(columns)}
    return families, [(name, FEATURES[name].length_power) for name in columns]


def _validate_mask(mask: ArrayLike, name: str, pixels: Array) -> Array:
    values = np.asarray(mask)
    if values.shape != pixels.shape[:2]:
        raise InputError(
            f"{name} has shape {values.shape}, but image has shape {pixels.shape[:2]}."
        )
    # Pillow's boolean arrays store True as 255, so they are normalized too.
    return (values.view(np.uint8) if values.dtype == bool else values) > 0


def measure(
    image: ArrayLike,
    nucleus_mask: ArrayLike,
    cell_mask: ArrayLike | None = None,
    mpp: float | None = None,
    *,
    columns: str | Iterable[str] = "all",
) -> dict[str, float]:
    """Measure one cell, or a nucleus alone.

    Parameters
    ----------
    image : array_like of shape (height, width) or (height, width, 3)
        A grayscale or RGB image.
    nucleus_mask : array_like of shape (height, width)
        Positive on the nucleus. The largest connected component is measured, with holes filled.
    cell_mask : array_like of shape (height, width), optional
        Positive on the whole cell. Without it, the features that need the cytoplasm are NaN.
    mpp : float, optional
        The pixel size in µm. Without it, lengths and areas are in pixels.
    columns : str or iterable of str, default "all"
        Names of feature sets, families or columns, as listed by ``cytograde features``.

    Returns
    -------
    dict of str to float
        The value of each requested column. An undefined value is NaN.

    Raises
    ------
    InputError
        If a mask's shape differs from the image's, `mpp` is invalid, or a name is unknown.
    """
    validate_mpp(mpp)
    families, length_powers = _resolve_selection(
        columns if isinstance(columns, str) else tuple(columns)
    )
    pixels = convert_to_uint8(image)
    nucleus = _validate_mask(nucleus_mask, "nucleus_mask", pixels)
    cell = None if cell_mask is None else _validate_mask(cell_mask, "cell_mask", pixels)
    values: dict[str, float] = {}
    for family, family_values in _compute_families(families, pixels, nucleus, cell):
        values.update(zip(FEATURE_SETS[family], family_values, strict=True))
    length = float(mpp or 1)
    scales = (1.0, length, length * length)
    return {name: values.get(name, math.nan) * scales[power] for name, power in length_powers}


def measure_cell(
    image: Image, cell: Cell, columns: str | Iterable[str] = "all", mpp: float | None = None
) -> dict[str, float]:
    """Measure a cell of an image, first resampling it to `mpp` if that is given."""
    pixels, masks = image.pixels[cell.box], [cell.nucleus, cell.body]
    if mpp is None or image.mpp is None or math.isclose(mpp, image.mpp):
        return measure(pixels, cell.nucleus, cell.body, image.mpp, columns=columns)
    resampled = resample_image(pixels, image.mpp / mpp)
    nucleus, body = (
        mask if mask is None else resample_image(mask * np.float32(1), image.mpp / mpp) >= 0.5
        for mask in masks
    )
    assert nucleus is not None
    # The box is rounded to whole pixels, so the effective pixel size differs slightly from `mpp`.
    effective_mpp = image.mpp * math.sqrt(pixels.size / resampled.size)
    return measure(resampled, nucleus, body, effective_mpp, columns=columns)


def compute_cell_chromatin_image(image: Image, cell: Cell) -> tuple[Array, Array]:
    """Return the chromatin image and the Lr(i) curve that the chromatin features summarize."""
    nucleus = Region.from_mask(cell.nucleus)
    assert nucleus
    patch = pad_masked_patch(_crop_gray(image.pixels[cell.box], nucleus), nucleus.mask)
    return compute_chromatin_image(patch, compute_histogram(patch))
