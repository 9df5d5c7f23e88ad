"""Whole-slide files, read by TileReader where it applies, and otherwise by OpenSlide."""

import math
import re
import threading
import weakref
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from openslide import OpenSlide, OpenSlideError
from tifffile import COMPRESSION, TiffFile

from cytograde.core.errors import InputError
from cytograde.imaging.color import convert_to_srgb, describe_profile_error
from cytograde.io import dicom, tiff, tile_reader
from cytograde.io.header import ImageHeader, join_notes
from cytograde.io.images import CONVERSION_ADVICE, open_image_file
from cytograde.io.regions import MaskedPixels
from cytograde.io.tiff_pyramids import Pyramid, create_pyramid, has_scanner_layout
from cytograde.io.tile_reader import DamagedTileError, TileReader

SUFFIXES = frozenset({".avs", ".bif", ".btf", ".czi", ".dcm", ".mrxs", ".ndpi", ".qptiff", ".scn"})
SUFFIXES |= {".svs", ".svslide", ".tf2", ".tf8", ".vms", ".vmu"}
_GENERIC_VENDOR = "generic-tiff"
# A smaller tiled TIFF with more than 8 bits is decoded whole, like the other images of its camera.
_MIN_DEEP_SLIDE_PIXELS = 32_000_000
_OPENSLIDE_PLANES = {
    "argos": "the middle one",
    "hamamatsu": "the one at offset 0",
    "leica": "the one numbered 0",
    "mirax": "the default one",
}
_thread_state = threading.local()  # An error invalidates a handle, so threads do not share any.


def is_slide_file(file: Path) -> bool:
    """Return whether OpenSlide recognizes the content of `file`."""
    return OpenSlide.detect_format(file) is not None


def _count_mirax_planes(properties: Mapping[str, str]) -> int:
    for key, value in properties.items():
        if value == "Microscope focus level" and re.fullmatch(r"mirax.*HIER_\d+_NAME", key):
            return int(properties.get(key.replace("_NAME", "_COUNT"), 1))
    return 1


def _read_openslide_header(file: Path, vendor: str, plane_count: int = 1) -> ImageHeader:
    with OpenSlide(file) as slide:
        properties = slide.properties
        x, y = (float(properties.get(f"openslide.mpp-{axis}", "nan")) for axis in "xy")
        defaults = zip(("x", "y", "width", "height"), (0, 0, *slide.dimensions), strict=True)
        left, top, width, height = (
            int(properties.get(f"openslide.bounds-{name}", default)) for name, default in defaults
        )
        plane_count = _count_mirax_planes(properties) if vendor == "mirax" else plane_count
        plane_note = (
            f"it has {plane_count} focal planes, of which OpenSlide reads only "
            f"{_OPENSLIDE_PLANES.get(vendor, 'the first')}"
        )
        profile = slide.read_region((0, 0), 0, (0, 0)).info.get("icc_profile")
        return ImageHeader(
            (width, height),
            (x, y) if 0 < x < math.inf and 0 < y < math.inf else None,
            "slide",
            join_notes(plane_note if plane_count > 1 else "", describe_profile_error(profile)),
            (left, top),
            tuple(slide.level_downsamples),
            camera=vendor,
        )


def _use_tile_reader(header: ImageHeader, pyramid: Pyramid, *notes: str) -> ImageHeader:
    plane_note = f"read the sharpest of {pyramid.plane_count} focal planes for each tile"
    note = join_notes(
        *notes,
        plane_note if pyramid.plane_count > 1 else "",
        describe_profile_error(pyramid.keyframe.iccprofile),
    )
    full_scale = None
    if pyramid.keyframe.dtype != np.uint8:
        full_scale = tile_reader.estimate_full_scale(pyramid, header.full_scale)
    return replace(
        header,
        note=note,
        downsamples=pyramid.downsamples,
        uses_tile_reader=True,
        full_scale=full_scale,
    )


def _has_missing_tiles(pyramid: Pyramid) -> bool:
    return not all(all(grid.page.databytecounts) for grid in pyramid.list_grids())


def _read_scanner_header(file: Path, opened: TiffFile, vendor: str) -> ImageHeader:
    pyramid = create_pyramid(opened)
    page = pyramid.keyframe
    # For one plane, OpenSlide is kept where it does more than decode JPEG tiles: it fills missing
    # tiles from finer levels, adds levels to NDPI files, and converts Aperio's JPEG 2000 colors.
    is_plain_jpeg = (
        page.compression == COMPRESSION.JPEG
        and not (opened.is_ndpi or opened.is_scn)
        and not _has_missing_tiles(pyramid)
    )
    uses_tile_reader = (
        (is_plain_jpeg or pyramid.plane_count > 1)
        and tile_reader.is_readable(pyramid)
        and not tiff.is_truncated(grid.page for grid in pyramid.list_grids())
    )
    pixel_size, source = tiff.read_pixel_size(page)
    if uses_tile_reader and (opened.is_svs or opened.is_motic):  # They have no bounds.
        header = ImageHeader((page.imagewidth, page.imagelength), pixel_size, source, camera=vendor)
    else:
        header = _read_openslide_header(file, vendor, pyramid.plane_count)
    if vendor == _GENERIC_VENDOR:  # OpenSlide would take 72 dpi for a pixel size.
        header = replace(header, pixel_size=pixel_size, pixel_size_source=source)
    return _use_tile_reader(header, pyramid) if uses_tile_reader else header


def _read_generic_header(file: Path, opened: TiffFile, scene_index: int) -> ImageHeader | None:
    scene = tiff.list_scenes(opened)[scene_index]
    header, page = scene.parse_header(), scene.keyframe
    is_slide = page.dtype == np.uint8 or math.prod(header.size) > _MIN_DEEP_SLIDE_PIXELS
    if not (is_slide and page.is_tiled and scene.orientation == 1 and tiff.is_gray_or_rgb(page)):
        return None
    scene.check_complete()
    pyramid = create_pyramid(opened, scene_index)
    if not tile_reader.is_readable(pyramid):
        return None
    if _has_missing_tiles(pyramid) and not opened.is_ome:
        # QuPath opens such a file with OpenSlide, and so measures from the corner of its bounds.
        with suppress(OpenSlideError):
            bounds = _read_openslide_header(file, _GENERIC_VENDOR)
            header = replace(header, size=bounds.size, origin=bounds.origin)
    return _use_tile_reader(header, pyramid, header.note)


def _read_any_header(file: Path, opened: TiffFile | None, scene_index: int) -> ImageHeader | None:
    vendor = OpenSlide.detect_format(file)
    if opened is None or vendor == "dicom":
        return _read_openslide_header(file, vendor) if vendor else None
    if not len(opened.pages):
        raise InputError("it is truncated")
    if vendor and has_scanner_layout(opened):
        return _read_scanner_header(file, opened, vendor)
    if vendor in (None, _GENERIC_VENDOR) or opened.is_ome:
        return _read_generic_header(file, opened, scene_index)
    first = opened.pages.first
    plane_count = first.imagedepth * sum(page.shape == first.shape for page in opened.pages)
    return _read_openslide_header(file, str(vendor), plane_count)


def read_header(file: Path, scene_index: int = 0) -> ImageHeader | None:
    """Return None if `file` is not a slide, and is to be decoded whole."""
    if file.suffix.lower() == ".mrxs" and not is_slide_file(file):  # It is only a JPEG preview.
        raise InputError(f"{file.name} needs its directory, {file.stem}, next to it")
    with open_image_file(file) as stream:
        is_tiff = tiff.has_magic_number(stream) and not dicom.is_dicom(file)
        try:
            return _read_any_header(
                file, tiff.open_tiff(stream, file) if is_tiff else None, scene_index
            )
        except OpenSlideError as error:
            if dicom.is_dicom(file) and (plane_count := dicom.count_focal_planes(file)) > 1:
                raise InputError(
                    f"it is a DICOM slide with {plane_count} focal planes, which OpenSlide does "
                    f"not support: {CONVERSION_ADVICE}"
                ) from None
            raise InputError(
                f'OpenSlide reports "{error}". Unless the file is damaged, {CONVERSION_ADVICE}'
            ) from None


def list_slide_files(file: Path) -> list[Path]:
    """Return `file` and the other files that hold parts of its slide."""
    suffix = file.suffix.lower()
    if suffix == ".mrxs":
        members = sorted(file.with_suffix("").glob("[!.]*"))
        return [file, *(member for member in members if member.suffix.lower() in (".dat", ".ini"))]
    if suffix in (".vms", ".vmu"):
        names = re.findall(r"^\w*(?:File|Image)[^=\n]*=(.+)$", file.read_text("latin-1"), re.M)
        return [file, *filter(Path.is_file, (file.parent / name.strip() for name in names))]
    return dicom.list_series_files(file)


class _SlideHandle:
    """An open slide, which is closed when this object is released."""

    def __init__(self, file: Path, header: ImageHeader) -> None:
        self._reader: TileReader | OpenSlide
        with open_image_file(file):
            if header.uses_tile_reader:
                stream = file.open("rb")
                weakref.finalize(self, stream.close)
                pyramid = create_pyramid(tiff.open_tiff(stream, file), header.scene)
                self._reader = TileReader(pyramid, header.full_scale)
            else:
                self._reader = OpenSlide(file)
                weakref.finalize(self, self._reader.close)

    def read_region(
        self, corner: tuple[int, int], level: int, size: tuple[int, int]
    ) -> MaskedPixels:
        if isinstance(self._reader, TileReader):
            return self._reader.read_region(corner, level, size)
        region = self._reader.read_region(corner, level, size)
        rgba = np.asarray(region)
        valid_mask = cv2.extractChannel(rgba, 3) > 127
        rgb = convert_to_srgb(
            cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), region.info.get("icc_profile")
        )
        if valid_mask.all():
            return rgb, None
        return cv2.max(rgb, cv2.merge([~valid_mask * np.uint8(255)] * 3)), valid_mask


def close_cached_slide() -> None:
    """Close the calling thread's slide."""
    vars(_thread_state).clear()


def read_region(
    file: Path,
    signature: str,
    corner: tuple[int, int],
    level: int,
    size: tuple[int, int],
    header: ImageHeader,
) -> MaskedPixels | None:
    """Return a region, with unscanned pixels white, or None if the file is damaged there.

    The slide stays open until `signature`, which identifies the file's content, changes.
    """
    key = file, signature, header.scene, header.full_scale
    if getattr(_thread_state, "key", None) != key:
        close_cached_slide()
        _thread_state.handle = _SlideHandle(file, header)
        _thread_state.key = key
    try:
        return _thread_state.handle.read_region(corner, level, size)
    except OpenSlideError:
        close_cached_slide()
    except DamagedTileError:
        pass
    return None
