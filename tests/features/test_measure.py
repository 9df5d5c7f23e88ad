import math

import cv2
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import cytograde
from cytograde.core.image import Image
from cytograde.features._kernels.distance import compute_squared_distances
from cytograde.features.catalog import FEATURE_SETS, FEATURES, RESOLUTION_INVARIANT_FEATURES
from cytograde.features.measure import measure_cell
from tests.support import feature_oracles
from tests.support.measure import draw_disc
from tests.support.measure import single_threaded_libraries as single_threaded_libraries

pytestmark = pytest.mark.usefixtures("single_threaded_libraries")


def generate_cell(seed):
    """Return an image with random texture, an irregular nucleus mask and a cell mask."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(30, 90, 2)
    y, x = (np.indices(shape).T / shape - 0.5).T
    radius = np.hypot(x, y) + 0.12 * ndimage.gaussian_filter(rng.normal(size=shape), 1)
    texture = ndimage.gaussian_filter(rng.normal(size=(*shape, 3)), (*[rng.uniform(0, 3)] * 2, 0))
    image = rng.uniform(40, 200) + texture / texture.std() * rng.choice([2, 15, 40, 150])
    return np.clip(image, 0, 255).astype(np.uint8), radius < rng.uniform(0.12, 0.3), radius < 0.55


def assert_features_close(actual, expected, names=None):
    expected_subset = {name: expected[name] for name in names or expected}
    assert {n: actual[n] for n in expected_subset} == pytest.approx(
        expected_subset, rel=1e-6, abs=1e-9, nan_ok=True
    )


def get_nan_columns(values):
    return {name for name, value in values.items() if math.isnan(value)}


def test_feature_set_sizes_match_papers():
    sizes = {"papers": 68, "jelen": 27, "komagata": 46, "conventional": 39, "pf1": 4, "pf3": 2}
    assert {name: len(set(FEATURE_SETS[name])) for name in sizes} == sizes
    assert len(set(FEATURE_SETS["jelen"]) & set(FEATURE_SETS["komagata"])) == 5
    assert FEATURE_SETS["pf2"] == ("chromatin_spread",)


@pytest.mark.parametrize("seed", range(25))
def test_generated_cells_match_oracles(seed):
    cell = generate_cell(seed)
    expected = feature_oracles.measure(*cell)
    assert set(expected) == set(FEATURES)
    assert_features_close(cytograde.measure(*cell), expected)


def test_real_cells_match_oracles(herlev_cells):
    for _, pixels, cell in herlev_cells[::36]:
        arguments = pixels, cell.nucleus, cell.body
        assert_features_close(cytograde.measure(*arguments), feature_oracles.measure(*arguments))


def test_lanczos_eigenvalue_matches_numpy_on_real_nuclei(herlev_cells):
    for _, pixels, cell in herlev_cells[::3]:
        gray = cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY)
        matrices = feature_oracles.iterate_cooccurrence_matrices(
            gray, feature_oracles.clean_mask(cell.nucleus)
        )
        expected = np.mean([feature_oracles.compute_max_correlation(matrix) for matrix in matrices])
        actual = cytograde.measure(gray, cell.nucleus, columns="glcm")["glcm_max_correlation"]
        assert actual == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("seed", range(60))
def test_tiny_textures_match_oracles(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 12, 2)
    gray = rng.choice(rng.integers(0, 256, rng.integers(2, 9)), shape).astype(np.uint8)
    mask = feature_oracles.clean_mask((rng.random(shape) < 0.8) | (np.indices(shape)[0] == 0))
    gray[0, :2] = 3, 200
    actual = cytograde.measure(gray, mask)
    assert_features_close(actual, feature_oracles.compute_run_length_features(gray, mask))
    assert_features_close(actual, feature_oracles.compute_lbp_features(gray, mask))
    expected = feature_oracles.compute_glcm_features(gray, mask)
    # The oracle's root of a rounding error is no better than 1e-8.
    assert {name: actual[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_run_lengths_agree_with_nyxus():
    """nyxus has no build for this Python, so these are recorded values, from version 0.12.1.

    Each is GLRLM_{GLN, RP, SRE, LRE, RLN}_AVE with ibsi=True, a mean over 256, 16, 4 and 2 levels.
    """
    expected = 97.1755095, 0.466089897, 0.391230745, 8.60371563, 306.747171
    y, x = np.indices((48, 48))
    gray, nucleus = ((x // 3) * (y // 2) * 7 % 256).astype(np.uint8), np.hypot(x - 24, y - 23) <= 20
    assert_features_close(
        cytograde.measure(gray, nucleus), dict(zip(FEATURE_SETS["run"], expected, strict=True))
    )


def test_herlev_matches_its_published_table(herlev_cells, data_directory):
    published = pd.read_csv(data_directory / "herlev-published-features.csv").set_index("ID")
    published = published.loc[[sample.file.name for sample, _, _ in herlev_cells]]
    measured = pd.DataFrame(
        [cytograde.measure(pixels, c.nucleus, c.body) for _, pixels, c in herlev_cells]
    )
    for column, published_column in (("nucleus_area", "Kerne_A"), ("nc_area", "K/C")):
        assert (
            np.mean(np.abs(measured[column] / published[published_column].to_numpy() - 1) <= 0.02)
            >= 0.95
        )
    assert np.corrcoef(measured["intensity_maxima"], published["KerneMax"])[0, 1] >= 0.98


@pytest.mark.parametrize("seed", range(10))
def test_distances_agree_with_scipy(seed):
    rng = np.random.default_rng(seed)
    targets, max_distance = rng.random(rng.integers(1, 60, 2)) < 0.01, int(rng.integers(1, 30))
    targets[-1, 0] = True
    expected = np.minimum(ndimage.distance_transform_edt(~targets), max_distance) ** 2
    assert np.array_equal(compute_squared_distances(targets, max_distance), expected.round())


def test_discs_have_analytic_values():
    values = cytograde.measure(
        np.where(draw_disc(20), 50, 200).astype(np.uint8), draw_disc(20), draw_disc(48), 0.5
    )
    assert values["nucleus_area"] == pytest.approx(math.pi * 10**2, rel=0.01)
    assert values["nucleus_max_diameter"] == 20
    assert values["nc_area"] == pytest.approx((20 / 48) ** 2, rel=0.01)
    assert values["nucleus_elongation"] == pytest.approx(1, abs=0.04)
    assert 0.85 < values["nucleus_circularity"] < 1
    assert 0.96 < values["nucleus_solidity"] <= 1
    assert values["stain_density"] == pytest.approx(math.log10(4))
    assert values["halo_contrast"] == values["halo_fraction"] == 0


def test_holes_are_filled_and_small_components_ignored():
    gray = np.random.default_rng(0).integers(0, 256, (101, 101), np.uint8)
    ring = draw_disc(20) & ~draw_disc(12)
    ring[2, 2] = ring[50, 50] = True
    assert_features_close(cytograde.measure(gray, ring), cytograde.measure(gray, draw_disc(20)))


def test_chromatin_ring_has_two_contours_in_one_hull():
    gray = np.where(draw_disc(15), 150, 50).astype(np.uint8)
    values = cytograde.measure(gray, draw_disc(30))
    assert values["chromatin_hull_width_13"] == 100
    assert values["chromatin_hull_complexity"] == pytest.approx(100 * 15.5 / 29.5, rel=0.02)
    assert values["intensity_radial_difference"] == pytest.approx(-50, rel=0.02)
    assert values["chromatin_intensity_bias"] == values["chromatin_texture_bias"] == 0


def test_halo_features_are_illumination_invariant():
    gray = np.select([draw_disc(10), draw_disc(21)], [40, 200], 100)
    for illumination in (1, 0.5):
        values = cytograde.measure(
            (gray * illumination).astype(np.uint8), draw_disc(10), draw_disc(45)
        )
        assert values["halo_fraction"] == 1
        assert values["halo_contrast"] == pytest.approx(math.log10(2), abs=0.02)


def test_uniform_nucleus():
    values = cytograde.measure(np.full((5, 8), 90, np.uint8), np.ones((5, 8)), columns="komagata")
    assert get_nan_columns(values) == {
        "intensity_skewness", "intensity_kurtosis", "glcm_correlation", "glcm_imc1",
        "glcm_max_correlation", "chromatin_fractal_dimension", "chromatin_spread",
    }  # fmt: skip
    expected = {"glcm_energy": 1, "glcm_entropy": 0, "glcm_contrast": 0, "glcm_sum_average": 180}
    expected |= {"intensity_maxima": 0, "intensity_variation": 0, "chromatin_contour_complexity": 0}
    expected |= {"nucleus_perimeter": 22, "nucleus_solidity": 1, "nucleus_min_diameter": 4}
    assert_features_close(values, expected | {"run_percentage": (5 + 8 + 12 + 12) / 4 / 40})


@pytest.mark.parametrize(
    ("gray", "column"),
    [
        (np.full((5, 5), 93), "lbp_8"),  # a tie sets the bit
        (np.pad([[200]], 2), "lbp_0"),
        (np.tile([0, 10, 20, 30, 40], (5, 1)), "lbp_5"),
        (np.tile([0, 0, 50, 0, 0], (5, 1)), "lbp_nonuniform"),
    ],
)
def test_lbp_of_known_patterns(gray, column):
    assert cytograde.measure(np.uint8(gray), np.ones((5, 5)), columns="lbp")[column] == 1


def test_single_pixel_mask():
    values = cytograde.measure(np.full((101, 101), 7, np.uint8), draw_disc(0))
    expected = {"nucleus_area": 1, "nucleus_perimeter": 0, "nucleus_max_diameter": 0}
    assert_features_close(
        values, expected | {"intensity_mean": 7, "intensity_maxima": 1, "run_percentage": 1}
    )
    assert get_nan_columns(values) >= {
        *FEATURE_SETS["glcm"],
        *FEATURE_SETS["chromatin"],
        "nucleus_circularity",
    }


@pytest.mark.parametrize(("mask", "length"), [(np.ones((1, 9)), 8), (np.eye(9), 8 * 2**0.5)])
def test_line_mask(mask, length):
    values = cytograde.measure(np.arange(mask.size, dtype=np.uint8).reshape(mask.shape), mask)
    expected = {"nucleus_area": 9, "nucleus_perimeter": 2 * length, "nucleus_max_diameter": length}
    expected |= {"nucleus_min_diameter": 0, "nucleus_circularity": 0, "nucleus_hull_ratio": 1}
    assert_features_close(values, expected | {"intensity_maxima": 1, "intensity_minima": 1})
    assert get_nan_columns(values) >= {
        "nucleus_solidity",
        "nucleus_elongation",
        "chromatin_texture_bias",
    }


def test_orientation_is_anticlockwise_as_displayed():
    mask = cv2.ellipse(np.zeros((200, 200), np.uint8), (100, 100), (80, 20), -20, 0, 360, 1, -1)
    actual = cytograde.measure(mask, mask)["nucleus_orientation"]
    assert actual == pytest.approx(math.tan(math.radians(40)), rel=0.01)


@pytest.mark.parametrize("seed", range(150))
def test_small_masks_give_finite_values_or_documented_nan(seed):
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 7, 2)
    nucleus, cell = rng.random((2, *shape)) < rng.random()
    values = cytograde.measure(rng.choice(np.uint8([0, 1, 255]), shape), nucleus, cell)
    assert not np.isinf(list(values.values())).any()
    if nucleus.any():
        assert all(FEATURES[name].nan_condition for name in get_nan_columns(values))
    else:
        assert get_nan_columns(values) >= set(FEATURE_SETS["komagata"])


def test_komagata_features_need_no_cell_mask():
    image, nucleus, cell = generate_cell(3)
    nucleus_only = cytograde.measure(image, nucleus, None)
    assert_features_close(
        nucleus_only, cytograde.measure(image, nucleus, cell), FEATURE_SETS["komagata"]
    )
    assert get_nan_columns(nucleus_only) == {
        n for n in FEATURES if n.startswith(("cell", "nc", "stain", "halo"))
    }


@pytest.mark.parametrize("seed", range(8))
def test_features_are_invariant_to_translation_and_background(seed):
    image, nucleus, cell = generate_cell(seed)
    margins = [(13, 2), (5, 40)]
    translated_nucleus, translated_cell = np.pad(nucleus, margins), np.pad(cell, margins)
    translated = np.pad(image, [*margins, (0, 0)])
    translated[~feature_oracles.clean_mask(translated_cell)] = 77
    assert_features_close(
        cytograde.measure(translated, translated_nucleus, translated_cell),
        cytograde.measure(image, nucleus, cell),
    )


@pytest.mark.parametrize("transform", [np.rot90, np.fliplr, lambda array: array.swapaxes(0, 1)])
@pytest.mark.parametrize("seed", range(8))
def test_dihedral_transforms_change_only_rotation_dependent_features(seed, transform):
    cell = generate_cell(seed)
    before, after = cytograde.measure(*cell), cytograde.measure(*map(transform, cell))
    # The box-counting grid starts at the top left corner.
    invariant_columns = {n for n, f in FEATURES.items() if not f.is_rotation_dependent} - {
        "chromatin_fractal_dimension"
    }
    assert_features_close(after, before, invariant_columns)
    swaps_axes = transform is not np.fliplr
    assert after["nucleus_aspect"] == pytest.approx(
        before["nucleus_aspect"] ** (1 - 2 * swaps_axes)
    )
    sign = 1 if transform is np.rot90 else -1
    assert after["nucleus_orientation"] == pytest.approx(sign * before["nucleus_orientation"])


def test_mpp_scales_only_lengths_and_areas():
    cell = generate_cell(1)
    pixels, microns = cytograde.measure(*cell), cytograde.measure(*cell, mpp=0.2)
    for name in FEATURES:
        size = name.startswith(("nucleus", "cell")) and name.endswith(("area", "meter"))
        power = 2 if name == "stain_integrated" else size * (1 + name.endswith("area"))
        assert microns[name] == pytest.approx(pixels[name] * 0.2**power), name


def test_resolution_invariant_features_survive_resampling(field):
    pixels, cells = field
    for cell in cells[9:]:
        fine, coarse = (measure_cell(Image(pixels, 0.25), cell, mpp=mpp) for mpp in (None, 0.45))
        for name in RESOLUTION_INVARIANT_FEATURES - {"halo_fraction"}:
            assert coarse[name] == pytest.approx(fine[name], rel=0.1, abs=0.03, nan_ok=True), name
        assert coarse["intensity_maxima"] < fine["intensity_maxima"]


@pytest.mark.parametrize("name", [*FEATURE_SETS, "glcm_imc1"])
def test_column_subset_matches_full_measurement(name):
    cell = generate_cell(2)
    subset = cytograde.measure(*cell, columns=name)
    assert tuple(subset) == FEATURE_SETS.get(name, (name,))
    assert_features_close(cytograde.measure(*cell), subset)


@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a / 255,
        lambda a: a.astype(np.float32),
        lambda a: a.astype(np.int64),
        lambda a: a.astype(np.uint16) * 257,
        lambda a: (a * (4095 / 255)).round().astype(np.uint16),
        lambda a: np.dstack([a, np.full_like(a[..., 0], 255)]),
        np.asfortranarray,
        lambda a: a.tolist(),
    ],
)
def test_image_dtype_and_layout_do_not_change_features(convert, crop):
    pixels, nucleus, body = crop
    assert_features_close(
        cytograde.measure(convert(pixels), nucleus * 255, body * 1.0), cytograde.measure(*crop)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.zeros((4, 5)), np.ones((5, 4))), r"nucleus_mask has shape \(5, 4\), .* \(4, 5\)"),
        ((np.zeros((3, 9, 9)), np.ones((9, 9))), "channels last"),
        ((np.full((4, 4), np.nan), np.ones((4, 4))), "pixel values"),
        ((np.zeros((4, 4)), np.ones((4, 4)), None, 0), "pixel size"),
        ((np.zeros((4, 4)), np.ones((4, 4)), None, math.nan), "pixel size"),
    ],
)
def test_invalid_arguments_raise_input_error(arguments, message):
    with pytest.raises(cytograde.InputError, match=message):
        cytograde.measure(*arguments)
