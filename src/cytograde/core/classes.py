"""The classes that a model distinguishes, and the grades under which they are reported."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

import numpy as np

from cytograde.core.names import normalize_name
from cytograde.core.palette import get_class_colors
from cytograde.core.types import Array

GRADES = ("NILM", "low-grade", "high-grade")
NON_CELL_LABEL = "not a cell"  # a reviewer's label for a leukocyte, debris or the like
GRADE_BY_CATEGORY = {
    "NILM": "NILM",
    "ASC-US": "low-grade",
    "LSIL": "low-grade",
    "ASC-H": "high-grade",
    "HSIL": "high-grade",
    "SCC": "high-grade",
    "AGC": "high-grade",
}
_LOW_GRADE_SEVERITY = 0.5


class Role(StrEnum):
    NORMAL = "normal"
    ABNORMAL = "abnormal"
    NON_EPITHELIAL = "non_epithelial"


@dataclass(frozen=True)
class CellClass:
    name: str
    role: Role
    grade: str  # the `grade` column's value; empty for a non-epithelial class
    color: str = "#808080"
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class ClassSchema:
    """A model's output classes, in the order of its probabilities."""

    classes: tuple[CellClass, ...]

    def __post_init__(self) -> None:
        if len(set(self.names)) < len(self.names):
            raise ValueError(f"the class names {self.names} are not unique")
        if any(bool(item.grade) == (item.role == Role.NON_EPITHELIAL) for item in self.classes):
            raise ValueError("every epithelial class, and no other, must have a grade")

    @classmethod
    def from_grades(cls, names: Sequence[str], normal_names: Collection[str]) -> ClassSchema:
        """Create a schema in which each class is its own grade."""
        roles = (Role.NORMAL if name in normal_names else Role.ABNORMAL for name in names)
        colors = get_class_colors(names)
        pairs = zip(names, roles, strict=True)
        return cls(tuple(CellClass(name, role, name, colors[name]) for name, role in pairs))

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(item.name for item in self.classes)

    @cached_property
    def grade_colors(self) -> dict[str, str]:
        return {item.grade: item.color for item in self.classes if item.grade}

    @property
    def grades(self) -> tuple[str, ...]:
        return tuple(self.grade_colors)

    @cached_property
    def normal_grades(self) -> tuple[str, ...]:
        """Empty if the model does not know which of its classes are normal."""
        return tuple(dict.fromkeys(c.grade for c in self.classes if c.role == Role.NORMAL))

    @cached_property
    def is_normal_grade(self) -> Array:
        return np.array([grade in self.normal_grades for grade in self.grades])

    @cached_property
    def grade_indices(self) -> Array:
        """Each class's index into `grades`, or -1 for a non-epithelial class."""
        return np.array([self.grades.index(c.grade) if c.grade else -1 for c in self.classes])

    @cached_property
    def grade_membership(self) -> Array:
        """A boolean matrix with a row per class and a column per grade."""
        return self.grade_indices[:, None] == np.arange(len(self.grades))

    @cached_property
    def categories(self) -> tuple[str, ...]:
        """Each class's Bethesda category, or an empty string if it is none."""
        return tuple(name if name in GRADE_BY_CATEGORY else "" for name in self.names)

    @cached_property
    def grade_severities(self) -> Array:
        """Each grade's weight in the ranking of cells, from 0 to 1."""
        is_low_grade = np.array(self.grades) == GRADES[1]
        return np.where(is_low_grade, _LOW_GRADE_SEVERITY, 1.0) * ~self.is_normal_grade

    def get_role_mask(self, role: Role) -> Array:
        return np.array([item.role == role for item in self.classes])

    def match_classes(self, label: str) -> Array:
        """Return the mask of the classes that have `label` as their name, alias or grade."""
        key = normalize_name(label)
        return np.array(
            [key in map(normalize_name, (c.name, c.grade, *c.aliases)) for c in self.classes]
        ) & bool(key)

    def compute_grade_probabilities(self, class_probabilities: Array) -> Array:
        """Sum the classes of each grade. A non-epithelial object is no lesion, so it is normal."""
        probabilities = class_probabilities @ self.grade_membership
        non_epithelial = class_probabilities @ self.get_role_mask(Role.NON_EPITHELIAL)
        probabilities[:, self.is_normal_grade.argmax()] += non_epithelial
        return probabilities

    def compute_abnormal_probability(self, grade_probabilities: Array) -> Array:
        if not self.normal_grades:
            return np.full(len(grade_probabilities), np.nan)
        return grade_probabilities @ ~self.is_normal_grade

    def compute_risk_scores(self, grade_probabilities: Array) -> Array:
        """Return the expected severity, which rises as probability moves to a higher grade."""
        return grade_probabilities @ self.grade_severities
