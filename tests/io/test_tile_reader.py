"""The tile reader, against OpenSlide's pixels and against the arrays that were written."""

import cv2
import imagecodecs
import numpy as np
import pytest
import tifffile
from openslide import OpenSlide

from cytograde import InputError
from cytograde.io import images, slides
from cytograde.io.scan import open_scan
from cytograde.io.scenes import get_container_file, list_scene_paths
from cytograde.io.tile_reader import FOCUS_TILE_SIZE
from tests.support import slide_formats

TILED = {"tile": (128, 128)}


@pytest.fixture(scope="module")
def pixels():
    """Smooth colors with fine gray texture, in a size that is no multiple of a tile."""
    rng = np.random.default_rng(0)
    colors = cv2.resize(rng.integers(60, 200, (9, 9, 3), np.uint8), (1000, 296))
    return colors + rng.integers(40, size=(296, 1000, 1), dtype=np.uint8)


def read_pixels(file, level=0):
    scan = open_scan(file)
    assert scan.header.uses_tile_reader
    size = np.floor_divide(scan.header.size, scan.header.downsamples[level]).astype(int)
    return slides.read_region(file, scan.file_signature, (0, 0), level, size, scan.header)[0]


def assert_matches_openslide(file):
    scan, slide, rng = open_scan(file), OpenSlide(file), np.random.default_rng(0)
    assert scan.header.uses_tile_reader and scan.header.downsamples == slide.level_downsamples
    for level, downsample in enumerate(slide.level_downsamples):
        for _ in range(5):
            corner = rng.integers(-20, slide.level_dimensions[level]) * int(downsample)
            arguments = tuple(corner.tolist()), level, tuple(rng.integers(1, 600, 2).tolist())
            rgb, valid_mask = slides.read_region(file, scan.file_signature, *arguments, scan.header)
            rgba = np.asarray(slide.read_region(*arguments))
            expected_mask = rgba[..., 3] > 0
            assert (expected_mask == (True if valid_mask is None else valid_mask)).all()
            assert np.array_equal(rgb, np.where(expected_mask[..., None], rgba[..., :3], 255))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"subsampling": (1, 1)},
        {"subsampling": (2, 1)},
        {"compressionargs": {"outcolorspace": "rgb"}},
    ],
)
def test_aperio_matches_openslide(pixels, tmp_path, options):
    levels = [pixels, pixels[::4, ::4]]
    assert_matches_openslide(slide_formats.write_aperio(tmp_path / "a.svs", levels, **options))


def test_generic_tiff_matches_openslide(pixels, tmp_path):
    levels = [pixels[::8, ::8]]  # tifffile does not recognize this downsample as a level.
    assert_matches_openslide(
        slide_formats.write_tiled_tiff(tmp_path / "a.tif", pixels, (1, 1), levels)
    )


def test_real_aperio_matches_openslide(data_directory):
    assert_matches_openslide(data_directory / "slides/cmu-1-small-region.svs")


@pytest.mark.parametrize("damage", ["header", "middle", "end"])
def test_corrupt_jpeg_tile_is_reported(pixels, tmp_path, damage):
    file = slide_formats.write_aperio(tmp_path / "a.svs", [pixels])
    with tifffile.TiffFile(file) as tiff:
        offset, length = tiff.pages[0].dataoffsets[0], tiff.pages[0].databytecounts[0]
    start = offset + {"header": 0, "middle": length // 3, "end": length - length // 4}[damage]
    content = bytearray(file.read_bytes())
    content[start : start + length // 4] = bytes(length // 4)
    file.write_bytes(content)
    assert open_scan(file).read_image()[1] == [(0, 0)]


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("YXS", {"compression": "zlib"}),
        ("YXS", {"compression": "jpeg2000", "compressionargs": {"reversible": True}}),
        ("SYX", {"planarconfig": "separate"}),
        ("CYX", {"compression": "lzw"}),
    ],
)
def test_ome_levels_in_subifds(pixels, tmp_path, monkeypatch, axes, options):
    monkeypatch.setattr(images, "MAX_PIXELS", 100)  # The limit does not apply to tiled files.
    stored = pixels if axes == "YXS" else np.moveaxis(pixels, 2, 0)
    file = slide_formats.write_ome(tmp_path / "a.tif", {"a": stored}, [4], axes, **TILED, **options)
    assert np.array_equal(read_pixels(file), pixels)
    assert np.array_equal(read_pixels(file, level=1), pixels[::4, ::4])


def test_large_16_bit_slide_has_one_scale_and_named_channels(pixels, tmp_path, monkeypatch):
    monkeypatch.setattr(slides, "_MIN_DEEP_SLIDE_PIXELS", 100)
    expected = np.where(np.arange(1000)[:, None] < 256, pixels // 8, pixels)
    stored = np.rint(np.moveaxis(expected, 2, 0)[::-1] * (4095 / 255)).astype(np.uint16)
    metadata = {"Channel": {"Name": ["Blue", "Green", "Red"]}}
    file = slide_formats.write_ome(tmp_path / "a.tif", {"a": stored}, [], "CYX", metadata, **TILED)
    assert np.array_equal(read_pixels(file), expected)


def write_ome_stack(file, planes):
    return slide_formats.write_ome(file, {"a": np.array(planes)}, [4], "ZYXS", **TILED)


def write_ome_channel_stack(file, planes):
    return slide_formats.write_ome(file, {"a": np.moveaxis(planes, 3, 0)}, [], "CZYX", **TILED)


def write_aperio_by_plane(file, planes):
    pages = [level for plane in planes for level in (plane, plane[::4, ::4])]
    return slide_formats.write_aperio(file, pages, compression="zlib")


def write_aperio_volume(file, planes):
    options = {"volumetric": True, "tile": (1, 128, 128), "photometric": "rgb"}
    return slide_formats.write_aperio(file, [np.array(planes)], compression="zlib", **options)


def write_ndpi_stack(file, planes):
    planes_by_offset = dict(zip((-1200, 0, 1200), planes, strict=True))
    return slide_formats.write_ndpi(file.with_suffix(".ndpi"), planes_by_offset, 0.25, True)


@pytest.mark.parametrize(
    "write_stack",
    [
        write_ome_stack,
        write_ome_channel_stack,
        write_aperio_by_plane,
        write_aperio_volume,
        write_ndpi_stack,
    ],
)
def test_each_tile_is_read_from_its_sharpest_plane(pixels, tmp_path, write_stack):
    blurred, is_left = (
        cv2.GaussianBlur(pixels, (0, 0), 2),
        np.arange(1000)[:, None] < FOCUS_TILE_SIZE,
    )
    planes = [np.where(is_left, pixels, blurred), blurred, np.where(is_left, blurred, pixels)]
    scan = open_scan(write_stack(tmp_path / "a.tif", planes))
    assert "sharpest of 3 focal planes" in scan.header.note
    tolerance = 3 if write_stack is write_ndpi_stack else 0
    assert np.abs(scan.read_image()[0].pixels.astype(int) - pixels).mean() <= tolerance


def test_leica_stack_matches_openslide_on_its_sharp_plane(pixels, tmp_path):
    blurred, corners = cv2.GaussianBlur(pixels, (0, 0), 2), [(100, 200), (300, 700)]
    stack = slide_formats.write_leica(tmp_path / "a.scn", dict.fromkeys(corners, (blurred, pixels)))
    flat = slide_formats.write_leica(tmp_path / "b.scn", dict.fromkeys(corners, (pixels,)))
    scans = open_scan(stack), open_scan(flat)
    assert [scan.header.uses_tile_reader for scan in scans] == [True, False]
    actual, expected = (scan.read_image()[0] for scan in scans)
    assert actual.origin == expected.origin == (100, 200)
    assert np.array_equal(actual.pixels, expected.pixels)
    assert np.array_equal(actual.valid_mask, expected.valid_mask)


@pytest.mark.parametrize(("is_ome", "origin"), [(True, (0, 0)), (False, (128, 0))])
def test_missing_tiles_are_masked_and_only_plain_tiff_has_bounds(pixels, tmp_path, is_ome, origin):
    tiles = iter([b"", imagecodecs.zlib_encode(pixels[:128, :128].tobytes())])
    options = {"shape": (128, 256, 3), "dtype": np.uint8, "compression": "zlib", "metadata": {}}
    tifffile.imwrite(tmp_path / "a.tif", tiles, ome=is_ome, **TILED, **options)
    scan = open_scan(tmp_path / "a.tif", 0.25)
    image, damaged_blocks = scan.read_region((0, 0, 1, 1))
    assert (scan.header.origin, damaged_blocks) == (origin, [])
    assert np.array_equal(image.pixels[image.valid_mask], pixels[:128, :128].reshape(-1, 3))


@pytest.mark.parametrize("options", [{}, TILED])
def test_each_scene_has_a_path_and_a_fingerprint(pixels, tmp_path, options):
    scenes = {"label": pixels[:99, :99], "Scene 1": pixels, "40x - a/b": pixels[:, -200:]}
    file = slide_formats.write_ome(tmp_path / "x - y.ome.tif", scenes, **options)
    paths = list_scene_paths(file)
    assert [path.name for path in paths] == [f"{file.name} - Scene 1", f"{file.name} - 40x - a_b"]
    assert {get_container_file(path) for path in (file, *paths)} == {file}
    scans = [open_scan(path) for path in (file, *paths)]
    for scan, expected in zip(scans, (pixels, pixels, pixels[:, -200:]), strict=True):
        assert np.array_equal(scan.read_image()[0].pixels, expected)
    first, same, other = (scan.compute_fingerprint() for scan in scans)
    assert first == same != other
    with pytest.raises(InputError, match="is not a scene"):
        open_scan(tmp_path / f"{file.name} - Scene 3")


@pytest.mark.parametrize("level_metadata", [{}, {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}])
def test_level_stored_as_an_ome_image_is_not_a_scene(pixels, tmp_path, level_metadata):
    with tifffile.TiffWriter(file := tmp_path / "a.ome.tif") as writer:
        writer.write(pixels, metadata={"PhysicalSizeX": 0.25, "PhysicalSizeY": 0.25})
        writer.write(pixels[::2, ::2], metadata=level_metadata)
    assert list_scene_paths(file) == [file]


def test_pixel_size_in_another_scanners_description(pixels, tmp_path):
    for vendor, compression in (("Motic", "jpeg"), ("Motic", "zlib"), ("KFBIO", "jpeg")):
        description = f"{vendor} V1.0.0|AppMag = 40|MPP = 0.26"
        options = {"description": description, "metadata": None, "compression": compression}
        tifffile.imwrite(tmp_path / "a.svs", pixels, **TILED, **options)
        assert open_scan(tmp_path / "a.svs").mpp == 0.26


@pytest.mark.parametrize("factors", [0x411111, 0x121111])
def test_jpeg_tiles_with_unusual_subsampling(pixels, tmp_path, factors):
    parameters = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factors
    tile = cv2.imencode(".jpg", pixels[:128, :128], parameters)[1].tobytes()
    options = {"shape": (128, 128, 3), "dtype": np.uint8, "compression": "jpeg"}
    tifffile.imwrite(tmp_path / "a.tif", iter([tile]), **TILED, **options)
    assert np.array_equal(read_pixels(tmp_path / "a.tif"), imagecodecs.jpeg8_decode(tile))
