import numpy as np
import pandas as pd
import pytest

from cytograde import InputError, synthetic
from cytograde.datasets.cohort import NO_GROUPS_WARNING
from cytograde.datasets.loading import DatasetSource, load_cohort
from tests.support.study_inputs import class_directories as class_directories
from tests.support.study_inputs import create_feature_table
from tests.support.study_inputs import save_table as save_table


@pytest.fixture
def load_table(save_table):
    return lambda frame, **options: load_cohort(
        DatasetSource(save_table(frame), **options), "nested"
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"label": "x"}, "at least two classes"),
        ({"group": 1}, "in one group"),
        ({"a": 1, "b": np.nan, "c": 2.5}, "no column is a feature"),
        ({"mpp": [0.25, np.nan] * 45}, "mixes µm with pixels"),
        ({"length_unit": "px", "mpp": [0.25, np.nan] * 45}, "mixes µm with pixels"),
        ({"length_unit": ["µm", "px"] * 45}, "mixes µm with pixels"),
        ({"a": [1.5, 2.5, "lost"] + [3.5] * 87}, "line 4: a must be a number, not 'lost'"),
        ({"a": ["1,234"] * 90}, "may mark thousands"),
        ({"a": ["1,5", "2.5"] * 45}, "may mark thousands"),
        ({"a": ["1,234", "987"] * 45}, "may mark thousands"),
    ],
)
def test_invalid_table_raises_error_with_cause(load_table, change, cause):
    with pytest.raises(InputError, match=cause):
        load_table(create_feature_table().assign(**change))


def test_measurement_names_are_case_insensitive(load_table):
    frame = create_feature_table(columns=("Nucleus Area", "NC_AREA", "Own")).assign(
        length_unit="px", mpp=2
    )
    features = load_table(frame).features
    assert list(features) == ["nucleus_area", "nc_area", "Own"]
    np.testing.assert_allclose(features["nucleus_area"], 4 * frame["Nucleus Area"])


def test_identifier_columns_are_not_features(load_table):
    shuffled = np.random.default_rng(0).permutation(90)
    names = ["id", "cell_id", "PatientID", "Slide no", "case", "x", "y", "Unnamed: 0"]
    frame = create_feature_table().assign(
        **dict.fromkeys(names, shuffled), serial=np.arange(90), note="text"
    )
    frame = frame.assign(code=np.arange(90) % 3, lipid=shuffled % 5, shape_index=shuffled / 7)
    assert list(load_table(frame).features) == ["a", "b", "c", "lipid", "shape_index"]


def test_spreadsheet_export_gives_same_features(save_table, load_table):
    frame = create_feature_table().round(4)
    file = save_table(frame.rename(columns={"label": " Label"}), "eu.csv", sep=";", decimal=",")
    file.write_text("\ufeffMy cells\n" + file.read_text() + ";;;;\n", "utf-8")
    pd.testing.assert_frame_equal(
        load_cohort(DatasetSource(file), "nested").features, load_table(frame).features
    )


def test_duplicate_rows_and_cells_of_one_image_share_a_group(load_table):
    frame = (
        create_feature_table()
        .drop(columns="group")
        .assign(image=[f"{n // 2}.png" for n in range(90)])
    )
    frame.loc[50, ["a", "b", "c"]] = frame.loc[3, ["a", "b", "c"]]
    groups = load_table(frame).groups
    assert len(set(groups)) == 44
    assert len(set(groups[[2, 3, 50, 51]])) == 1


def test_identical_images_with_different_names_share_a_group(
    class_directories, save_image, tmp_path
):
    pixels = [synthetic.draw_field(n, ["high-grade"], (120, 120), 0)[0] for n in range(5)]
    for name, n in (("a/0.png", 0), ("a/1.png", 1), ("a/2.bmp", 0), ("b/3.png", 3), ("b/4.png", 4)):
        save_image(name, pixels[n])
    assert load_cohort(DatasetSource(tmp_path), "nested").groups.tolist() == [0, 1, 0, 2, 3]


@pytest.mark.parametrize("rule", ["folder", r"patient(\d+)", r"patient\d+"])
def test_groups_come_from_paths_across_classes(class_directories, rule):
    loaded = load_cohort(DatasetSource(class_directories, group_by=rule), "nested")
    assert np.bincount(loaded.groups).tolist() == [6] * 6


@pytest.mark.parametrize(("rule", "cause"), [("(", "not a regular"), ("slide", "matches nothing")])
def test_invalid_group_by_raises_error_with_cause(class_directories, rule, cause):
    with pytest.raises(InputError, match=cause):
        load_cohort(DatasetSource(class_directories, group_by=rule), "nested")


def test_lengths_in_pixels_are_converted_to_microns(load_table):
    pixels = create_feature_table(columns=("nucleus_area", "nucleus_perimeter", "nc_area"))
    pixels["nucleus_area"] *= 50
    microns = pixels.assign(
        nucleus_area=pixels["nucleus_area"] / 16, nucleus_perimeter=pixels["nucleus_perimeter"] / 4
    )
    for frame in (pixels, pixels.assign(length_unit="px"), microns, microns.assign(mpp=0.25)):
        pd.testing.assert_frame_equal(load_table(frame, mpp=0.25).features, microns.iloc[:, :3])
    for frame, unit in ((pixels, "px"), (pixels, ""), (microns, "µm"), (microns, "")):
        loaded = load_table(frame.assign(length_unit=unit, mpp=0.25))
        pd.testing.assert_frame_equal(loaded.features, microns.iloc[:, :3])


def test_site_is_metadata_and_warnings_are_logged(load_table, caplog):
    loaded = load_table(create_feature_table().drop(columns="group").assign(site=[1, 2] * 45))
    assert list(loaded.features) == ["a", "b", "c"]
    assert list(loaded.metadata) == ["image", "x", "y", "group", "site"]
    assert loaded.metadata["site"].tolist() == ["1", "2"] * 45
    assert loaded.warnings == caplog.messages == [NO_GROUPS_WARNING]
