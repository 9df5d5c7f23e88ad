"""The network classifier: from a patch around each detection to class probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cytograde.core.activations import softmax
from cytograde.core.classes import ClassSchema, Role
from cytograde.core.types import Array
from cytograde.estimators.layers import Layer, apply_layers
from cytograde.imaging.dihedral import apply_dihedral_transform
from cytograde.imaging.normalization import NORMALIZED_MPP, NormalizedImage
from cytograde.imaging.patches import FoveatedPatchSampler
from cytograde.models.context import compute_context, find_neighbors
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT, OperatingPoint
from cytograde.models.outliers import MahalanobisOutlierDetector
from cytograde.models.predictions import CellPredictions
from cytograde.runtime.onnx_session import OnnxNetwork

_EXTRA_TRANSFORMS = (2, 5, 7)
_MIN_GRADE_PROBABILITY = 0.5
_SCORE_RANGE = (0.01, 0.9)  # a detection score says no more outside this range


@dataclass(frozen=True)
class ClassifierThresholds:
    detection_weight: float  # of the detector's log-odds, in those of being epithelial
    # The prefilter settles an object if it is this unlikely to be abnormal...
    prefilter_max_abnormal: float
    # ...and at least this likely to be either normal or non-epithelial.
    prefilter_min_confidence: float
    # Test-time augmentation applies if the probability of being abnormal is in this range.
    augmentation_range: tuple[float, float]
    context_weights: tuple[float, ...]  # by grade: the logit per share of the neighbors


def compute_detection_log_odds(detection_scores: Array) -> Array:
    scores = np.clip(detection_scores, *_SCORE_RANGE)
    return np.log(scores / (1 - scores))


def compute_grade_evidence(schema: ClassSchema, logits: Array, detection_scores: Array) -> Array:
    """Return uncalibrated grade probabilities, which sum to that of being an epithelial cell."""
    non_epithelial = schema.get_role_mask(Role.NON_EPITHELIAL)
    evidence = np.outer(compute_detection_log_odds(detection_scores), non_epithelial)
    return softmax(logits - evidence) @ schema.grade_membership


def average_transforms(network: OnnxNetwork, patches: Array, transforms: Sequence[int]) -> Array:
    outputs = [network(apply_dihedral_transform(patches, transform)) for transform in transforms]
    return np.mean(outputs, axis=0, dtype=float)


@dataclass(frozen=True)
class CellClassifier:
    schema: ClassSchema
    sampler: FoveatedPatchSampler
    network: OnnxNetwork  # outputs a logit per class, followed by a standardized embedding
    prefilter: OnnxNetwork | None  # a small network with the same logits
    layers: tuple[Layer, ...]  # from the network's outputs to calibrated or fine-tuned logits
    outlier_detector: MahalanobisOutlierDetector  # of the embedding
    thresholds: ClassifierThresholds
    operating_points: dict[str, OperatingPoint]

    @property
    def embedding_size(self) -> int:
        return len(self.outlier_detector.whitening)

    def _is_plainly_benign(self, logits: Array) -> Array:
        probabilities = softmax(logits)
        normal, abnormal, other = (probabilities @ self.schema.get_role_mask(role) for role in Role)
        is_confident = np.maximum(normal, other) >= self.thresholds.prefilter_min_confidence
        return is_confident & (abnormal <= self.thresholds.prefilter_max_abnormal)

    def apply_test_time_augmentation(
        self, patches: Array, outputs: Array, detection_scores: Array
    ) -> Array:
        """Average `outputs` with three more dihedral transforms where that may change the grade."""
        logits, (low, high) = (
            outputs[:, : len(self.schema.classes)],
            self.thresholds.augmentation_range,
        )
        # A strong detection says nothing about the grade, but a weak one is rarely a cell.
        evidence = compute_grade_evidence(self.schema, logits, np.minimum(detection_scores, 0.5))
        abnormal = evidence @ ~self.schema.is_normal_grade
        if (uncertain := (low < abnormal) & (abnormal < high)).any():
            extra = average_transforms(self.network, patches[uncertain], _EXTRA_TRANSFORMS)
            count = len(_EXTRA_TRANSFORMS)
            outputs[uncertain] = (outputs[uncertain] + count * extra) / (count + 1)
        return outputs

    def compute_outputs(
        self,
        image: NormalizedImage,
        centers: Array,
        detection_scores: Array | None = None,
        use_prefilter: bool = False,
    ) -> Array:
        """Return the logits and the embedding at each (x, y) of `centers`."""
        class_count = len(self.schema.classes)
        outputs = np.zeros((len(centers), class_count + self.embedding_size))
        if not len(centers):
            return outputs
        patches = self.sampler.sample_patches(image, centers)
        patches = apply_dihedral_transform(patches, image.dihedral_transform)
        pending = np.ones(len(centers), bool)
        if use_prefilter and self.prefilter:
            outputs[:, :class_count] = self.prefilter(patches)[:, :class_count]
            pending = ~self._is_plainly_benign(outputs[:, :class_count])
        if pending.any():
            scores = np.ones(len(centers)) if detection_scores is None else detection_scores
            patches = patches[pending]
            first = self.network(patches).astype(float)
            outputs[pending] = self.apply_test_time_augmentation(patches, first, scores[pending])
        return outputs

    def compute_outputs_in_context(
        self,
        image: NormalizedImage,
        centers: Array,
        detection_scores: Array,
        indices: Array,
        use_prefilter: bool = False,
    ) -> Array:
        """Return the outputs of the objects at `indices`, with their neighbors' effect included."""
        class_count, centers_um = len(self.schema.classes), centers / image.scale * NORMALIZED_MPP
        needed = np.unique(find_neighbors(centers_um, indices)[1])
        scores = detection_scores[needed]
        outputs = self.compute_outputs(image, centers[needed], scores, use_prefilter)
        logits, rows = outputs[:, :class_count], np.searchsorted(needed, indices)
        evidence = compute_grade_evidence(self.schema, logits, scores)
        context = compute_context(centers_um[needed], evidence, rows)
        outputs = outputs[rows]
        grade_logits = context * self.thresholds.context_weights
        outputs[:, :class_count] += grade_logits @ self.schema.grade_membership.T
        return outputs

    def compute_probabilities(self, outputs: Array, detection_scores: Array) -> Array:
        evidence = self.thresholds.detection_weight * compute_detection_log_odds(detection_scores)
        non_epithelial = self.schema.get_role_mask(Role.NON_EPITHELIAL)
        return softmax(apply_layers(self.layers, outputs) - np.outer(evidence, non_epithelial))

    def classify_outputs(
        self,
        outputs: Array,
        centers: Array,
        detection_scores: Array | None = None,
        operating_point: str = DEFAULT_OPERATING_POINT,
    ) -> CellPredictions:
        """Decide each object's class. Without `detection_scores`, each is known to be a cell."""
        scores = np.ones(len(outputs)) if detection_scores is None else detection_scores
        probabilities = self.compute_probabilities(outputs, scores)
        class_indices = self.operating_points[operating_point].assign_classes(
            self.schema, probabilities, is_known_cell=detection_scores is None
        )
        embeddings = outputs[:, len(self.schema.classes) :]
        grade_probabilities = self.schema.compute_grade_probabilities(probabilities)
        assigned = grade_probabilities[
            np.arange(len(outputs)), self.schema.grade_indices[class_indices]
        ]
        # A large embedding is mostly that of a plainly abnormal cell, so distance alone predicts
        # few errors.
        is_outlier = self.outlier_detector.is_outlier(embeddings) | (
            assigned < _MIN_GRADE_PROBABILITY
        )
        return CellPredictions(
            self.schema, centers, scores, probabilities, class_indices, embeddings, is_outlier
        )
