"""The policy for pixel sizes. The estimator has its own tests, and is replaced here."""

import numpy as np
import pandas as pd
import pytest

import cytograde
from cytograde.inference.pixel_size import PixelSizeEstimate
from cytograde.screening import pixel_sizes
from tests.support.slide_formats import write_tiled_tiff

ESTIMATE = PixelSizeEstimate(0.25, 0.22, 0.29)


@pytest.fixture(autouse=True)
def estimated_pools(monkeypatch):
    """The list of images in each call of the estimator."""
    pools = []
    monkeypatch.setattr(
        pixel_sizes, "estimate_pixel_size", lambda images, _: pools.append(images) or ESTIMATE
    )
    return pools


@pytest.fixture
def unsized_file(save_image, small_fields):
    return save_image("in/a.bmp", small_fields[0])


@pytest.fixture
def unsized_files(unsized_file, save_image, small_fields):
    return [unsized_file, save_image("in/c.bmp", small_fields[0][::-1])]


@pytest.fixture
def sized_file(small_fields, tmp_path):
    (tmp_path / "in").mkdir(exist_ok=True)
    return write_tiled_tiff(tmp_path / "in/b.tif", small_fields[1], (0.26, 0.26), tile=None)


@pytest.mark.parametrize(("mpp", "source"), [(0.25, "given"), ("auto", "estimated")])
def test_mpp_applies_only_to_files_without_a_size_in_a_mixed_run(
    screen_small, unsized_file, sized_file, mpp, source
):
    images = screen_small([unsized_file, sized_file], mpp).images
    assert images["mpp"].tolist() == pytest.approx([0.25, 0.26])
    assert images["mpp_source"].tolist() == [source, "TIFF"]


@pytest.mark.parametrize("mpp", [0.25, "auto", [0.25], {"b.tif": 0.25}])
def test_override_of_a_stated_size_is_reported(screen_small, sized_file, mpp):
    (image,) = screen_small(sized_file, mpp).images.itertuples()
    assert image.mpp == 0.25 and "overrides the file's own, 0.26" in image.message


def test_repeating_the_stated_size_is_no_override(screen_small, sized_file):
    assert screen_small(sized_file, 0.26).images["message"].item() == ""


def test_missing_size_fails_with_the_estimate(screen_small, unsized_file):
    with pytest.raises(cytograde.InputError, match=r"no pixel size.*0\.25 µm.*0\.22 to 0\.29"):
        screen_small(unsized_file)


def test_auto_fails_if_the_estimator_declines(screen_small, unsized_file, monkeypatch):
    monkeypatch.setattr(pixel_sizes, "estimate_pixel_size", lambda *_: None)
    with pytest.raises(cytograde.InputError, match="too few normal cells"):
        screen_small(unsized_file, "auto")


@pytest.mark.parametrize("mpp", [0.15, 0.4])
def test_contradicted_size_is_refused_unless_quality_control_is_off(
    run_screen, unsized_files, tmp_path, mpp
):
    arguments = *unsized_files, "-o", tmp_path / "out", "--mpp", mpp
    printed = run_screen(*arguments).stderr
    assert f"is {mpp} µm" in printed and "indicates 0.25 µm" in printed
    assert "(unsuitable)" in printed and "--no-quality-control" in printed
    run_screen(*arguments, "--no-quality-control")
    assert pd.read_csv(tmp_path / "out/images.csv")["status"].tolist() == ["ok"] * 2


def test_images_are_pooled_by_size_and_sampled(screen_small, small_fields, estimated_pools):
    portrait, other = np.rot90(small_fields[1]), small_fields[2][:450]
    screen_small([small_fields[0]] * 11 + [portrait, other], "auto")
    assert sorted(map(len, estimated_pools)) == [1, 10]


def test_estimate_is_cached_and_skipped_for_crops_and_single_fields(
    screen_small, unsized_files, crop, tmp_path, estimated_pools
):
    for _ in range(2):
        screen_small(unsized_files, 0.25, out=tmp_path / "out")
    screen_small(unsized_files[0], 0.25)
    screen_small(crop[0], 0.25, single_cell=True, quality_control=True)
    assert len(estimated_pools) == 1


def test_estimate_mpp_samples_a_slide_and_ignores_its_size(slide, estimated_pools):
    assert cytograde.estimate_mpp(slide) == ESTIMATE
    assert [(image.mpp, len(image.pixels)) for image in estimated_pools[0]] == [(None, 1024)] * 10


@pytest.mark.parametrize("mpp", [1e-9, 2.5, 1e9])
def test_unsupported_size_is_refused_with_the_estimate(
    screen_small, unsized_file, estimated_pools, mpp
):
    with pytest.warns(UserWarning, match=r"unsuitable.*indicates 0\.25"):
        screen_small(unsized_file, mpp)
    assert estimated_pools[0][0].mpp is None


def test_estimator_failure_does_not_stop_the_run(screen_small, unsized_files, monkeypatch, caplog):
    monkeypatch.setattr(pixel_sizes, "estimate_pixel_size", lambda *_: 1 / 0)
    assert len(screen_small(unsized_files, 0.25).cells) == 6
    assert "could not be estimated" in caplog.text
