"""Discovery of inputs, and detection of changes to their files."""

import os
import platform
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile

from cytograde import InputError
from cytograde.io import dicom
from cytograde.io.discovery import find_images, search_directory, select_one_file_per_slide
from cytograde.io.scan import open_scan
from tests.support import slide_formats


def test_inputs_are_found_by_content_and_other_files_are_listed(save_image, crop, tmp_path):
    save_image("capture.001", crop[0], format="JPEG")
    tifffile.imwrite(tmp_path / "slide.ome.btf", crop[0], bigtiff=True)
    slide_formats.write_dicom(tmp_path / "IM000001", "1.2")
    for name in ("BMI.csv", "empty", "damaged.png", ".DS_Store", "Thumbs.db"):
        (tmp_path / name).write_text("BMI,age\n" * 9 * (name != "empty"))
    listing = search_directory(tmp_path)
    names = [entry.name for entry in listing.entries]
    assert names == ["IM000001", "capture.001", "damaged.png", "slide.ome.btf"]
    assert listing.skipped_names == ["BMI.csv", "empty"]


@pytest.mark.parametrize("suffix", ["-d.png", "-d.bmp", "_cell.jpg", "_nucleus.tif"])
def test_masks_are_told_from_photographs_by_content(save_image, crop, tmp_path, suffix):
    soft_mask = cv2.GaussianBlur(crop[2] * np.uint8(255), (0, 0), 2)
    contents = {"color": crop[0], "gray": crop[0][..., 1], "mask": crop[1], "soft": soft_mask}
    for name, pixels in contents.items():
        save_image(f"{name}.png", crop[0])
        save_image(name + suffix, pixels)
    entries = find_images(tmp_path)
    assert [entry.name for entry in entries if entry.masks] == ["mask.png", "soft.png"]
    assert {"color" + suffix, "gray" + suffix} < {entry.name for entry in entries}


def test_unreadable_subdirectory_is_reported(save_image, crop, tmp_path, monkeypatch, caplog):
    def iterate_unless_locked(path, original=Path.iterdir):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return original(path)

    for name in ("a/locked/1.png", "b/2.png"):
        save_image(name, crop[0])
    monkeypatch.setattr(Path, "iterdir", iterate_unless_locked)
    assert list(search_directory(tmp_path).errors) == ["a/locked"]
    assert [entry.name for entry in find_images(tmp_path)] == ["b/2.png"]
    assert "a/locked: the directory cannot be read: Permission denied" in caplog.text


def test_dicom_files_are_grouped_with_one_read_each(tmp_path, monkeypatch):
    files = [slide_formats.write_dicom(tmp_path / f"IM{n}", f"1.{n // 2}") for n in range(6)]
    files_read, read = [], dicom._read_attributes
    monkeypatch.setattr(dicom, "_read_attributes", lambda *a: files_read.append(a[0]) or read(*a))
    assert list(select_one_file_per_slide(files)) == files[::2]
    assert files_read == files


@pytest.mark.parametrize("plane_counts", [[3], [1, 1, 1]])
def test_dicom_z_stack_error_names_cause_and_remedy(tmp_path, plane_counts):
    for index, count in enumerate(plane_counts):
        file = slide_formats.write_dicom(tmp_path / f"{index}.dcm", "1.2", count)
    with pytest.raises(InputError, match=r"3 focal planes.*OME-TIFF"):
        open_scan(file)


def test_only_a_slides_own_files_count_as_changes(crop, tmp_path):
    files = [
        slide_formats.write_dicom(tmp_path / "a.dcm", "1.2"),
        slide_formats.write_mirax(tmp_path / "m.mrxs", {(0, 0): crop[0]}, (1, 1), 0.25),
    ]
    level = slide_formats.write_dicom(tmp_path / "level", "1.2", size=8)
    scans = list(map(open_scan, files))
    slide_formats.write_dicom(tmp_path / "other.dcm", "1.3")
    for name in (".DS_Store", "Thumbs.db", "._Data0000.dat"):
        (tmp_path / "m" / name).write_text("x")
    for scan, member in zip(scans, (level, tmp_path / "m/Data0000.dat"), strict=True):
        scan.check_unchanged()
        assert open_scan(scan.file).file_signature == scan.file_signature
        member.write_bytes(member.read_bytes() + bytes(2))
        with pytest.raises(InputError, match=f"{member.name} changed"):
            scan.check_unchanged()


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize("keeps_time", [False, True])
def test_replacement_of_same_size_is_detected(save_image, crop, monkeypatch, is_remote, keeps_time):
    file, other = save_image("a.bmp", crop[0]), save_image("b.bmp", crop[0][::-1])
    os.utime(file, (1, 1))
    os.utime(other, (1, 1) if keeps_time else (2, 2))
    scan = open_scan(file)
    if is_remote:  # A worker's identical copy has another modification time.
        monkeypatch.setattr(platform, "node", lambda: "another host")
        os.utime(file, (3, 3))
    scan.check_unchanged()
    shutil.copy2(other, file)
    with pytest.raises(InputError, match="changed"):
        scan.check_unchanged()
