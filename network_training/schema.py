"""The trained classes as cytograde's `ClassSchema`."""

from cytograde.core.classes import (
    GRADE_BY_CATEGORY,
    GRADES,
    NON_CELL_LABEL,
    CellClass,
    ClassSchema,
    Role,
)
from cytograde.core.palette import get_class_colors
from network_training import labels


def create_schema() -> ClassSchema:
    colors = get_class_colors(GRADES)
    classes = []
    for name in labels.CLASS_NAMES:
        if grade := GRADE_BY_CATEGORY.get(name):
            role = Role.NORMAL if grade == GRADES[0] else Role.ABNORMAL
            classes.append(CellClass(name, role, grade, colors[grade]))
        else:
            classes.append(CellClass(name, Role.NON_EPITHELIAL, "", aliases=(NON_CELL_LABEL,)))
    return ClassSchema(tuple(classes))


SCHEMA = create_schema()
