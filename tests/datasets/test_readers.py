import numpy as np
import pandas as pd
import pytest

import cytograde
from cytograde.datasets.readers import read_dataset
from cytograde.features.catalog import FEATURES
from cytograde.io.tables import read_table, write_table
from tests.support import slide_formats

HEADER = "image,label,group,mpp,nucleus_mask,cell_mask\n"
ROWS = "HSIL/a.png,HSIL,p1,0.25,HSIL/a_nucleus.png,HSIL/a_cell.png\n"
ROWS += "HSIL/a.png,HSIL,p2,0.5,HSIL/a_nucleus.png,\n"


@pytest.fixture
def dataset_directory(save_image, crop, tmp_path):
    for suffix, pixels in zip(("", "_nucleus", "_cell"), crop, strict=True):
        save_image(f"set/HSIL/a{suffix}.png", pixels)
    save_image("set/other/b.png", crop[0])
    save_image("set/other/b_nucleus.png", crop[1])
    return tmp_path / "set"


@pytest.fixture
def measure_manifest(run_cli, dataset_directory, tmp_path):
    def run_measure(manifest, *options):
        (dataset_directory / "cells.csv").write_bytes(manifest.encode())
        (tmp_path / "t.csv").unlink(missing_ok=True)
        result = run_cli(
            "measure", dataset_directory / "cells.csv", "-o", tmp_path / "t.csv", *options
        )
        return result, result.exit_code < 2 and pd.read_csv(tmp_path / "t.csv")

    return run_measure


@pytest.mark.parametrize(("name", "read"), [("t.csv", pd.read_csv), ("t.parquet", pd.read_parquet)])
def test_class_directories_are_measured(run_cli, dataset_directory, crop, tmp_path, name, read):
    for _ in range(2):  # The second run replaces the first table.
        assert run_cli("measure", dataset_directory, "-o", tmp_path / name).exit_code == 0
    table = read(tmp_path / name)
    assert table["image"].tolist() == ["HSIL/a.png", "other/b.png"]
    assert table["label"].tolist() == ["HSIL", "other"]
    assert table["length_unit"].tolist() == ["px", "px"]
    expected = pytest.approx(cytograde.measure(*crop), nan_ok=True)
    assert table.loc[0, list(FEATURES)].to_dict() == expected
    assert np.isnan(table.loc[1, "cell_area"])


def test_subdirectories_of_a_single_class_are_not_classes(save_image, crop, tmp_path):
    for name in ("HSIL/p1/a.png", "HSIL/p2/b.png"):
        save_image(name, crop[0])
    assert {sample.label for sample in read_dataset(tmp_path)} == {"HSIL"}


def test_mpp_option_overrides_manifest(measure_manifest, crop):
    _, table = measure_manifest(HEADER + ROWS)
    assert table["group"].tolist() == ["p1", "p2"]
    assert table["nucleus_area"].tolist() == [crop[1].sum() / 16, crop[1].sum() / 4]
    assert (
        measure_manifest(HEADER + ROWS, "--mpp", 1)[1]["nucleus_area"].tolist()
        == [crop[1].sum()] * 2
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";").replace("0.", "0,"),
        lambda text: text.replace(",", "\t"),
        lambda text: "My cells, 2026\n\n" + text.replace("\n", "\n,,,,,\n"),
        lambda text: text.replace("image,label", "Image , LABEL").replace(",HSIL,p2", ", hsil ,p2"),
        lambda text: text.replace("/", "\\").replace("cell_mask", "Cell mask"),
    ],
)
def test_spreadsheet_variants_of_manifest_give_same_table(measure_manifest, transform):
    pd.testing.assert_frame_equal(
        measure_manifest(transform(HEADER + ROWS))[1], measure_manifest(HEADER + ROWS)[1]
    )


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("missing.png,HSIL,,,HSIL/a_nucleus.png,", "missing.png does not exist"),
        ("other/b.png,HSIL,,,small.png,", "small.png is 7 × 5 but its image is"),
        ("other/b.png,HSIL,,,empty.png,", "empty.png is empty"),
        ("other/b.png,HSIL,,,,", "no nucleus mask"),
    ],
)
def test_invalid_sample_is_reported_and_others_are_measured(
    measure_manifest, save_image, crop, row, cause
):
    save_image("set/small.png", np.ones((5, 7), bool))
    save_image("set/empty.png", crop[1] & False)
    result, table = measure_manifest(HEADER + row + "\n" + ROWS)
    assert (result.exit_code, len(table)) == (1, 2)
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ("image,class\na.png,x", "no column named 'label'"),
        ("file,label\na.png,x", "line 2: the image is missing"),
        ("image,label\na.png,", "line 2: the label is missing"),
        ("image,label,mpp\na.png,x,fine", "line 2: mpp must be a number, not 'fine'"),
        ("image,label,mpp\na.png,x,0,25", "Expected 3 fields in line 2"),
        ("image,label,x\na.png,x,4", "line 2: x and y must both"),
        ("image,label\n", "holds no images"),
    ],
)
def test_invalid_manifest_exits_with_status_2(measure_manifest, manifest, cause):
    result, _ = measure_manifest(manifest)
    assert result.exit_code == 2
    assert cause in result.stderr


@pytest.mark.parametrize("segmenter", ["given", "net", "kmeans"])
def test_points_select_cells_in_a_field(measure_manifest, save_image, field, segmenter):
    pixels, cells = field
    labels = np.zeros(pixels.shape[:2], np.uint16)
    for number, cell in enumerate(cells):
        labels[cell.box][cell.nucleus] = 1 + number % 2 * 999
    save_image("set/f.png", pixels, compress_level=1)
    save_image("set/f_labels.png", labels)
    rows = "".join(f"f.png,x,{c.centre[0]},{c.centre[1]},f_labels.png\n" for c in cells)
    manifest = f"image,label,x,y,nucleus_mask\n{rows}f.png,x,5000,5,f_labels.png"
    result, table = measure_manifest(manifest, "--mpp", 0.25, "--segmenter", segmenter)
    expected = [cell.nucleus.sum() / 16 for cell in cells]
    assert table["nucleus_area"].tolist() == pytest.approx(
        expected, rel=0.2 * (segmenter != "given")
    )
    assert "outside the image" in result.stderr


def test_only_network_segmenter_requires_pixel_size(measure_manifest):
    result, _ = measure_manifest("image,label\nHSIL/a.png,x")
    assert result.exit_code == 1
    assert "needs a pixel size" in result.stderr
    assert len(measure_manifest("image,label\nHSIL/a.png,x", "--segmenter", "kmeans")[1]) == 1


def test_measure_does_not_overwrite_its_manifest(run_cli, dataset_directory):
    (dataset_directory / "cells.csv").write_text(HEADER + ROWS)
    assert (
        run_cli(
            "measure", dataset_directory / "cells.csv", "-o", dataset_directory / "cells.csv"
        ).exit_code
        == 2
    )
    assert (dataset_directory / "cells.csv").read_text() == HEADER + ROWS


def test_labels_are_unified_by_case_and_unicode_normalization(tmp_path):
    names = ["Lésion", "le\u0301sion ", "ＬÉＳＩＯＮ", "other"]
    pd.DataFrame({"image": "a.png", "label": names}).to_csv(tmp_path / "t.csv")
    assert [s.label for s in read_dataset(tmp_path / "t.csv", 1)] == ["Lésion"] * 3 + ["other"]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_edited_table_is_kept_and_unedited_table_is_replaced(dataset_directory, tmp_path, name):
    file = tmp_path / name
    for mpp in (0.25, 0.5):
        table = cytograde.measure_dataset(str(dataset_directory), np.float32(mpp), out=str(file))
    assert not list(tmp_path.glob("*edited*"))
    write_table(table.assign(label="corrected"), file)
    edited = file.read_bytes()
    cytograde.measure_dataset(dataset_directory, out=file)
    assert [path.read_bytes() for path in tmp_path.glob("t.edited-*")] == [edited]
    assert read_table(file)["label"].tolist() == ["HSIL", "other"]


def test_run_without_any_cell_leaves_the_table_unchanged(dataset_directory, tmp_path):
    cytograde.measure_dataset(dataset_directory, out=tmp_path / "t.csv")
    table = cytograde.measure_dataset(dataset_directory, out=tmp_path / "t.csv", segmenter="net")
    assert (len(table), len(table.attrs["errors"]), len(read_table(tmp_path / "t.csv"))) == (
        0,
        2,
        2,
    )


def test_unknown_segmenter_is_rejected(dataset_directory):
    with pytest.raises(cytograde.InputError, match="`segmenter` must be"):
        cytograde.measure_dataset(dataset_directory, segmenter="cellpose")


@pytest.mark.parametrize(("segmenter", "mpp"), [("net", 0.25), ("kmeans", None)])
def test_whole_field_is_not_measured_as_one_cell(save_image, field, tmp_path, segmenter, mpp):
    save_image("HSIL/field.png", field[0], compress_level=1)
    table = cytograde.measure_dataset(tmp_path, mpp, segmenter=segmenter)
    assert table.empty and "whole field" in table.attrs["errors"][0]


def test_site_is_carried_into_the_table(measure_manifest):
    _, table = measure_manifest("image,label,nucleus_mask,Site\nHSIL/a.png,x,HSIL/a_nucleus.png,B")
    assert table["site"].tolist() == ["B"] and "site" not in measure_manifest(HEADER + ROWS)[1]


def test_class_directory_has_a_sample_per_scene_and_per_dicom_slide(crop, tmp_path):
    (directory := tmp_path / "HSIL").mkdir()
    slide_formats.write_ome(directory / "a.ome.tif", {"1": crop[0], "2": crop[0]})
    for size in (16, 8):
        slide_formats.write_dicom(directory / f"b{size}.dcm", "1.2", size=size)
    names = [sample.name for sample in read_dataset(tmp_path)]
    assert names == ["HSIL/a.ome.tif - 1", "HSIL/a.ome.tif - 2", "HSIL/b16.dcm"]
