"""The readers of public data sets, on generated layouts and on the real files."""

import json
from collections import Counter

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely

from cytograde.datasets.labels import parse_label
from cytograde.datasets.measurement import measure_samples
from cytograde.datasets.readers import read_dataset

BLANK_FIELD = np.full((96, 128, 3), 240, np.uint8)


def count_distinct(samples, attribute):
    return len({getattr(sample, attribute) for sample in samples})


def test_real_herlev(data_directory):
    samples = read_dataset(data_directory / "herlev.zip")
    assert [count_distinct(samples, name) for name in ("name", "label", "group")] == [723, 7, 247]
    assert all(sample.mpp == 0.201 and sample.has_masks for sample in samples)
    table = measure_samples(samples[::20], "given").table
    assert len(table) == 37
    assert table["nc_area"].between(0, 1).all()


@pytest.mark.parametrize("prefix", ["", "smear2005/"])
def test_herlev_inside_split_directories(save_image, tmp_path, prefix):
    for name in ("test/light_dysplastic/7-8-001", "train/normal_columnar/5-6-001"):
        save_image(f"{prefix}{name}.BMP", BLANK_FIELD)
        save_image(f"{prefix}{name}-d.bmp", BLANK_FIELD & np.uint8([0, 0, 128]))
    assert [(s.label, s.group, s.mpp, s.has_masks) for s in read_dataset(tmp_path)] == [
        ("light_dysplastic", "7", 0.201, True),
        ("normal_columnar", "5", 0.201, True),
    ]


def test_real_cric(data_directory):
    samples = read_dataset(data_directory / "cric")
    assert (len(samples), count_distinct(samples, "name")) == (9220, 323)
    assert {sample.mpp for sample in samples} == {0.247}
    assert all(sample.file.exists() and parse_label(sample.label).category for sample in samples)


def test_cric_points_count_from_1_and_groups_are_runs_of_10_images(save_image, tmp_path):
    rows = [(image_id, f"{image_id}.png", "SCC", 1, 96) for image_id in (1, 10, 11)]
    columns = ["image_id", "image_filename", "bethesda_system", "nucleus_x", "nucleus_y"]
    pd.DataFrame(rows, columns=columns).to_csv(tmp_path / "classifications.csv")
    for _, name, *_ in rows:
        save_image(f"images/{name}", BLANK_FIELD)
    samples = read_dataset(tmp_path)
    assert [sample.group for sample in samples] == ["001-010", "001-010", "011-020"]
    assert {sample.point for sample in samples} == {(0.5, 95.5)}


def test_sipakmed_in_the_authors_layout(run_cli, save_image, crop, tmp_path):
    for label in ("im_Metaplastic", "im_Parabasal"):
        save_image(f"s/{label}/{label}/001.bmp", np.full((1536, 2048), 240, np.uint8))
        for name in ("001_01", "015_02", "016_01"):
            file = save_image(f"s/{label}/{label}/CROPPED/{name}.bmp", crop[0])
            for suffix, mask in (("nuc", crop[1]), ("cyt", crop[2])):
                (contour,), _ = cv2.findContours(mask.astype(np.uint8), 0, 1)
                np.savetxt(file.with_name(f"{name}_{suffix}.dat"), contour[:, 0] + 0.1, "%.2f", ",")
    file.with_name("016_01_nuc.dat").write_text("no points")
    result = run_cli("measure", tmp_path / "s", "-o", tmp_path / "t.csv")
    table = pd.read_csv(tmp_path / "t.csv")
    assert "016_01_nuc.dat is not a list" in result.stderr
    assert Counter(table["group"]) == {
        "im_Metaplastic/001-015": 2,
        "im_Metaplastic/016-030": 1,
        "im_Parabasal/001-015": 2,
    }
    np.testing.assert_allclose(table["nucleus_area"], crop[1].sum() * 0.16**2)
    np.testing.assert_allclose(table["cell_area"], crop[2].sum() * 0.16**2)


def test_sipakmed_in_the_indexed_layout(save_image, tmp_path):
    field = "fields/dyskeratotic/016.png"
    save_image(field, np.full((768, 1024), 240, np.uint8))
    crops = [f"crops/dyskeratotic/016_0{number}.png" for number in (1, 2, 3)]
    for name in crops:
        save_image(name, BLANK_FIELD)
    boxes = {"crop": crops[:2], "field": field, "label": "dyskeratotic", "left": [10, 200]}
    pd.DataFrame(boxes).assign(top=20, width=60, height=40).to_csv(tmp_path / "boxes.csv")
    # The first cell is a smaller neighbor that lies within the second cell's box.
    bounds = [((12, 22, 30, 40), (14, 24, 18, 28)), ((15, 25, 65, 55), (20, 30, 30, 40))]
    contours = [
        {
            "cell": shapely.box(*cell).exterior.coords[:],
            "nucleus": shapely.box(*nucleus).exterior.coords[:],
        }
        for cell, nucleus in bounds
    ]
    (tmp_path / "contours.json").write_text(json.dumps({field: contours}))

    outlined, boxed = read_dataset(tmp_path / "fields")
    assert (outlined.point, outlined.box) == ((25, 35), (10, 20, 70, 60))
    (cell,) = outlined.read_annotated_cells(outlined.read_image())
    assert (cell.nucleus.sum(), cell.body.sum()) == (100, 1500)
    assert (boxed.point, boxed.has_masks) == ((230, 40), False)
    assert [sample.point for sample in read_dataset(tmp_path / "crops")] == [None] * 3
    samples = read_dataset(tmp_path)
    assert [sample.name for sample in samples] == [field, field, crops[2]]
    assert {(sample.group, sample.mpp) for sample in samples} == {("dyskeratotic/016-030", 0.32)}


def test_real_sipakmed(data_directory):
    crops, located = (read_dataset(data_directory / "sipakmed" / n) for n in ("crops", "fields"))
    assert (len(crops), len(located), count_distinct(located, "outlines") - 1) == (1683, 916, 641)
    assert {sample.mpp for sample in crops + located} == {0.32}
    assert all(parse_label(sample.label) for sample in crops)


def test_slide_set_has_image_labels_grouped_by_slide(save_image, tmp_path):
    for root in ("mendeley", "lab"):
        for name in ("HSIL/HSIL-01/01.jpg", "NILM/NILM-01/01.jpg"):
            save_image(f"{root}/{name}", BLANK_FIELD)
    assert [(s.label, s.group, s.mpp, s.level) for s in read_dataset(tmp_path / "mendeley")] == [
        ("HSIL", "HSIL-01", 0.44, "image"),
        ("NILM", "NILM-01", 0.44, "image"),
    ]
    assert [sample.label for sample in read_dataset(tmp_path / "mendeley/NILM")] == ["NILM"]
    assert [sample.mpp for sample in read_dataset(tmp_path / "lab")] == [None, None]


@pytest.mark.parametrize(
    ("name", "sample_count", "group_count", "mpp"),
    [("mendeley", 681, 42, 0.44), ("lbc", 786, 1, 0.5)],
)
def test_real_liquid_based_sets(data_directory, name, sample_count, group_count, mpp):
    samples = read_dataset(data_directory / name)
    assert (len(samples), count_distinct(samples, "group")) == (sample_count, group_count)
    assert all(sample.mpp == mpp and parse_label(sample.label) for sample in samples)
