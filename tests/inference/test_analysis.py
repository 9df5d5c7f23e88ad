import cv2
import numpy as np
import pytest
from sklearn.datasets import load_sample_images

import cytograde
from cytograde import synthetic
from cytograde.core.image import Image
from cytograde.evaluation.metrics import compute_dice
from cytograde.features.catalog import FEATURES
from cytograde.imaging.dihedral import DIHEDRAL_TRANSFORMS, apply_dihedral_transform
from cytograde.inference.analysis import analyze_image
from cytograde.inference.flags import format_flags
from cytograde.models.paths import SHIPPED_MODEL_PATHS
from tests.support.results import find_nearest_rows


def test_synthetic_cells_are_detected_and_neutrophils_are_not(field_result, field):
    rows = find_nearest_rows(field_result.cells, [cell.centre for cell in field[1]], within=3)
    # Two cells of this field overlap in an area of a nucleus's shape, which may count as one more.
    assert field_result.cells.drop(rows.index)["grade"].tolist() in ([], ["NILM"])
    assert rows["grade"].tolist() == list(synthetic.FIELD_GRADES)
    for column, part in (("nucleus_area", "nucleus"), ("cell_area", "body")):
        expected = [getattr(cell, part).sum() / 16 for cell in field[1]]
        assert rows[column].tolist() == pytest.approx(expected, rel=0.25)


def test_analyze_image_gives_the_cells_and_score_of_screen(field_result, field):
    analysis, cells = (
        analyze_image(Image(field[0], 0.25), cytograde.load_model()),
        field_result.cells,
    )
    np.testing.assert_allclose([cell.centre for cell in analysis.cells], cells[["x", "y"]])
    np.testing.assert_allclose(
        analysis.predictions.grade_probabilities[:, 2], cells["p_high-grade"]
    )
    assert list(map(format_flags, analysis.flags)) == cells["flags"].tolist()
    assert analysis.score == pytest.approx(field_result.images["score"].item())


def test_measurements_equal_measure_on_the_same_masks(field_result, field):
    for cell, (_, row) in zip(
        field_result.outlines["array"], field_result.cells.iterrows(), strict=True
    ):
        expected = cytograde.measure(field[0][cell.box], cell.nucleus, cell.body, 0.25)
        assert row[list(FEATURES)].to_dict() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("transform", DIHEDRAL_TRANSFORMS[1:])
def test_dihedral_transform_preserves_cells_and_grades(field, transform):
    pixels = field[0][:957, :1277]
    cell_ids = np.zeros(pixels.shape[:2], int)
    before = cytograde.screen(pixels, 0.25).cells
    cell_ids[before["y"].astype(int), before["x"].astype(int)] = before["cell_id"]
    cell_ids = apply_dihedral_transform(cell_ids[None], transform)[0]
    points = [np.argwhere(cell_ids == number)[0][::-1] + 0.5 for number in before["cell_id"]]
    after = cytograde.screen(apply_dihedral_transform(pixels[None], transform)[0], 0.25).cells
    assert len(after) == len(before) > 10
    rows = find_nearest_rows(after, points, within=1.5)
    assert rows["grade"].tolist() == before["grade"].tolist()
    np.testing.assert_allclose(rows["p_abnormal"], before["p_abnormal"], atol=0.05)


@pytest.mark.parametrize(
    ("change", "mpp"),
    [
        (lambda pixels: cv2.resize(pixels, None, fx=2, fy=2), 0.125),
        (lambda pixels: cv2.resize(pixels, (582, 436), interpolation=cv2.INTER_AREA), 0.55),
        (lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), 0.25),
        (lambda pixels: (pixels * [0.75, 0.65, 0.5]).astype(np.uint8), 0.25),
    ],
    ids=["finer", "coarsest", "grey", "dim yellow lamp"],
)
def test_cells_are_robust_to_resolution_and_illumination(field_result, field, change, mpp):
    cells = cytograde.screen(change(field[0]), mpp).cells
    centers = np.array([cell.centre for cell in field[1]])
    rows = find_nearest_rows(cells, centers * 0.25 / mpp)
    expected = find_nearest_rows(field_result.cells, centers)
    changed = rows["grade"].to_numpy() != expected["grade"].to_numpy()
    assert changed.sum() <= 1 and (rows["p_abnormal"][changed] < 0.6).all()
    np.testing.assert_allclose(rows["nucleus_area"], expected["nucleus_area"], rtol=0.15)


@pytest.mark.parametrize("segmenter", ["net", "kmeans"])
def test_single_cell_crop_gives_one_row(crop, segmenter):
    result = cytograde.screen(crop[0], 0.25, single_cell=True, segmenter=segmenter)
    (cell,) = result.outlines["array"]
    nucleus = np.zeros_like(crop[1])
    nucleus[cell.box] = cell.nucleus
    assert compute_dice(nucleus, crop[1]) > 0.9
    assert result.cells["grade"].tolist() == ["high-grade"]


def test_feature_classifier_works_with_network_segmenter(field):
    cells = cytograde.screen(
        field[0], 0.25, model=SHIPPED_MODEL_PATHS["kmeans"], segmenter="net"
    ).cells
    rows = find_nearest_rows(cells, [cell.centre for cell in field[1]])
    assert rows["p_abnormal"].iloc[-2:].min() > rows["p_abnormal"].iloc[:10].max()


def get_flags(pixels, point):
    return set(
        find_nearest_rows(cytograde.screen(pixels, 0.25).cells, [point])["flags"].item().split(";")
    )


def test_each_flag_is_raised_by_its_own_cause():
    pixels, cells = synthetic.draw_field(3, ["NILM"] * 6, (900, 1200), neutrophils=0)
    cell = cells[0]
    x, y = cell.centre
    assert get_flags(pixels, (x, y)) == {""}
    assert get_flags(pixels[:, : int(x) + 40], (x, y)) == {"border"}

    blurred = pixels.copy()
    blurred[cell.box] = cv2.GaussianBlur(pixels[cell.box], (0, 0), 5)
    assert get_flags(blurred, (x, y)) == {"out_of_focus"}

    pixels, (cell, *_) = synthetic.draw_field(3, ["high-grade", *["NILM"] * 5], neutrophils=0)
    (x, y), shift = cell.centre, round(2.4 * cell.nucleus_radius)
    assert "overlapping" not in get_flags(pixels, (x, y))
    doubled = np.minimum(pixels, np.roll(pixels, shift if x < 600 else -shift, axis=1))
    assert "overlapping" in get_flags(doubled, (x, y))


def get_refusal_message(pixels, mpp, **options):
    with pytest.warns(UserWarning, match="not graded"):
        result = cytograde.screen(pixels, mpp, **options)
    (image,) = result.images.to_dict("records")
    assert (image["status"], len(result.cells), image["n_NILM"]) == ("unsuitable", 0, 0)
    assert np.isnan(image["score"])
    return image["message"]


@pytest.mark.parametrize("options", [{}, {"single_cell": True}, {"segmenter": "kmeans"}])
def test_unsuitable_images_are_refused_with_their_cause(field, options):
    noise = np.random.default_rng(0).normal(size=(300, 400, 3))
    for level in (0, 128, 240, 255):
        assert "blank" in get_refusal_message(
            np.full((300, 400, 3), level, np.uint8), 0.25, **options
        )
    assert "blank" in get_refusal_message((235 + 3 * noise).astype(np.uint8), 0.25, **options)
    assert "blurred" in get_refusal_message(cv2.GaussianBlur(field[0], (0, 0), 10), 0.25, **options)
    assert "too coarse" in get_refusal_message(field[0], 0.6, **options)
    assert "less than a nucleus" in get_refusal_message(field[0], 0.00025, **options)
    assert "less than a nucleus" in get_refusal_message(field[0][:1], 0.25, **options)
    assert "not Pap" in get_refusal_message(load_sample_images().images[0], 0.25, **options)


def test_field_of_only_neutrophils_is_refused():
    assert get_refusal_message(synthetic.draw_field(0, [], (500, 500))[0], 0.25)


@pytest.mark.parametrize("segmenter", ["net", "kmeans"])
def test_herlev_gives_one_row_for_each_image(herlev_cells, save_image, tmp_path, segmenter):
    for sample, pixels, cell in herlev_cells[::6]:
        save_image(sample.name, pixels)
        save_image(sample.name.replace(".BMP", "-d.bmp"), cell.nucleus)
    cells = cytograde.screen(tmp_path, 0.201, single_cell=True, segmenter=segmenter).cells
    assert cells["image"].tolist() == [sample.name for sample, _, _ in herlev_cells[::6]]
