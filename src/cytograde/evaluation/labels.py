"""What a data set's labels mean in terms of a model's classes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from cytograde.core.classes import GRADE_BY_CATEGORY, GRADES, ClassSchema, Role
from cytograde.core.errors import InputError
from cytograde.core.names import index_by_normalized_name, normalize_name
from cytograde.datasets.cohort import Cohort
from cytograde.datasets.labels import NILM, NON_EPITHELIAL, parse_label

_NORMAL_NAME = re.compile(r"(nilm|nsil|nor|normal|negative|benign|healthy)([\W_].*)?", re.I)


def _is_normal_name(name: str) -> bool:
    diagnosis = parse_label(name)
    return diagnosis.grade == NILM if diagnosis else bool(_NORMAL_NAME.fullmatch(name))


def resolve_normal_classes(cohort: Cohort, names: Sequence[str]) -> tuple[str, ...]:
    """Return the classes in `names`, or else those with a normal name, unless that is all."""
    normal = cohort.resolve_classes(names) or tuple(filter(_is_normal_name, cohort.classes))
    return () if set(normal) == set(cohort.classes) else normal


@dataclass(frozen=True)
class GroundTruth:
    """A label's meaning. A field is empty if the label does not determine it."""

    role: str = ""  # a `Role`
    bethesda_grade: str = ""  # a member of GRADES
    grade: str = ""  # one of the model's grades, which are a user's own classes in a user's model
    category: str = ""

    @property
    def severity(self) -> tuple[bool, int, int]:
        """A sort key, for the label of an image or a case that has several."""
        return (
            self.role == Role.ABNORMAL,
            ("", *GRADES).index(self.bethesda_grade),
            ("", *GRADE_BY_CATEGORY).index(self.category),
        )


@cache
def resolve_label(label: str, schema: ClassSchema) -> GroundTruth:
    """Interpret `label`. Raise InputError if it is neither a diagnosis nor one of the grades."""
    grade = index_by_normalized_name(schema.grades).get(normalize_name(label), "")
    diagnosis = parse_label(label)
    if diagnosis is None:
        if not grade:
            raise InputError(
                f"the label {label!r} is neither a Bethesda term nor one of the model's classes: "
                f"{', '.join(schema.grades)}"
            )
        role = Role.NORMAL if grade in schema.normal_grades else Role.ABNORMAL
        return GroundTruth(role.value if schema.normal_grades else "", grade=grade)
    if diagnosis.is_ambiguous:
        return GroundTruth(grade=grade)
    if diagnosis.grade == NON_EPITHELIAL:
        return GroundTruth(Role.NON_EPITHELIAL.value, grade=grade)
    synonyms = [name for name in schema.grades if parse_label(name) == diagnosis]
    grade = grade or (synonyms[0] if len(synonyms) == 1 else "")
    return GroundTruth(
        (Role.ABNORMAL if diagnosis.is_abnormal else Role.NORMAL).value,
        diagnosis.grade if diagnosis.grade in GRADES else "",
        grade or (diagnosis.grade if diagnosis.grade in schema.grades else ""),
        diagnosis.category or "",
    )
