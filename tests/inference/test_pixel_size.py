"""The shipped scale network was trained on these data sets, so this measures no accuracy."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import skimage.data

from cytograde import load_model, synthetic
from cytograde.core.image import Image
from cytograde.inference.analysis import AnalysisOptions, analyze_image
from cytograde.inference.pixel_size import estimate_pixel_size
from cytograde.io.images import read_image

NORMAL_FIELDS = [("cric/images/*", 0.247), ("mendeley/NILM/*/01.jpg", 0.44)]


def read_fields(data_directory, pattern, mpp):
    return [read_image(file, mpp) for file in sorted(data_directory.glob(pattern))[:10]]


@pytest.fixture(scope="module")
def normal_field():
    return synthetic.draw_field(7, ["NILM"] * 16, (1400, 1400))[0]


@pytest.mark.parametrize("zoom", [0.4, 1, 2])
def test_estimate_follows_the_zoom(normal_field, zoom):
    pixels = cv2.resize(normal_field, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    estimate = estimate_pixel_size([Image(pixels)], load_model())
    assert estimate.mpp == pytest.approx(synthetic.MPP / zoom, rel=0.15)
    assert estimate.low < synthetic.MPP / zoom < estimate.high


@pytest.mark.parametrize(("pattern", "mpp"), NORMAL_FIELDS)
def test_ten_fields_contradict_only_a_wrong_size(data_directory, pattern, mpp):
    images = read_fields(data_directory, pattern, None)
    assert estimate_pixel_size(images, load_model()).mpp == pytest.approx(mpp, rel=0.15)
    for factor in (0.6, 0.9, 1, 1.1, 1.6):
        stated = [replace(image, mpp=factor * mpp) for image in images]
        estimate = estimate_pixel_size(stated, load_model())
        assert estimate.contradicts(factor * mpp) == (factor in (0.6, 1.6))


@pytest.mark.parametrize("factor", [0.5, 2])
def test_single_field_with_a_gross_error_is_refused_with_both_sizes(data_directory, factor):
    images = read_fields(data_directory, "cric/images/*", factor * 0.247)
    problems = [analyze_image(image, load_model()).quality_problem or "" for image in images]
    expected = f"stated pixel size is {factor * 0.247:.4g} µm, but the size of the cells indicates"
    assert sum(expected in problem for problem in problems) >= 8


def test_wrong_size_is_graded_without_quality_control(normal_field):
    options = AnalysisOptions(quality_control=False)
    analysis = analyze_image(Image(normal_field, synthetic.MPP / 2), load_model(), options)
    assert analysis.cells and "wrong scale" in analysis.quality_problem


@pytest.mark.parametrize("grade", ["low-grade", "high-grade"])
@pytest.mark.parametrize("seed", range(3, 7))
def test_field_of_only_abnormal_cells_is_neither_refused_nor_rescaled(grade, seed):
    pixels = synthetic.draw_field(seed, [grade] * 14, neutrophils=0)[0]
    assert analyze_image(Image(pixels, synthetic.MPP), load_model()).quality_problem is None
    for mpp in (None, synthetic.MPP):
        estimate = estimate_pixel_size([Image(pixels, mpp)] * 4, load_model())
        assert estimate is None or not estimate.contradicts(synthetic.MPP)


def test_estimate_declines_for_crops_and_foreign_images(crop):
    for pixels in (crop[0], np.full((300, 300, 3), 240, np.uint8), skimage.data.chelsea()):
        assert estimate_pixel_size([Image(pixels)] * 3, load_model()) is None


@pytest.mark.parametrize(
    ("pattern", "mpp"),
    [
        ("sipakmed/fields/parabasal/*", 0.32),
        ("sipakmed/fields/dyskeratotic/*", 0.32),
        ("mendeley/HSIL/*/*", 0.44),
    ],
)
def test_abnormal_or_parabasal_fields_are_not_misjudged(data_directory, pattern, mpp):
    estimate = estimate_pixel_size(read_fields(data_directory, pattern, mpp), load_model())
    assert estimate is None or not estimate.contradicts(mpp)
