"""The scenes, axes and calibration of plain, ImageJ and OME TIFF files."""

import logging
import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import IO

import numpy as np
from tifffile import (
    COMPRESSION,
    EXTRASAMPLE,
    PHOTOMETRIC,
    TiffFile,
    TiffFrame,
    TiffPage,
    TiffPageSeries,
)

from cytograde.core.errors import InputError
from cytograde.core.types import Array, XYPair
from cytograde.imaging.focus import compute_sharpness
from cytograde.io import ome
from cytograde.io.header import FilePath, ImageHeader, format_camera, parse_pixel_size
from cytograde.io.orientation import ORIENTATION_TAG, orient_pair, orient_pixels

# tifffile logs the errors that it raises, and those are reported per file.
logging.getLogger("tifffile").addHandler(logging.NullHandler())

Page = TiffPage | TiffFrame
_MAGIC_NUMBERS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}
_ASSOCIATED_IMAGE_NAME = re.compile(
    r"(.* - |.*#)?(slide )?(label|macro|thumbnail|overview|preview|map)( image)?", re.IGNORECASE
)
_MIN_THUMBNAIL_DOWNSAMPLE = 4
_AMBIGUOUS_PAGES_MESSAGE = (
    "it has several pages that are not colour channels, focal planes or pyramid levels: save the "
    "page to use as a separate file"
)


def has_magic_number(stream: IO[bytes]) -> bool:
    magic_number = stream.read(4)
    stream.seek(0)
    return magic_number in _MAGIC_NUMBERS


def _read_companion_xml(file: Path) -> str | None:
    if not file.is_file():
        return None
    with file.open("rb") as stream:
        return TiffFile(stream).ome_metadata if has_magic_number(stream) else stream.read().decode()


def open_tiff(stream: IO[bytes], file: FilePath) -> TiffFile:
    """Open `stream`, with the metadata of an OME companion file if that is next to `file`."""
    tiff = TiffFile(stream, name=str(file) if isinstance(file, Path) else file.name)
    companion_name = len(tiff.pages) and ome.get_companion_name(tiff.ome_metadata or "")
    if companion_name and isinstance(file, Path):
        companion = file.parent / PureWindowsPath(companion_name).name
        if xml := _read_companion_xml(companion):
            stream.seek(0)
            return TiffFile(stream, name=str(file), omexml=xml)
    return tiff


def is_truncated(pages: Iterable[Page]) -> bool:
    """Return whether data is missing, which decoders would silently fill in."""
    return any(
        len(page.dataoffsets) != math.prod(page.chunked)
        or np.add(page.dataoffsets, page.databytecounts).max() > page.parent.filehandle.size
        for page in pages
    )


def is_gray_or_rgb(page: TiffPage) -> bool:
    """Return whether the decoded samples are gray or RGB, unlike palette indices or CMYK."""
    is_jpeg = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return is_jpeg or page.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)


def read_pixel_size(page: TiffPage) -> tuple[XYPair | None, str]:
    """Return the pixel size in the page's description or resolution tags, and its source."""
    # Aperio's key, which other scanners use too.
    if match := re.search(r"\|\s*MPP\s*=\s*(\d*[.,]?\d+)", page.description):
        return parse_pixel_size([float(match[1].replace(",", "."))] * 2, ["um"] * 2), "slide"
    sizes = [1 / density if density else math.nan for density in page.resolution]
    imagej = page.parent.imagej_metadata or {}
    if unit := imagej.get("unit"):
        return parse_pixel_size(sizes, [unit, imagej.get("yunit", unit)]), "ImageJ"
    return parse_pixel_size(sizes, [_RESOLUTION_UNITS.get(page.resolutionunit, "")] * 2), "TIFF"


def select_color_samples(
    samples: Array, page: TiffPage, rgb_channels: tuple[int, ...] | None = None
) -> Array:
    """Reduce height × width × samples to gray (one sample), RGB or RGBA."""
    sample_count = samples.shape[2]
    if rgb_channels and max(rgb_channels) < sample_count:
        return samples[..., list(rgb_channels)]
    first_extra = sample_count - len(page.extrasamples)
    alpha_indices = [
        index
        for index, kind in enumerate(page.extrasamples, first_extra)
        if kind != EXTRASAMPLE.UNSPECIFIED
    ]
    color_count = 3 if min(alpha_indices, default=sample_count) >= 3 else 1
    if not alpha_indices:
        return samples[..., :color_count]
    return samples[..., ([0, 1, 2] if color_count == 3 else [0, 0, 0]) + alpha_indices[:1]]


@dataclass(frozen=True)
class TiffScene:
    """One image of a file, with all its channels, focal planes and levels."""

    index: int
    series: TiffPageSeries
    metadata: ome.OmeImage

    @property
    def keyframe(self) -> TiffPage:
        return self.series.keyframe

    @property
    def orientation(self) -> int:
        return int(self.keyframe.tags.valueof(ORIENTATION_TAG, 1))

    @cached_property
    def axes(self) -> dict[str, int]:
        """The sizes by tifffile's axis letters. Raises InputError for axes of unknown meaning."""
        axes = dict(zip(self.series.axes, self.series.shape, strict=True))
        has_color_channels = "S" not in axes and (axes.get("C") == 3 or self.metadata.rgb_channels)
        known_axes = "XYZC" if has_color_channels else "XYZS"
        if any(size > 1 for axis, size in axes.items() if axis not in known_axes):
            raise InputError(_AMBIGUOUS_PAGES_MESSAGE)
        return axes

    def check_complete(self) -> None:
        pages = [page for page in self.series if page is not None]
        if len(pages) < len(self.series):
            raise InputError("some of its channels or focal planes are missing")
        if is_truncated(pages) or not all(any(page.dataoffsets) for page in pages):
            raise InputError("it is truncated")

    def _get_stated_full_scale(self) -> int | None:
        tags, bit_count = self.keyframe.tags, self.keyframe.bitspersample
        micromanager = tags.valueof("MicroManagerMetadata") or {}
        stated_bits = self.metadata.significant_bits or micromanager.get("BitDepth")
        if maximum := np.max(tags.valueof("MaxSampleValue", 0)):
            stated_bits = stated_bits or int(maximum).bit_length()
        stated_bits = stated_bits or (bit_count if bit_count < 16 else None)
        return 2 ** int(stated_bits) - 1 if stated_bits else None

    def parse_header(self) -> ImageHeader:
        page, orientation = self.keyframe, self.orientation
        pixel_size, source = (
            (self.metadata.pixel_size, "OME") if self.metadata.pixel_size else read_pixel_size(page)
        )
        companion_name = ome.get_companion_name(page.parent.ome_metadata or "")
        is_deep = page.bitspersample > 8 and self.series.dtype.kind in "iu"
        full_scale = self._get_stated_full_scale() if is_deep else None
        return ImageHeader(
            orient_pair((self.axes["X"], self.axes["Y"]), orientation),
            pixel_size and orient_pair(pixel_size, orientation),
            source,
            f"its metadata file {companion_name} was not found" if companion_name else "",
            orientation=orientation,
            scene=self.index,
            full_scale=full_scale,
            has_unknown_depth=is_deep and not full_scale,
            camera=format_camera(page.tags.valueof("Make"), page.tags.valueof("Model")),
        )

    def read_samples(self) -> tuple[Array, str]:
        """Return the sharpest focal plane as height × width × samples, and a note that names it."""
        axes = self.axes
        order = sorted(axes, key=lambda axis: "ZYX".find(axis) % 4)
        stack = self.series.asarray(maxworkers=1).transpose([list(axes).index(a) for a in order])
        stack = stack.reshape(axes.get("Z", 1), axes["Y"], axes["X"], -1)
        index, note = 0, ""
        if len(stack) > 1:
            index = int(np.argmax([compute_sharpness(np.nan_to_num(plane)) for plane in stack]))
            note = f"read focal plane {index + 1} of {len(stack)}, the sharpest"
        samples = select_color_samples(stack[index], self.keyframe, self.metadata.rgb_channels)
        return orient_pixels(samples, self.orientation), note


def _is_scene(scene: TiffScene, widest: TiffScene) -> bool:
    """Return whether an image shows its own area, unlike a level or a thumbnail of `widest`."""
    downsample = widest.keyframe.imagewidth / scene.keyframe.imagewidth
    pixel_size, reference = scene.metadata.pixel_size, widest.metadata.pixel_size
    if downsample == 1:
        return True
    if pixel_size and reference:
        return downsample < 1.5 or not math.isclose(
            pixel_size[0] / reference[0], downsample, rel_tol=0.05
        )
    if pixel_size or reference:
        return bool(pixel_size) or (downsample < 1.5 and not scene.keyframe.is_reduced)
    return downsample < _MIN_THUMBNAIL_DOWNSAMPLE and not scene.keyframe.is_reduced


def list_scenes(tiff: TiffFile) -> list[TiffScene]:
    """Return the images to analyze. Only OME-TIFF can have more than one."""
    if not len(tiff.pages) or not tiff.series:
        raise InputError("it is truncated")
    is_ome = tiff.series[0].kind == "ome"
    images = ome.parse_images(tiff.ome_metadata or "") if is_ome else []
    if len(images) != len(tiff.series):  # tifffile omits images that have no pixels
        images_by_name = {image.name: image for image in images}
        images = [images_by_name.get(series.name, ome.OmeImage()) for series in tiff.series]
    scenes = [TiffScene(0, *pair) for pair in zip(tiff.series, images, strict=True)]
    scenes = [s for s in scenes if not _ASSOCIATED_IMAGE_NAME.fullmatch(s.series.name)] or scenes
    widest = max(scenes, key=lambda scene: scene.keyframe.imagewidth) if is_ome else scenes[0]
    scenes = [scene for scene in scenes if _is_scene(scene, widest)]
    if len(scenes) > 1 and not is_ome:
        raise InputError(_AMBIGUOUS_PAGES_MESSAGE)
    return [TiffScene(index, scene.series, scene.metadata) for index, scene in enumerate(scenes)]
