from pathlib import Path

import numpy as np
import pandas as pd

from cytograde.screening.inputs import list_inputs
from tests.support import slide_formats


def create_empty_files(directory, names):
    for name in names:
        (directory / name).parent.mkdir(exist_ok=True, parents=True)
        (directory / name).touch()


def list_names(sources):
    return [item.name for item in list_inputs(sources).inputs]


def test_masks_and_other_files_are_not_inputs(tmp_path):
    names = ["a.BMP", "a-d.bmp", "b.png", "b_nucleus.png", "b_cell.tif", "one_cell.png", "s/c.JPG"]
    create_empty_files(tmp_path, [*names, "._a.png", "Thumbs.db", ".hidden/x.png", "notes.txt"])
    listing = list_inputs([tmp_path])
    assert [item.name for item in listing.inputs] == ["a.BMP", "b.png", "one_cell.png", "s/c.JPG"]
    assert sorted(listing.mask_names) == ["a-d.bmp", "b_cell.tif", "b_nucleus.png"]
    assert listing.skipped_names == ["notes.txt"]


def test_names_are_unique_and_no_file_counts_twice(tmp_path):
    create_empty_files(tmp_path, ["p/s/x.png", "q/s/x.png", "q/s/y.png"])
    sources = [tmp_path / "p/s", tmp_path / "q/s", tmp_path / "q/s/y.png"]
    assert list_names(sources) == ["p/s/x.png", "q/s/x.png", "y.png"]


def test_arrays_and_files_keep_their_order(tmp_path):
    create_empty_files(tmp_path, ["a.png"])
    pixels = np.zeros((4, 4))
    assert list_names([pixels]) == ["array"]
    assert list_names([pixels, tmp_path / "a.png", pixels]) == ["array_0", "a.png", "array_2"]


def test_unreadable_subdirectory_gets_a_failed_row(
    run_screen, save_image, small_fields, tmp_path, monkeypatch
):
    def list_directory(path, original=Path.iterdir):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return original(path)

    save_image("in/a.png", small_fields[0])
    create_empty_files(tmp_path, ["in/locked/b.png", "in/notes.txt"])
    monkeypatch.setattr(Path, "iterdir", list_directory)
    result = run_screen(tmp_path / "in", "-o", tmp_path / "out", "--mpp", 0.25)
    images = pd.read_csv(tmp_path / "out/images.csv")
    assert images.set_index("image")["status"].to_dict() == {"a.png": "ok", "locked": "failed"}
    assert "not images: 1 (notes.txt)" in result.stderr


def test_like_16_bit_files_share_one_scale(screen_small, small_fields, tmp_path):
    bright = small_fields[0].astype(np.uint16) * 257
    for name, pixels in (("bright.tif", bright), ("dark.tif", bright // 4)):
        slide_formats.write_tiled_tiff(tmp_path / name, pixels, (0.25, 0.25), tile=None)
    result = screen_small(tmp_path, quality_control=False)
    bright_mean, dark_mean = (np.mean(result.crop(name, 1)) for name in result.images["image"])
    assert dark_mean < bright_mean / 3
