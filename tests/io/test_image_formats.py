"""Variants of an image file give the same pixels, or an error that names the cause."""

import io
import os
import struct
import subprocess
import sys
import zlib
from functools import partial

import cv2
import imagecodecs
import numpy as np
import pandas as pd
import PIL.Image
import pillow_heif
import pyarrow.parquet
import pytest
import tifffile
from PIL import ImageOps, PngImagePlugin

import cytograde
from cytograde import InputError
from cytograde.io.images import infer_shared_full_scales, read_header, read_image
from cytograde.io.scan import open_scan
from tests.support import slide_formats
from tests.support.image_files import get_resolution_tag
from tests.support.results import assert_same_cells


def create_tiff_writer(transform=lambda pixels: pixels, **options):
    return lambda file, pixels: tifffile.imwrite(file, transform(pixels), **options)


def create_pillow_writer(format_name, mode="RGB", **options):
    return lambda file, pixels: (
        PIL.Image.fromarray(pixels).convert(mode).save(file, format_name, **options)
    )


def move_channels_first(pixels):
    return np.moveaxis(pixels, 2, 0)


def create_scaler(full_scale):
    return lambda pixels: (pixels * (full_scale / 255)).round().astype(np.uint16)


def write_with_thumbnail(file, pixels):
    with tifffile.TiffWriter(file) as writer:
        writer.write(pixels, metadata=None)
        writer.write(pixels[::9, ::9], metadata=None, subfiletype=1)


def write_ome_channels(order, **channel_metadata):
    return create_tiff_writer(
        lambda pixels: move_channels_first(pixels)[order],
        ome=True,
        photometric="minisblack",
        metadata={"axes": "CYX", "Channel": channel_metadata},
    )


LOSSLESS = {
    "16-bit": create_tiff_writer(create_scaler(65535)),
    "12 in 16": create_tiff_writer(create_scaler(4095)),
    "12 in 16, tiled": create_tiff_writer(create_scaler(4095), tile=(64, 64)),
    "big-endian": create_tiff_writer(create_scaler(65535), byteorder=">"),
    "float": create_tiff_writer(lambda p: p / np.float32(255), photometric="rgb"),
    "double": create_tiff_writer(lambda p: p / 255, photometric="rgb"),
    "planar": create_tiff_writer(move_channels_first, photometric="rgb", planarconfig="separate"),
    "planar, 16-bit": create_tiff_writer(
        lambda p: move_channels_first(create_scaler(65535)(p)),
        photometric="rgb",
        planarconfig="separate",
    ),
    "planar, tiled": create_tiff_writer(
        move_channels_first, photometric="rgb", planarconfig="separate", tile=(64, 64)
    ),
    "LZW": create_tiff_writer(compression="lzw", predictor=True),
    "WebP tiles": create_tiff_writer(
        compression="webp", compressionargs={"lossless": True}, tile=(64, 64)
    ),
    "BigTIFF": create_tiff_writer(bigtiff=True),
    "ImageJ channels": create_tiff_writer(
        move_channels_first, imagej=True, metadata={"axes": "CYX"}
    ),
    "OME channels": create_tiff_writer(
        move_channels_first, ome=True, photometric="minisblack", metadata={"axes": "CYX"}
    ),
    "OME channels, tiled": create_tiff_writer(
        move_channels_first,
        ome=True,
        photometric="minisblack",
        tile=(64, 64),
        metadata={"axes": "CYX"},
    ),
    "thumbnail": write_with_thumbnail,
    "RGBA": create_pillow_writer("TIFF", "RGBA"),
    "CMYK": create_pillow_writer("TIFF", "CMYK"),
    "16-bit RGBA PNG": lambda f, p: f.write_bytes(
        imagecodecs.png_encode(
            np.dstack([create_scaler(4095)(p), np.full(p.shape[:2], 65535, np.uint16)])
        )
    ),
    "unspecified fourth sample": create_tiff_writer(
        lambda p: np.dstack([p, 0 * p[..., 0]]), photometric="rgb", extrasamples=["unspecified"]
    ),
    "unspecified fourth sample, tiled": create_tiff_writer(
        lambda p: np.dstack([p, 0 * p[..., 0]]), photometric="rgb", extrasamples=[0], tile=(64, 64)
    ),
    "channels named by color": write_ome_channels([2, 0, 1], Name=["Blue", "Red", "Green"]),
    "channels with display colors": write_ome_channels(
        [2, 1, 0], Color=[65535, 16711935, -16776961]
    ),
    "four named channels": write_ome_channels([0, 0, 1, 2], Name=["Alpha", "R", "G", "B"]),
    "BMP": create_pillow_writer("BMP"),
    "WebP": create_pillow_writer("WEBP", lossless=True),
    "sRGB": create_pillow_writer("PNG", icc_profile=imagecodecs.cms_profile("srgb")),
}
LOSSY = {
    "JPEG TIFF": create_tiff_writer(compression="jpeg"),
    "CMYK JPEG": create_pillow_writer("JPEG", "CMYK", quality=95),
    "WebP": create_pillow_writer("WEBP", quality=95),
    "palette": lambda file, pixels: PIL.Image.fromarray(pixels).quantize().save(file, "PNG"),
    "palette TIFF": lambda file, pixels: PIL.Image.fromarray(pixels).quantize().save(file, "TIFF"),
}


@pytest.mark.parametrize("variant", LOSSLESS)
@pytest.mark.parametrize("name", ["a.TIF", "é 细胞.jpg"])
def test_lossless_variants_are_read_by_content(crop, tmp_path, variant, name):
    LOSSLESS[variant](tmp_path / name, crop[0].copy())
    assert np.array_equal(open_scan(tmp_path / name, 0.25).read_image()[0].pixels, crop[0])


@pytest.mark.parametrize("variant", LOSSY)
def test_lossy_variants_give_same_cells(field, field_result, tmp_path, variant):
    LOSSY[variant](tmp_path / "a.tif", field[0])
    assert_same_cells(cytograde.screen(tmp_path / "a.tif", 0.25).cells, field_result.cells)


@pytest.mark.parametrize("variant", ["PNG", "TIFF", "WEBP", "tiled", "16-bit"])
def test_color_profile_is_applied(crop, tmp_path, variant):
    profile, file = imagecodecs.cms_profile("adobergb"), tmp_path / "a.tif"
    stored = imagecodecs.cms_transform(
        crop[0].copy(),
        imagecodecs.cms_profile("srgb"),
        profile,
        colorspace="rgb",
        outcolorspace="rgb",
    )
    assert np.abs(stored.astype(int) - crop[0]).max() > 10
    writers = {
        "tiled": create_tiff_writer(tile=(64, 64), iccprofile=profile),
        "16-bit": create_tiff_writer(create_scaler(65535), iccprofile=profile),
    }
    writers.get(variant, create_pillow_writer(variant, icc_profile=profile, lossless=True))(
        file, stored
    )
    assert np.abs(open_scan(file, 0.25).read_image()[0].pixels.astype(int) - crop[0]).max() <= 3


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_damaged_color_profile_is_ignored_and_reported(save_image, crop, name):
    image = read_image(save_image(name, crop[0], icc_profile=b"nonsense" * 40))
    assert np.array_equal(image.pixels, crop[0]) and "profile is damaged" in image.note


@pytest.mark.parametrize("orientation", [1, 6])
@pytest.mark.parametrize("name", ["a.HEIC", "a.avif"])
def test_phone_formats(crop, tmp_path, name, orientation):
    exif, file = PIL.Image.Exif(), tmp_path / name
    exif[274] = orientation
    image = PIL.Image.fromarray(crop[0][:64, :80])
    image.info["exif"] = exif.tobytes()
    save_heic = partial(pillow_heif.encode, "RGB", image.size, image.tobytes())
    save = image.save if name.endswith("avif") else save_heic
    save(file, quality=95, exif=exif.tobytes())
    expected = np.asarray(ImageOps.exif_transpose(image))
    assert read_header(file).size == expected.shape[1::-1]
    assert np.abs(read_image(file).pixels.astype(int) - expected).mean() < 3


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.webp"])
def test_header_and_pixels_agree_on_xmp_orientation(save_image, crop, name):
    xmp = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    png_info = PngImagePlugin.PngInfo()
    png_info.add_itxt("XML:com.adobe.xmp", xmp.decode())
    file = save_image(name, crop[0][:50, :70], xmp=xmp, pnginfo=png_info)
    assert read_header(file).size == read_image(file).pixels.shape[1::-1] == (50, 70)


@pytest.mark.parametrize("tile", [None, (64, 64)])
def test_gray_with_alpha(crop, tmp_path, tile):
    gray, alpha = crop[0][..., 1], crop[2] * np.uint8(255)
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([gray, alpha]), extrasamples=[2], tile=tile)
    pixels = open_scan(tmp_path / "a.tif", 0.25).read_image()[0].pixels
    assert np.array_equal(pixels[..., 0], np.where(alpha, gray, 255))


@pytest.mark.parametrize("full_scale", [1, 255])
@pytest.mark.parametrize("outlier", [1.6, 900, -3, np.nan, np.inf])
def test_float_outlier_changes_only_its_own_pixel(crop, tmp_path, full_scale, outlier):
    pixels = crop[0] * np.float32(full_scale / 255)
    pixels[0, 0, 0] = outlier * full_scale
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb")
    assert np.array_equal(read_image(tmp_path / "a.tif").pixels[1:], crop[0][1:])


def create_dark_copy(pixels, full_scale):
    """Return a dark 8-bit image, and a copy with more bits and with noise in its low bits."""
    dark = pixels // 5
    noise = np.random.default_rng(0).integers(2, size=dark.shape, dtype=np.uint16)
    return dark, create_scaler(full_scale)(dark) + noise


@pytest.mark.parametrize(
    ("full_scale", "options"),
    [
        (4095, {"ome": True, "metadata": {"SignificantBits": 12}}),
        (65535, {"ome": True, "metadata": {"SignificantBits": 16}}),
        (16383, {"extratags": [(281, "H", 1, 16383)]}),
        (4095, {"bitspersample": 12}),
    ],
)
def test_stated_bit_depth_is_used(crop, tmp_path, full_scale, options):
    expected, stored = create_dark_copy(crop[0], full_scale)
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    image = read_image(tmp_path / "a.tif")
    assert np.array_equal(image.pixels, expected) and not image.note


@pytest.mark.parametrize(("full_scale", "stated_bits"), [(4095, 16), (65535, 12)])
def test_impossible_stated_bit_depth_is_ignored(crop, tmp_path, full_scale, stated_bits):
    stored = create_scaler(full_scale)(crop[0])
    tifffile.imwrite(
        tmp_path / "a.tif", stored, ome=True, metadata={"SignificantBits": stated_bits}
    )
    assert np.array_equal(read_image(tmp_path / "a.tif").pixels, crop[0])


def test_dark_image_expanded_from_8_bits_is_recognized(crop, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", crop[0] // 5 * np.uint16(257))
    assert np.array_equal(read_image(tmp_path / "a.tif").pixels, crop[0] // 5)


@pytest.mark.parametrize("suffix", [".tif", ".png"])
def test_similar_files_share_one_full_scale(crop, tmp_path, suffix):
    dark, stored = create_dark_copy(crop[0], 65535)
    arrays = {
        "dark": stored,
        "12": create_scaler(4095)(crop[0]),
        "16": create_scaler(65535)(crop[0]),
    }
    files = [tmp_path / f"{name}{suffix}" for name in arrays]
    for file, pixels in zip(files, arrays.values(), strict=True):
        imagecodecs.imwrite(file, pixels)
    assert "read as 14-bit" in read_image(files[0]).note
    full_scales = infer_shared_full_scales(files)
    for file, expected in zip(files, (dark, crop[0], crop[0]), strict=True):
        scan = open_scan(file, full_scale=full_scales[file])
        assert np.array_equal(scan.read_image()[0].pixels, expected)


@pytest.mark.parametrize("has_companion", [True, False])
def test_ome_metadata_in_a_companion_file(crop, tmp_path, has_companion):
    file = slide_formats.write_ome(tmp_path / "a.ome.tif", {"a": crop[0]})
    if has_companion:
        (tmp_path / "a.companion.ome").write_text(tifffile.tiffcomment(file), "utf-8")
    tifffile.tiffcomment(file, '<OME><BinaryOnly MetadataFile="a.companion.ome"/></OME>')
    scan = open_scan(file)
    assert np.array_equal(scan.read_image()[0].pixels, crop[0])
    assert (scan.mpp, "not found" in scan.header.note) == (
        (0.25, False) if has_companion else (None, True)
    )


@pytest.mark.parametrize("orientation", range(1, 9))
def test_qupath_coordinates_ignore_orientation(save_image, orientation):
    stored, exif = np.zeros((5, 9), np.uint8), PIL.Image.Exif()
    stored[1, 2], exif[274] = 255, orientation
    file = save_image("a.png", stored, exif=exif)
    header, displayed = (
        read_header(file),
        np.argwhere(read_image(file).pixels[..., 0])[:, ::-1] + 0.5,
    )
    assert header.to_qupath_coordinates(displayed).tolist() == [[2.5, 1.5]]
    assert np.array_equal(header.from_qupath_coordinates(np.array([[2.5, 1.5]])), displayed)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.webp"])
def test_orientation_matches_pillow(save_image, crop, name, orientation):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    file = save_image(name, crop[0][:50], exif=exif)
    expected = ImageOps.exif_transpose(PIL.Image.open(io.BytesIO(file.read_bytes())))
    assert (
        np.array_equal(read_image(file).pixels, expected)
        and read_header(file).size == expected.size
    )


@pytest.mark.parametrize(
    ("options", "source"),
    [
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25}}
            | get_resolution_tag("inch", 72),
            "OME",
        ),
        (
            {
                "ome": True,
                "metadata": {
                    f"PhysicalSize{a}{k}": v for a in "XY" for k, v in (("", 250), ("Unit", "nm"))
                },
            },
            "OME",
        ),
        ({"ome": True} | get_resolution_tag("centimeter", 40_000), "TIFF"),
        *(
            ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": unit}}, "ImageJ")
            for unit in ("um", "micron", "\\u00B5m")
        ),
        ({"imagej": True, "resolution": (4000, 4000), "metadata": {"unit": "mm"}}, "ImageJ"),
        (get_resolution_tag("centimeter", 40_000), "TIFF"),
        (get_resolution_tag("inch", 101_600), "TIFF"),
        *((get_resolution_tag("inch", dpi), None) for dpi in (72, 96, 300, 1200)),
        (get_resolution_tag("none", 4), None),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None),
    ],
)
def test_pixel_size_is_read_from_file_unless_given(run_cli, crop, tmp_path, options, source):
    tifffile.imwrite(file := tmp_path / "a.tif", crop[0], **options)
    run_cli("screen", file, "-o", tmp_path / "out")
    (row,) = pd.read_csv(tmp_path / "out/images.csv").itertuples()
    if source:
        assert (row.status, row.mpp, row.mpp_source) == ("ok", 0.25, source)
    else:
        assert row.status == "failed" and "0.25 at 40×" in row.message and np.isnan(row.mpp)
    assert cytograde.screen(file, 0.3).images[["mpp", "mpp_source"]].values.tolist() == [
        [0.3, "given"]
    ]


def test_z_stack_gives_sharpest_plane_and_other_stacks_are_rejected(crop, tmp_path):
    stack = np.array(
        [cv2.GaussianBlur(crop[0], (0, 0), 3), crop[0], cv2.GaussianBlur(crop[0], (0, 0), 1)]
    )
    tifffile.imwrite(file := tmp_path / "a.tif", stack, imagej=True, metadata={"axes": "ZYXS"})
    assert "plane 2 of 3" in cytograde.screen(file, 0.25).images["message"].item()
    assert np.array_equal(read_image(file).pixels, crop[0])
    for options in (
        {"imagej": True, "metadata": {"axes": "TYXS"}},
        {"metadata": None},
        {"tile": (64, 64)},
    ):
        tifffile.imwrite(file, stack, photometric="rgb", **options)
        with pytest.raises(InputError, match=r"a\.tif.*several pages"):
            cytograde.screen(file, 0.25)


def test_directory_with_system_files_and_links(run_cli, save_image, crop, tmp_path):
    directory = tmp_path / "mes données 细胞"
    for name in ("p 1/a.PNG", "p 2/a.PNG"):
        save_image(f"{directory.name}/{name}", crop[0])
    for name in ("Thumbs.db", ".DS_Store", "p 1/._a.PNG", "notes.txt", "a.ND2"):
        (directory / name).write_bytes(b"\0\5\26\7")
    if os.name == "posix":
        (directory / "p 1/loop").symlink_to(directory)
        (directory / "broken.png").symlink_to(directory / "nowhere")
    for _ in range(2):
        assert (
            run_cli(
                "screen", directory, "-o", directory / "out", "--mpp", 0.25, "--labels"
            ).exit_code
            == 1
        )
    images = pd.read_csv(directory / "out/images.csv", index_col="image").drop(
        "broken.png", errors="ignore"
    )
    assert images["status"].to_dict() == {
        "a.ND2": "failed",
        "p 1/a.PNG": "ok",
        "p 2/a.PNG": "ok",
    }
    assert "export it as OME-TIFF" in images["message"]["a.ND2"]


def write_huge_png(file):
    def encode_chunk(format_name, content):
        return (
            struct.pack(">I", len(content))
            + format_name
            + content
            + struct.pack(">I", zlib.crc32(format_name + content))
        )

    header = encode_chunk(b"IHDR", struct.pack(">IIBBBBB", 21_000, 21_000, 8, 2, 0, 0, 0))
    file.write_bytes(
        b"\x89PNG\r\n\x1a\n"
        + header
        + encode_chunk(b"IDAT", zlib.compress(bytes(999)))
        + encode_chunk(b"IEND", b"")
    )


def write_huge_tiff(file):
    strips = iter([zlib.compress(bytes(100 * 60_000))] * 600)
    tifffile.imwrite(
        file, strips, shape=(60_000, 60_000), dtype=np.uint8, compression="zlib", rowsperstrip=100
    )


def write_huge_parquet(file):
    chunk = pyarrow.table(
        {name: pyarrow.nulls(10_000_000, pyarrow.int8()) for name in ("label", "a", "b")}
    )
    pyarrow.parquet.write_table(pyarrow.concat_tables([chunk] * 7), file)


def write_sparse_file(file):
    with file.open("wb") as stream:
        stream.truncate(2 << 30)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory limit, and sparse files")
@pytest.mark.parametrize(
    ("name", "write_file", "arguments"),
    [
        ("a.png", write_huge_png, "screen {} --mpp 0.25 -o out"),
        ("a.tif", write_huge_tiff, "screen {} --mpp 0.25 -o out"),
        ("a.csv", write_sparse_file, "study {} -o out"),
        ("a.parquet", write_huge_parquet, "measure {} -o t.csv"),
        ("a.model", write_sparse_file, "screen a.png --mpp 0.25 --model {} -o out"),
    ],
)
def test_oversized_input_is_rejected_within_resource_limits(
    save_image, crop, tmp_path, name, write_file, arguments
):
    import resource

    def set_limits():
        resource.setrlimit(resource.RLIMIT_DATA, (1_500_000_000,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    save_image("a.png", crop[0])
    write_file(tmp_path / name)
    command = [sys.executable, "-m", "cytograde", *arguments.format(name).split()]
    threads = {"OPENBLAS_NUM_THREADS": "1"}  # Each thread reserves memory.
    process = subprocess.run(
        command,
        cwd=tmp_path,
        env=os.environ | threads,
        preexec_fn=set_limits,
        capture_output=True,
        text=True,
    )
    assert process.returncode in (1, 2) and name in process.stderr and "has over" in process.stderr
