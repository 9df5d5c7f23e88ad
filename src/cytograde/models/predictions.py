"""What a model says about the objects in one image."""

from dataclasses import dataclass

import numpy as np

from cytograde.core.classes import ClassSchema
from cytograde.core.types import Array


@dataclass(frozen=True)
class CellPredictions:
    """Each array has one row per object."""

    schema: ClassSchema
    centers: Array  # (x, y) in the image
    detection_scores: Array  # 1 for an object that was given rather than detected
    class_probabilities: Array
    class_indices: Array  # the decision at the operating point
    embeddings: Array  # zeros for an object that the prefilter settled
    is_outlier: Array

    @classmethod
    def create_empty(cls, schema: ClassSchema, embedding_size: int) -> CellPredictions:
        return cls(
            schema,
            np.empty((0, 2)),
            np.empty(0),
            np.empty((0, len(schema.classes))),
            np.empty(0, int),
            np.empty((0, embedding_size)),
            np.empty(0, bool),
        )

    def __len__(self) -> int:
        return len(self.centers)

    def __getitem__(self, rows: Array | list[int]) -> CellPredictions:
        return CellPredictions(
            self.schema,
            self.centers[rows],
            self.detection_scores[rows],
            self.class_probabilities[rows],
            self.class_indices[rows],
            self.embeddings[rows],
            self.is_outlier[rows],
        )

    @property
    def grade_indices(self) -> Array:
        """Indices into `schema.grades`, or -1 for a non-epithelial object."""
        return self.schema.grade_indices[self.class_indices]

    @property
    def grade_probabilities(self) -> Array:
        return self.schema.compute_grade_probabilities(self.class_probabilities)

    @property
    def risk_scores(self) -> Array:
        return self.schema.compute_risk_scores(self.grade_probabilities)
