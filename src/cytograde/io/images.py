"""Readers of image and mask files that are decoded whole."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import IO

import imagecodecs
import numpy as np
import PIL.Image
from PIL import ExifTags

from cytograde.core.errors import InputError
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.imaging.color import convert_to_srgb, describe_profile_error
from cytograde.imaging.dtypes import convert_to_rgb, convert_to_uint8, infer_full_scale
from cytograde.io import tiff
from cytograde.io.header import FilePath, ImageHeader, format_camera, join_notes
from cytograde.io.orientation import ORIENTATION_TAG, orient_pair, orient_pixels

SUFFIXES = frozenset({".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg"})
SUFFIXES |= {".png", ".tif", ".tiff", ".webp"}
UNSUPPORTED_SUFFIXES = frozenset({".isyntax", ".kfb", ".lif", ".nd2", ".sdpc", ".vsi"})
CONVERSION_ADVICE = "export it as OME-TIFF, for example with QuPath or the scanner's software"
MAX_PIXELS = 400_000_000
_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "WEBP", "TIFF", "GIF", "AVIF")
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_PNG_DEPTH_OFFSET = 24
_MAX_FULL_SCALE = 65535
_STRIP_HEIGHT = 1024

if PIL.Image.MAX_IMAGE_PIXELS:  # Pillow's default limit would reject large stitched fields.
    PIL.Image.MAX_IMAGE_PIXELS = max(PIL.Image.MAX_IMAGE_PIXELS, 2 * MAX_PIXELS)


@contextmanager
def open_image_file(file: FilePath) -> Iterator[IO[bytes]]:
    """Open `file`, and convert any exception in the block to an InputError that names it."""
    try:
        with file.open("rb") as stream:
            yield stream
    except PIL.UnidentifiedImageError:
        if file.suffix.lower() in UNSUPPORTED_SUFFIXES:
            raise InputError(
                f"{file.name} has an unsupported format: {CONVERSION_ADVICE}"
            ) from None
        raise InputError(f"{file.name} is empty or not an image") from None
    except PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning:
        raise InputError(
            f"{file.name} has over {MAX_PIXELS:,} pixels: save it as a tiled TIFF without an "
            "orientation tag, which has no limit"
        ) from None
    except FileNotFoundError:
        raise InputError(f"{file} does not exist") from None
    except MemoryError:
        raise InputError(f"{file.name} does not fit in this computer's free memory") from None
    except Exception as error:  # Decoders raise many exception types for a damaged file.
        raise InputError(f"{file.name} cannot be read: {error}") from None


def _check_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise PIL.Image.DecompressionBombError


def _open_tiff_scene(stream: IO[bytes], file: FilePath, index: int) -> tiff.TiffScene | None:
    if not tiff.has_magic_number(stream):
        return None
    scene = tiff.list_scenes(tiff.open_tiff(stream, file))[index]
    scene.check_complete()
    _check_pixel_count(scene.axes["X"] * scene.axes["Y"] * scene.axes.get("Z", 1))
    return scene


def _identify_image(stream: IO[bytes]) -> PIL.Image.Image:
    stream.seek(0)
    prefix = stream.read(32)
    stream.seek(0)
    if prefix[4:8] == b"ftyp" and prefix[8:12] in _HEIF_BRANDS and b"avif" not in prefix:
        import pillow_heif  # slow to import

        return pillow_heif.HeifImageFile(stream)  # type: ignore[no-untyped-call]
    return PIL.Image.open(stream, formats=_PILLOW_FORMATS)


def has_image_content(file: FilePath) -> bool:
    """Return whether the file starts like a supported image, whatever its name."""
    try:
        with open_image_file(file) as stream:
            return tiff.has_magic_number(stream) or bool(_identify_image(stream))
    except InputError:
        return False


def _open_with_pillow(stream: IO[bytes]) -> PIL.Image.Image:
    image = _identify_image(stream)
    _check_pixel_count(image.width * image.height)
    # The other frames of a phone's MPO or HEIF file are previews or variants.
    if getattr(image, "n_frames", 1) > 1 and image.format not in ("MPO", "HEIF", "TIFF"):
        raise InputError("it has several pages: save the page to use as a separate file")
    return image


def _get_orientation(image: PIL.Image.Image) -> int:
    """Return the orientation from EXIF or XMP that remains to be applied to the decoded pixels."""
    # Pillow orients a TIFF while decoding, and would decode a PNG to search it for EXIF.
    has_metadata = image.format != "TIFF" and (image.info.get("exif") or image.info.get("xmp"))
    return int(image.getexif().get(ORIENTATION_TAG, 1)) if has_metadata else 1


def read_header(file: FilePath, scene_index: int = 0) -> ImageHeader:
    with open_image_file(file) as stream:
        if scene := _open_tiff_scene(stream, file, scene_index):
            return scene.parse_header()
        image = _open_with_pillow(stream)
        orientation = _get_orientation(image)
        stream.seek(_PNG_DEPTH_OFFSET)
        is_deep = image.format == "PNG" and stream.read(1) == bytes([16])
        size = orient_pair(image.size, orientation)
        exif = image.getexif() if image.info.get("exif") else PIL.Image.Exif()
        camera = format_camera(exif.get(ExifTags.Base.Make), exif.get(ExifTags.Base.Model))
        return ImageHeader(size, orientation=orientation, has_unknown_depth=is_deep, camera=camera)


def _convert_to_array(image: PIL.Image.Image, mode: str) -> Array:
    """Convert strip by strip, because converting the whole image would make three more copies."""
    width, height = image.size
    if height <= _STRIP_HEIGHT:
        return np.asarray(image if image.mode == mode else image.convert(mode))
    first_row = _convert_to_array(image.crop((0, 0, width, 1)), mode)
    pixels = np.empty((height, *first_row.shape[1:]), first_row.dtype)
    for top in range(0, height, _STRIP_HEIGHT):
        strip = image.crop((0, top, width, min(top + _STRIP_HEIGHT, height)))
        pixels[top : top + _STRIP_HEIGHT] = _convert_to_array(strip, mode)
    return pixels


def _decode_samples(
    stream: IO[bytes], file: FilePath, scene_index: int
) -> tuple[Array, bytes | None, str]:
    """Return oriented gray, RGB or RGBA samples, the ICC profile to apply to them, and a note."""
    scene = _open_tiff_scene(stream, file, scene_index)
    if scene and tiff.is_gray_or_rgb(scene.keyframe):
        samples, note = scene.read_samples()
        return samples, scene.keyframe.iccprofile, note
    image = _open_with_pillow(stream)
    if scene and scene.series[0]:
        image.seek(scene.series[0].index)
    profile, orientation, note = image.info.get("icc_profile"), _get_orientation(image), ""
    # Pillow keeps only the high byte of 16-bit color, and is slower on PNG.
    if image.format == "PNG" and image.mode in ("RGB", "RGBA"):
        stream.seek(0)
        samples = imagecodecs.png_decode(stream.read())
    elif image.mode == "CMYK":
        samples = convert_to_srgb(_convert_to_array(image, "CMYK"), profile)
        profile, note = None, describe_profile_error(profile)
    else:
        is_gray = image.mode == "L" or image.mode[0] in "IF"  # RGB would clip deep gray.
        mode = "RGBA" if image.has_transparency_data else image.mode if is_gray else "RGB"
        samples = _convert_to_array(image, mode)
    return orient_pixels(samples, orientation), profile, note


def _get_color_samples(samples: Array) -> Array:
    return samples[..., :3] if samples.ndim == 3 else samples


def read_image(
    file: FilePath, mpp: float | None = None, header: ImageHeader | None = None
) -> Image:
    """Decode `file` to 8-bit sRGB. `header` selects the scene and the full scale."""
    with open_image_file(file) as stream:
        samples, profile, note = _decode_samples(stream, file, header.scene if header else 0)
        full_scale, depth_note = None, ""
        if samples.dtype.kind in "iu" and samples.itemsize > 1:
            stated_full_scale = (header or read_header(file)).full_scale
            full_scale = infer_full_scale(_get_color_samples(samples), stated_full_scale)
            if full_scale not in (stated_full_scale, _MAX_FULL_SCALE):
                depth_note = f"read as {full_scale.bit_length()}-bit data, by its brightest pixel"
        pixels = convert_to_rgb(convert_to_srgb(convert_to_uint8(samples, full_scale), profile))
    return Image(pixels, mpp, note=join_notes(note, depth_note, describe_profile_error(profile)))


def infer_shared_full_scales[F: FilePath](files: Iterable[F]) -> dict[F, int]:
    """Return one full scale per format and camera, for 16-bit files of unstated depth.

    A dark image alone would be taken for a bright one with fewer bits.
    """
    files_by_format = defaultdict(list)
    for file in dict.fromkeys(files):
        if file.suffix.lower() in (".png", ".tif", ".tiff"):
            with suppress(InputError):  # reported when the file is read
                if (header := read_header(file)).has_unknown_depth:
                    files_by_format[file.suffix.lower(), header.camera].append(file)
    full_scales: dict[F, int] = {}
    for similar_files in files_by_format.values():
        if len(similar_files) < 2:
            continue
        full_scale = 0
        for file in similar_files:
            with suppress(InputError), open_image_file(file) as stream:
                samples = _get_color_samples(_decode_samples(stream, file, 0)[0])
                full_scale = max(full_scale, infer_full_scale(samples))
            if full_scale == _MAX_FULL_SCALE:
                break
        full_scales |= dict.fromkeys(similar_files, full_scale)
    return full_scales


def _encode_colors(colors: Array) -> Array:
    """Return a distinct integer for each color, and 0 for black and for transparent pixels."""
    codes = colors[..., :3].astype(np.int64) @ [1, 1 << 16, 1 << 32]
    return codes * (colors[..., 3] > 0) if colors.shape[2] == 4 else codes


def _convert_to_mask(image: PIL.Image.Image) -> Array:
    if image.format == "JPEG":  # Compression adds noise around the objects.
        gray = np.asarray(image.convert("L"))
        return gray > gray.max() / 2
    if image.mode in ("L", "F") or image.mode[0] == "I":
        return np.asarray(image)
    codes = _encode_colors(np.asarray(image.convert("RGBA")))
    if image.mode != "P":
        return codes
    # Palette indices are the labels. The background is black, or else index 0.
    indices, is_black = np.asarray(image), codes == 0
    is_index_0_background = not is_black.any() or is_black[indices == 0].any()
    return indices if is_index_0_background else (indices + 1.0) * ~is_black


def read_mask(file: FilePath) -> Array:
    """Return 0 for the background and a positive label for each object."""
    with open_image_file(file) as stream:
        scene = _open_tiff_scene(stream, file, 0)
        if scene and (scene.keyframe.bitspersample == 1 or tiff.is_gray_or_rgb(scene.keyframe)):
            samples, _ = scene.read_samples()
            return samples[..., 0] if samples.shape[2] == 1 else _encode_colors(samples)
        image = _open_with_pillow(stream)
        return orient_pixels(_convert_to_mask(image), _get_orientation(image))
