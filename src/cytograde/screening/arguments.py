"""Conversion of the Python API's flexible arguments to inputs."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.screening.given_masks import MaskArrays
from cytograde.screening.inputs import Input
from cytograde.screening.options import parse_mpp

PathLike = str | os.PathLike[str]
ImageSource = Array | PIL.Image.Image | PathLike


def _parse_source(source: Any) -> Path | Array:
    if isinstance(source, str | os.PathLike):
        return Path(source)
    if isinstance(source, PIL.Image.Image):
        return np.asarray(
            source.convert("RGB") if source.mode in ("P", "CMYK", "YCbCr") else source
        )
    if isinstance(source, np.ndarray):
        return source
    raise InputError(
        "screen takes a NumPy array, a path, or a list of one or more of those, not "
        f"{type(source).__name__}"
    )


def parse_sources(source: Any) -> list[Path | Array]:
    """An array with four dimensions is a stack of images, and one with one holds paths."""
    is_image = isinstance(source, np.ndarray) and source.ndim not in (1, 4)
    is_single = is_image or isinstance(source, str | Mapping) or not isinstance(source, Iterable)
    sources = [source] if is_single else list(source)
    return [_parse_source(item) for item in sources or [sources]]


def is_per_image(mpp: Any) -> bool:
    return isinstance(mpp, Mapping) or np.ndim(mpp) > 0


def assign_pixel_sizes(inputs: Sequence[Input], mpp: Any, source_count: int) -> list[Input]:
    """`mpp` has a value per source, or is a mapping from image names or paths."""
    if not hasattr(mpp, "keys") or not all(isinstance(k, str | os.PathLike) for k in mpp.keys()):  # noqa: SIM118
        values = list(mpp)
        if len(values) != source_count or isinstance(mpp, Mapping):
            raise InputError(
                f"`mpp` must have one value for each of the {source_count} sources, or map image "
                f"names to values, but it is a {type(mpp).__name__} of length {len(values)}"
            )
        return [replace(item, mpp=parse_mpp(values[item.source_index])) for item in inputs]
    names = {item.name for item in inputs}
    names_by_file = {item.file.resolve(): item.name for item in inputs if item.file}
    by_name = {}
    for key, value in mpp.items():
        if not (name := key if key in names else names_by_file.get(Path(key).resolve())):
            raise InputError(f"`mpp` has a value for {str(key)!r}, which is not one of the images")
        by_name[name] = parse_mpp(value)
    return [replace(item, mpp=by_name.get(item.name)) for item in inputs]


def _list_masks(name: str, masks: Any, image_count: int) -> list[Any]:
    if masks is None:
        return [None] * image_count
    arrays = [masks] if isinstance(masks, np.ndarray) and masks.ndim == 2 else list(masks)
    if len(arrays) != image_count:
        raise InputError(f"`{name}` has {len(arrays)} masks, but there are {image_count} images")
    return [np.asarray(array) for array in arrays]


def assign_masks(inputs: Sequence[Input], nucleus_masks: Any, cell_masks: Any) -> list[Input]:
    if nucleus_masks is None:
        raise InputError("`cell_masks` needs `nucleus_masks`")
    nuclei = _list_masks("nucleus_masks", nucleus_masks, len(inputs))
    cells = _list_masks("cell_masks", cell_masks, len(inputs))
    masks = map(MaskArrays, nuclei, cells, strict=True)
    return [replace(item, masks=pair) for item, pair in zip(inputs, masks, strict=True)]
