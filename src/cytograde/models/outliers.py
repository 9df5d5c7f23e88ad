"""Detection of cells that lie outside the training distribution."""

from dataclasses import dataclass

import numpy as np

from cytograde.core.types import Array

_VARIANCE_FLOOR = 0.05  # keeps nearly collinear inputs from dominating the distance


@dataclass(frozen=True)
class MahalanobisOutlierDetector:
    """A threshold on the Mahalanobis distance of standardized inputs from the origin."""

    whitening: Array
    threshold: Array

    @classmethod
    def fit(cls, inputs: Array, coverage: float = 0.995) -> MahalanobisOutlierDetector:
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(inputs.T)))
        whitening = axes / np.sqrt(variances + _VARIANCE_FLOOR)
        return cls(whitening, np.quantile(np.linalg.norm(inputs @ whitening, axis=1), [coverage]))

    def is_outlier(self, inputs: Array) -> Array:
        return np.linalg.norm(inputs @ self.whitening, axis=1) > self.threshold
