"""Conversion to sRGB with embedded ICC profiles."""

import io
from functools import lru_cache

import numpy as np
import PIL.Image
from PIL import ImageCms

from cytograde.core.types import Array

_MODES_BY_COLOR_SPACE = {"RGB": "RGB", "CMYK": "CMYK", "GRAY": "L"}
_STRIP_HEIGHT = 1024  # limits the size of temporary copies


def _apply_transform(transform: ImageCms.ImageCmsTransform, pixels: Array) -> Array:
    image = PIL.Image.frombytes(transform.input_mode, pixels.shape[1::-1], pixels.tobytes())
    return np.asarray(transform.apply(image))


def _is_identity(transform: ImageCms.ImageCmsTransform) -> bool:
    lattice = (17 * np.indices((16, 16, 16))).astype(np.uint8).T.reshape(64, 64, 3)
    return bool(np.abs(_apply_transform(transform, lattice).astype(int) - lattice).max() <= 1)


@lru_cache(maxsize=8)
def _create_transforms(profile: bytes) -> dict[str, ImageCms.ImageCmsTransform] | None:
    """Return the transform by Pillow mode, or None if the profile is damaged.

    The result is empty if the profile is equivalent to sRGB.
    """
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if not (mode := _MODES_BY_COLOR_SPACE.get(source.profile.xcolor_space.strip())):
            return {}
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ImageCms.PyCMSError:
        return None
    return {} if mode == "RGB" and _is_identity(transform) else {mode: transform}


def describe_profile_error(profile: bytes | None) -> str:
    """Return a note for the user if `profile` is damaged, and otherwise ""."""
    is_damaged = profile and _create_transforms(profile) is None
    return "the colour profile is damaged, so sRGB was assumed" if is_damaged else ""


def convert_to_srgb(pixels: Array, profile: bytes | None) -> Array:
    """Convert 8-bit gray, RGB or CMYK. A damaged profile, or one for another mode, is ignored."""
    mode = "L" if pixels.ndim == 2 else {3: "RGB", 4: "CMYK"}[pixels.shape[2]]
    if transform := profile and (_create_transforms(profile) or {}).get(mode):
        converted = np.empty((*pixels.shape[:2], 3), np.uint8)
        for top in range(0, len(pixels), _STRIP_HEIGHT):
            rows = slice(top, top + _STRIP_HEIGHT)
            converted[rows] = _apply_transform(transform, pixels[rows])
        return converted
    if mode == "CMYK":
        return np.asarray(PIL.Image.frombytes(mode, pixels.shape[1::-1], pixels).convert("RGB"))
    return pixels
