"""The decision from class probabilities to one class."""

from dataclasses import dataclass

import numpy as np

from cytograde.core.classes import ClassSchema, Role
from cytograde.core.types import Array

OPERATING_POINTS = ("sensitive", "balanced", "specific")
DEFAULT_OPERATING_POINT = "balanced"


@dataclass(frozen=True)
class OperatingPoint:
    """Weights on the probabilities at each of four successive choices."""

    abnormal_weights: tuple[float, ...]  # by class: abnormal, or not
    grade_weights: tuple[float, ...]  # by grade: which grade on that side
    category_weights: tuple[float, ...]  # by class: which class within that grade
    normal_weight: float = 1.0  # if not abnormal: a normal cell, or non-epithelial

    def assign_classes(
        self, schema: ClassSchema, probabilities: Array, is_known_cell: bool = False
    ) -> Array:
        """Return a class index per row. With `is_known_cell`, none is non-epithelial."""
        normal, abnormal, non_epithelial = map(schema.get_role_mask, Role)
        weighted = probabilities * self.abnormal_weights
        is_abnormal = weighted @ abnormal > weighted @ ~abnormal
        grade_scores = probabilities @ schema.grade_membership * self.grade_weights
        is_on_side = is_abnormal[:, None] != schema.is_normal_grade
        grades = np.where(is_on_side, grade_scores, -1).argmax(axis=1)
        if not is_known_cell:
            is_cell = (
                self.normal_weight * (probabilities @ normal) >= probabilities @ non_epithelial
            )
            grades = np.where(is_abnormal | is_cell, grades, -1)
        is_in_grade = grades[:, None] == schema.grade_indices
        return np.where(is_in_grade, probabilities * self.category_weights, -1).argmax(axis=1)
