"""A classifier of segmented cells by their measurements, as `train` fits for a user's classes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cytograde.core.cell import Cell, stack_centers
from cytograde.core.classes import ClassSchema
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.estimators.layers import Layer, LayeredClassifier, apply_layers
from cytograde.features.catalog import RESOLUTION_INVARIANT_FEATURES
from cytograde.features.measure import measure_cell
from cytograde.imaging.dihedral import DIHEDRAL_TRANSFORMS, apply_dihedral_transform
from cytograde.imaging.normalization import NormalizedImage
from cytograde.imaging.patches import FoveatedPatchSampler
from cytograde.models.cell_classifier import average_transforms
from cytograde.models.operating_point import OperatingPoint
from cytograde.models.outliers import MahalanobisOutlierDetector
from cytograde.models.predictions import CellPredictions
from cytograde.runtime.onnx_session import OnnxNetwork

# Factors on the odds of being abnormal. `train` fits no thresholds for a user's classes.
_ABNORMAL_ODDS_FACTORS = {"sensitive": 3.0, "balanced": 1.0, "specific": 1 / 3}
_FORMAT_1_SAMPLER = FoveatedPatchSampler(center_mpp=0.42, radius_um=28)
FORMAT_1_OUTPUT_COUNTS = (3, 515)  # the log-odds, without and with the embedding


def compute_format_1_outputs(network: OnnxNetwork, image: NormalizedImage, centers: Array) -> Array:
    """Run the network of a format 1 file.

    Return the log-odds of abnormal to normal, of high-grade to low-grade and of a cell to anything
    else, followed by the embedding.
    """
    if not len(centers):
        return np.empty((0, FORMAT_1_OUTPUT_COUNTS[1]))
    patches = _FORMAT_1_SAMPLER.sample_patches(image, centers)
    patches = apply_dihedral_transform(patches, image.dihedral_transform)
    outputs = average_transforms(network, patches, DIHEDRAL_TRANSFORMS)
    normal, low, high, other = outputs[:, :4].T
    abnormal = np.logaddexp(low, high)
    log_odds = [abnormal - normal, high - low, np.logaddexp(abnormal, normal) - other]
    return np.column_stack([*log_odds, outputs[:, 4:]])


@dataclass(frozen=True)
class FeatureClassifier:
    """Its inputs are `features`, followed by `network`'s outputs or by the bundle's embedding."""

    classes: tuple[str, ...]
    normal_classes: tuple[str, ...]  # empty if that is unknown
    features: dict[str, str]  # column → unit, in the order of the inputs
    mpp: float  # of the training cells
    segmenter: str  # the source of the training cells' outlines
    classifier: LayeredClassifier
    outlier_detector: MahalanobisOutlierDetector
    miss_costs: tuple[float, ...]  # by class
    network: OnnxNetwork | None = None  # only in a format 1 file
    rejection_layers: tuple[Layer, ...] = ()  # from scaled inputs to a value above 0 for no cell

    @cached_property
    def schema(self) -> ClassSchema:
        return ClassSchema.from_grades(self.classes, self.normal_classes)

    @property
    def extra_input_count(self) -> int:
        return len(self.classifier.scaler.fill_values) - len(self.features)

    @property
    def uses_embedding(self) -> bool:
        return self.extra_input_count > 0 and self.network is None

    @property
    def required_mpp(self) -> float:
        """Texture must be measured on pixels as fine as those of the training cells."""
        return math.inf if RESOLUTION_INVARIANT_FEATURES.issuperset(self.features) else self.mpp

    def assign_classes(self, probabilities: Array, operating_point: str = "balanced") -> Array:
        factors = np.where(self.schema.is_normal_grade, 1, _ABNORMAL_ODDS_FACTORS[operating_point])
        costs = self.miss_costs
        decision = OperatingPoint(tuple(factors * costs), costs, costs)
        return decision.assign_classes(self.schema, probabilities, is_known_cell=True)

    def predict_rejections(self, inputs: Array) -> Array:
        if not self.rejection_layers:
            return np.zeros(len(inputs), bool)
        return apply_layers(self.rejection_layers, self.classifier.scaler(inputs))[:, 0] > 0

    def build_inputs(
        self,
        image: Image,
        normalized: NormalizedImage,
        cells: Sequence[Cell],
        measurements: Sequence[dict[str, float]],
        embeddings: Array,
    ) -> Array:
        """Collect the inputs, measuring again if the features need another pixel size."""
        names = tuple(self.features)
        if self.required_mpp not in (math.inf, image.mpp):
            measurements = [measure_cell(image, cell, names, self.mpp) for cell in cells]
        rows = [[row[name] for name in names] for row in measurements]
        extra = embeddings
        if self.network:
            extra = compute_format_1_outputs(self.network, normalized, stack_centers(cells))
        values = np.reshape(rows, (len(cells), len(names)))
        return np.hstack([values, extra[:, : self.extra_input_count]])

    def classify_inputs(
        self, inputs: Array, detected: CellPredictions, operating_point: str
    ) -> CellPredictions:
        """Replace the classes of the `detected` cells with this classifier's."""
        probabilities = self.classifier.predict_probabilities(inputs)
        return CellPredictions(
            self.schema,
            detected.centers,
            detected.detection_scores,
            probabilities,
            self.assign_classes(probabilities, operating_point),
            detected.embeddings,
            self.outlier_detector.is_outlier(self.classifier.scaler(inputs)),
        )
