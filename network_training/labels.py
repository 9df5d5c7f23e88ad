"""The classifier's classes. A label is a bit mask of the classes that an object may belong to."""

from enum import StrEnum

import numpy as np
from numpy.typing import ArrayLike, NDArray

CLASS_NAMES = (
    "NILM", "ASC-US", "LSIL", "ASC-H", "HSIL", "SCC", "AGC", "leukocyte or debris", "artifact",
)  # fmt: skip
CLASS_BITS = {name: 1 << index for index, name in enumerate(CLASS_NAMES)}
NILM, ASC_US, LSIL, ASC_H, HSIL, SCC, AGC, DEBRIS, ARTIFACT = CLASS_BITS.values()
LOW_GRADE = ASC_US | LSIL
SQUAMOUS_HIGH_GRADE = ASC_H | HSIL | SCC
HIGH_GRADE = SQUAMOUS_HIGH_GRADE | AGC
ABNORMAL = LOW_GRADE | HIGH_GRADE
EPITHELIAL = NILM | ABNORMAL
NON_EPITHELIAL = DEBRIS | ARTIFACT
BENIGN = NILM | DEBRIS
UNLABELLED = EPITHELIAL | DEBRIS


class Annotation(StrEnum):
    """What an image's annotation says of the objects that have no mark."""

    COMPLETE = "complete"  # nearly every epithelial nucleus is marked
    BENIGN = "benign"  # nothing unmarked is abnormal
    BAG = "bag"  # at least one cell has the image's label
    PARTIAL = "partial"  # nothing is known
    FOREIGN = "foreign"  # not Pap cytology


def expand_labels(labels: ArrayLike) -> NDArray[np.bool_]:
    """Convert bit masks to boolean arrays with one column per class."""
    return np.asarray(labels)[..., None] >> np.arange(len(CLASS_NAMES)) & 1 > 0
