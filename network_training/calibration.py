"""Fit the calibration and the operating points on predictions for held-out images."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import differential_evolution, minimize, minimize_scalar
from scipy.special import log_softmax, logsumexp, softmax

from cytograde.core.classes import (
    Role,
)
from cytograde.core.types import Array
from cytograde.models.cell_classifier import compute_detection_log_odds
from cytograde.models.operating_point import OperatingPoint
from network_training import labels
from network_training.labels import Annotation
from network_training.schema import SCHEMA
from network_training.validation import ValidationSet

_PREFILTER_MISS_RATE = 0.005  # of the abnormal cells
# Metric → its goal, the shortfall that counts as one unit of loss, and its priority.
_GOALS = {
    "cric_high_sensitivity": (0.90, 0.02, 3),
    "mendeley_false_high_per_field": (0.2, -0.07, 2),
    "cric_low_sensitivity": (0.78, 0.03, 1),
    "cric_specificity": (0.90, 0.02, 1),
    "cric_f1": (0.84, 0.02, 1),
    "cric_balanced_accuracy": (0.88, 0.02, 1),
    "mendeley_normal_fraction": (0.96, 0.015, 1),
    "mendeley_cells_per_field": (7, 0.5, 1),
    "lbc_sensitivity": (0.85, 0.04, 1),
    "lbc_false_positive_rate": (0.10, -0.04, 1),
    "sipakmed_specificity": (0.88, 0.03, 1),
    "sipakmed_crop_sensitivity": (0.85, 0.03, 1),
    "sipakmed_field_sensitivity": (0.75, 0.04, 1),
    "herlev_accuracy": (0.82, 0.03, 1),
}
# Many unmarked objects are real cells, so the fitted log-odds of being non-epithelial are too high.
# Without this, a cell in a dense group gets a low p_abnormal although it is graded abnormal.
_NON_EPITHELIAL_DISCOUNT = 2.0
# For the same reason, the fitted effect of high-grade neighbors is too low.
_HIGH_GRADE_CONTEXT_BONUS = 2.5
_CATEGORY_BALANCE = 0.6  # At 1, the rare SCC takes most liquid-based HSIL.
_SENSITIVE_COST_RATIO = 6  # of a miss to a false alarm, relative to the balanced point's
_IS_NON_EPITHELIAL = SCHEMA.get_role_mask(Role.NON_EPITHELIAL)
_IS_ABNORMAL = SCHEMA.get_role_mask(Role.ABNORMAL)


@dataclass(frozen=True)
class Calibration:
    scale: float
    bias: Array
    detection_weight: float
    context_weights: Array  # by grade

    def compute_logits(self, data: ValidationSet) -> Array:
        evidence = self.detection_weight * compute_detection_log_odds(data.peaks.score.to_numpy())
        logits = data.logits + data.context * self.context_weights @ SCHEMA.grade_membership.T
        return self.scale * logits + self.bias - np.outer(evidence, _IS_NON_EPITHELIAL)


def fit_calibration(data: ValidationSet) -> Calibration:
    """Maximize the likelihood over a temperature, two biases and the weights of other evidence."""
    annotation = data.peaks.annotation
    label = np.select(
        [annotation == Annotation.COMPLETE, annotation == Annotation.BENIGN],
        [labels.NON_EPITHELIAL, labels.BENIGN | labels.ARTIFACT],
        0,
    )
    matched = data.marks[data.marks.peak >= 0]
    label[matched.peak] = matched.label
    allowed = labels.expand_labels(label[label > 0])
    # Each source counts by the square root of its size, so that none decides alone.
    sources = data.peaks.source[label > 0]
    weights = sources.map(sources.value_counts()).to_numpy(float) ** -0.5

    def create(values: Array) -> Calibration:
        bias = values[1] * _IS_ABNORMAL + values[2] * _IS_NON_EPITHELIAL
        return Calibration(float(values[0]), bias, float(values[3]), values[4:])

    def compute_loss(values: Array) -> float:
        log_probabilities = log_softmax(create(values).compute_logits(data)[label > 0], axis=1)
        return -np.average(logsumexp(log_probabilities, axis=1, b=allowed), weights=weights)

    values = minimize(compute_loss, [1, 0, 0, 0.5, 0, 0, 0], method="L-BFGS-B").x
    values[2] -= _NON_EPITHELIAL_DISCOUNT
    values[-1] += _HIGH_GRADE_CONTEXT_BONUS
    return create(values)


class MetricComputer:
    """Approximates `cytograde evaluate` from class decisions alone, fast enough to optimize."""

    def __init__(self, data: ValidationSet) -> None:
        marks, peaks, images = data.marks, data.peaks, data.images
        self._peak, self._is_crop = marks.peak.to_numpy(), marks.is_crop.to_numpy(bool)
        label = marks.label.to_numpy()
        self._grade = np.select([label & labels.NILM > 0, label & labels.HIGH_GRADE > 0], [0, 2], 1)
        self._marks = {
            name: (marks.source == name).to_numpy() for name in ("cric", "sipakmed", "herlev")
        }
        self._is_cric_peak = (peaks.source == "cric").to_numpy()
        is_normal = (images.source == "mendeley") & (images.annotation == Annotation.BENIGN)
        self._normal_field_count = is_normal.sum()
        self._is_normal_peak = peaks.image.isin(images.index[is_normal]).to_numpy()
        lbc = images[images.source == "lbc"]
        self._lbc_abnormal = lbc.index[lbc.stratum.isin(["LSIL", "HSIL", "SCC", "AGC"])]
        self._lbc_benign = lbc.index[lbc.stratum.isin(["clue-cells", "trichomonas", "actinomyces"])]
        self._image, self._image_count = peaks.image.to_numpy(), images.index.max() + 1

    def __call__(self, classes: Array) -> dict[str, float]:
        grades = SCHEMA.grade_indices[classes]
        predicted, true = np.append(grades, -1)[self._peak], self._grade
        predicted = np.where(self._is_crop, np.maximum(predicted, 0), predicted)
        cric, sipakmed, herlev = self._marks.values()
        is_found, is_abnormal = predicted >= 0, predicted > 0
        normal_grades = grades[self._is_normal_peak]
        is_flagged = np.bincount(self._image, grades > 0, self._image_count) > 0
        detection_count = (grades[self._is_cric_peak] >= 0).sum()
        recalls = [(predicted == g)[cric & is_found & (true == g)].mean() for g in range(3)]
        return {
            "cric_high_sensitivity": is_abnormal[cric & (true == 2)].mean(),
            "cric_low_sensitivity": is_abnormal[cric & (true == 1)].mean(),
            "cric_specificity": 1 - is_abnormal[cric & is_found & (true == 0)].mean(),
            "cric_f1": 2 * is_found[cric].sum() / (cric.sum() + detection_count),
            "cric_balanced_accuracy": np.mean(recalls),
            "mendeley_false_high_per_field": (normal_grades == 2).sum() / self._normal_field_count,
            "mendeley_normal_fraction": (normal_grades == 0).sum() / (normal_grades >= 0).sum(),
            "mendeley_cells_per_field": (normal_grades >= 0).sum() / self._normal_field_count,
            "lbc_sensitivity": is_flagged[self._lbc_abnormal].mean(),
            "lbc_false_positive_rate": is_flagged[self._lbc_benign].mean(),
            "sipakmed_specificity": 1 - is_abnormal[sipakmed & is_found & (true == 0)].mean(),
            "sipakmed_crop_sensitivity": is_abnormal[sipakmed & self._is_crop & (true > 0)].mean(),
            "sipakmed_field_sensitivity": is_abnormal[
                sipakmed & ~self._is_crop & (true > 0)
            ].mean(),
            "herlev_accuracy": (predicted == true)[herlev].mean(),
        }


def _compute_goal_loss(metrics: dict[str, float], miss_cost: float = 1.0) -> float:
    total = 0.0
    for name, (goal, unit, priority) in _GOALS.items():
        weight = priority * (miss_cost if name.endswith("sensitivity") else 1)
        total += weight * np.logaddexp(0, 2 * (goal - np.nan_to_num(metrics[name])) / unit)
    return total


def _fit_category_weights(data: ValidationSet, probabilities: Array) -> tuple[float, ...]:
    """Divide by each class's mean probability within its grade, which balances the categories."""
    rows = data.marks.peak[(data.marks.peak >= 0) & (data.marks.source == "cric")]
    frequencies = probabilities[rows].mean(axis=0)
    # AGC has no cell labels to fit on, so it takes the weight of a typical high-grade category.
    frequencies[labels.CLASS_NAMES.index("AGC")] = frequencies[labels.CLASS_NAMES.index("ASC-H")]
    return tuple(((frequencies.max() / frequencies) ** _CATEGORY_BALANCE).tolist())


def fit_operating_points(data: ValidationSet, probabilities: Array) -> dict[str, OperatingPoint]:
    compute_metrics = MetricComputer(data)
    category_weights = _fit_category_weights(data, probabilities)
    # No weight within the bounds changes the decision on a plainly benign object.
    benign = np.maximum(probabilities[:, 0], probabilities @ _IS_NON_EPITHELIAL)
    open_probabilities = probabilities[is_open := benign < 0.99]

    def create(log_weights: Array) -> OperatingPoint:
        low, high, other, high_grade, normal = np.exp(log_weights).tolist()
        weights = np.array([1, low, high, other])[SCHEMA.grade_indices]
        return OperatingPoint(tuple(weights.tolist()), (1, 1, high_grade), category_weights, normal)

    def compute_loss(point: OperatingPoint, miss_cost: float = 1.0) -> float:
        classes = probabilities.argmax(axis=1)
        classes[is_open] = point.assign_classes(SCHEMA, open_probabilities)
        return _compute_goal_loss(compute_metrics(classes), miss_cost)

    bounds = [(-1, 2), (-1, 2.5), (-0.5, 3), (-1, 1), (-2, 0.5)]
    options = {"popsize": 6, "maxiter": 25, "polish": False, "rng": 0}
    balanced = create(
        differential_evolution(lambda x: compute_loss(create(x)), bounds, **options).x
    )

    def shift(log_factor: float) -> OperatingPoint:
        weights = np.multiply(balanced.abnormal_weights, np.exp(log_factor * _IS_ABNORMAL))
        return replace(balanced, abnormal_weights=tuple(weights.tolist()))

    def fit_shift(miss_cost: float, bounds: tuple[float, float]) -> OperatingPoint:
        return shift(minimize_scalar(lambda x: compute_loss(shift(x), miss_cost), bounds=bounds).x)

    return {
        "sensitive": fit_shift(_SENSITIVE_COST_RATIO, (0.7, 2.5)),
        "balanced": balanced,
        "specific": fit_shift(1 / _SENSITIVE_COST_RATIO, (-2.5, -0.7)),
    }


def fit_prefilter_threshold(
    data: ValidationSet, probabilities: Array, point: OperatingPoint
) -> float:
    """Let the prefilter settle as much as it can while it keeps nearly every abnormal call."""
    is_abnormal = _IS_ABNORMAL[point.assign_classes(SCHEMA, probabilities)]
    scores = softmax(data.prefilter_logits[is_abnormal], axis=1) @ _IS_ABNORMAL
    return float(np.quantile(scores, _PREFILTER_MISS_RATE)) if len(scores) else 0.0
