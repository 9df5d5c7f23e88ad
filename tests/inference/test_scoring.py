import numpy as np
import pytest

from cytograde.inference import scoring


def compute_slide_score(risks, seed=0):
    """Scatter the cells at 1,000 per mm²."""
    centers_um = np.random.default_rng(seed).uniform(0, np.sqrt(len(risks) * 1000), (len(risks), 2))
    return scoring.compute_score(scoring.compute_region_risks(risks, centers_um), len(risks))


def sample_normal_risks(count):
    return np.random.default_rng(count).beta(0.3, 10, count)


def test_score_does_not_grow_with_cell_count():
    small, large = (compute_slide_score(sample_normal_risks(count)) for count in (2000, 50_000))
    assert large == pytest.approx(small, rel=0.15)


def test_twenty_high_grade_cells_raise_score_of_large_slide():
    normal = sample_normal_risks(50_000)
    spiked = np.append(normal, np.full(20, 0.95))
    assert compute_slide_score(spiked) > 1.1 * compute_slide_score(normal)


def test_clump_counts_as_its_most_suspicious_cell():
    rng = np.random.default_rng(0)
    risks, clump = rng.uniform(0.8, 0.95, 20), rng.uniform(0, 15, (20, 2))
    assert scoring.compute_region_risks(risks, clump).tolist() == [risks.max()]
    assert len(scoring.compute_region_risks(risks, np.arange(40).reshape(20, 2) * 50)) == 20


@pytest.mark.parametrize(
    ("count", "preparation", "confirmed", "expected"),
    [
        (4999, "liquid-based", False, "too few cells"),
        (5000, "liquid-based", False, "adequate"),
        (7999, "conventional", False, "too few cells"),
        (8000, "conventional", False, "adequate"),
        (4999, None, False, "too few cells"),
        (7999, None, False, "adequate if liquid-based"),
        (8000, None, True, "adequate"),
        (3, "conventional", True, scoring.CONFIRMED_ADEQUACY),
    ],
)
def test_adequacy_follows_bethesda_cellularity(count, preparation, confirmed, expected):
    assert scoring.assess_adequacy(count, preparation, confirmed) == expected
