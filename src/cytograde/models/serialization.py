"""A bundle's parts as JSON values and named arrays.

Every string literal here is part of the file format, and must not follow a rename in the code.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cytograde.core.classes import CellClass, ClassSchema, Role
from cytograde.core.types import Array
from cytograde.estimators.layers import (
    DenseLayer,
    FeatureScaler,
    Layer,
    LayeredClassifier,
    NearestNeighborsLayer,
    RbfLayer,
    ReluLayer,
    TreeEnsembleLayer,
)
from cytograde.imaging.patches import FoveatedPatchSampler
from cytograde.models.cell_classifier import CellClassifier, ClassifierThresholds
from cytograde.models.detector import NucleusDetector
from cytograde.models.feature_classifier import FeatureClassifier
from cytograde.models.operating_point import OPERATING_POINTS, OperatingPoint
from cytograde.models.outliers import MahalanobisOutlierDetector
from cytograde.models.segmenter import CellSegmenter
from cytograde.runtime.onnx_session import OnnxNetwork

_LAYER_TYPES: dict[str, type] = {
    "dense": DenseLayer,
    "rectifier": ReluLayer,
    "kernel": RbfLayer,
    "neighbours": NearestNeighborsLayer,
    "trees": TreeEnsembleLayer,
}
_LAYER_NAMES = {layer_type: name for name, layer_type in _LAYER_TYPES.items()}
# For each type: key in the file → attribute name.
_KEYS: dict[type, dict[str, str]] = {
    FeatureScaler: {
        "logged": "log_mask",
        "fill": "fill_values",
        "centre": "mean",
        "spread": "scale",
    },
    MahalanobisOutlierDetector: {"whitening": "whitening", "limit": "threshold"},
    DenseLayer: {"weights": "weights", "bias": "bias"},
    ReluLayer: {},
    RbfLayer: {"support": "support_vectors", "gammas": "gammas"},
    NearestNeighborsLayer: {
        "cells": "training_inputs",
        "votes": "votes",
        "count": "neighbor_count",
    },
    TreeEnsembleLayer: {
        "features": "split_features",
        "thresholds": "thresholds",
        "leaves": "leaf_values",
    },
    FoveatedPatchSampler: {"center_mpp": "center_mpp", "radius_um": "radius_um"},
    CellClass: {key: key for key in ("name", "role", "grade", "color", "aliases")},
    ClassifierThresholds: {
        "detection_weight": "detection_weight",
        "prefilter_max_abnormal": "prefilter_max_abnormal",
        "prefilter_min_confidence": "prefilter_min_confidence",
        "augmentation_range": "augmentation_range",
        "context_weights": "context_weights",
    },
    OperatingPoint: {
        "abnormal_weights": "abnormal_weights",
        "grade_weights": "grade_weights",
        "category_weights": "category_weights",
        "normal_weight": "normal_weight",
    },
}
_MAX_PATCH_RADIUS_UM = 55  # a tile's margin must hold the whole patch


def _encode_fields(part: object) -> dict[str, Any]:
    return {key: getattr(part, attribute) for key, attribute in _KEYS[type(part)].items()}


def _decode_fields(part_type: Any, values: dict[str, Any], prefix: str = "") -> Any:
    fields = {attribute: values[prefix + key] for key, attribute in _KEYS[part_type].items()}
    return part_type(**{k: tuple(v) if isinstance(v, list) else v for k, v in fields.items()})


def _decode_sampler(values: dict[str, Any]) -> FoveatedPatchSampler:
    sampler = _decode_fields(FoveatedPatchSampler, values)
    if not 0 < sampler.center_mpp < sampler.radius_um <= _MAX_PATCH_RADIUS_UM:
        raise ValueError(f"its patch specification {values} is out of range")
    return sampler


@dataclass
class ModelContents:
    header: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, Array] = field(default_factory=dict)

    def add_arrays(self, prefix: str, part: object) -> None:
        for key, value in _encode_fields(part).items():
            self.arrays[f"{prefix}.{key}"] = np.ascontiguousarray(value)

    def add_layers(self, prefix: str, layers: tuple[Layer, ...]) -> list[str]:
        for index, layer in enumerate(layers):
            self.add_arrays(f"{prefix}{index}", layer)
        return [_LAYER_NAMES[type(layer)] for layer in layers]

    def get_layers(self, prefix: str, names: list[str]) -> tuple[Layer, ...]:
        return tuple(
            _decode_fields(_LAYER_TYPES[name], self.arrays, f"{prefix}{index}.")
            for index, name in enumerate(names)
        )

    def add_network(self, key: str, network: OnnxNetwork | None) -> None:
        self.arrays[key] = np.frombuffer(network.graph if network else b"", np.uint8)

    def get_network(self, key: str) -> OnnxNetwork:
        return OnnxNetwork(self.arrays[key].tobytes())

    def get_optional_network(self, key: str) -> OnnxNetwork | None:
        return self.get_network(key) if self.arrays[key].size else None

    def add_detector(self, detector: NucleusDetector) -> None:
        self.header["detector"] = {"min_score": detector.min_score}
        self.add_network("detector.network", detector.network)

    def get_detector(self) -> NucleusDetector:
        min_score = float(self.header["detector"]["min_score"])
        return NucleusDetector(self.get_network("detector.network"), min_score)

    def add_segmenter(self, segmenter: CellSegmenter) -> None:
        self.header["cell_segmenter"] = {"patch": _encode_fields(segmenter.sampler)}
        self.add_network("cell_segmenter.network", segmenter.network)

    def get_segmenter(self) -> CellSegmenter:
        sampler = _decode_sampler(self.header["cell_segmenter"]["patch"])
        return CellSegmenter(self.get_network("cell_segmenter.network"), sampler)

    def add_cell_classifier(self, classifier: CellClassifier) -> None:
        points = classifier.operating_points
        self.header["cell_classifier"] = {
            "classes": list(map(_encode_fields, classifier.schema.classes)),
            "patch": _encode_fields(classifier.sampler),
            "layers": self.add_layers("cell_classifier.layer", classifier.layers),
            "thresholds": _encode_fields(classifier.thresholds),
            "operating_points": {name: _encode_fields(point) for name, point in points.items()},
        }
        self.add_network("cell_classifier.network", classifier.network)
        self.add_network("cell_classifier.prefilter", classifier.prefilter)
        self.add_arrays("cell_classifier.familiarity", classifier.outlier_detector)

    def get_cell_classifier(self) -> CellClassifier:
        section = self.header["cell_classifier"]
        classes = (item | {"role": Role(item["role"])} for item in section["classes"])
        points = section["operating_points"]
        return CellClassifier(
            ClassSchema(tuple(_decode_fields(CellClass, item) for item in classes)),
            _decode_sampler(section["patch"]),
            self.get_network("cell_classifier.network"),
            self.get_optional_network("cell_classifier.prefilter"),
            self.get_layers("cell_classifier.layer", section["layers"]),
            _decode_fields(MahalanobisOutlierDetector, self.arrays, "cell_classifier.familiarity."),
            _decode_fields(ClassifierThresholds, section["thresholds"]),
            {name: _decode_fields(OperatingPoint, points[name]) for name in OPERATING_POINTS},
        )

    def add_feature_classifier(self, classifier: FeatureClassifier) -> None:
        """Its keys are at the top level, where format 1 has them."""
        features = classifier.features.items()
        self.header |= {
            "classes": classifier.classes,
            "normal": classifier.normal_classes,
            "features": [{"name": name, "unit": unit} for name, unit in features],
            "mpp": classifier.mpp,
            "segmenter": classifier.segmenter,
            "layers": self.add_layers("layer", classifier.classifier.layers),
            "rejection": self.add_layers("rejection", classifier.rejection_layers),
            "miss_costs": classifier.miss_costs,
        }
        self.add_arrays("scaling", classifier.classifier.scaler)
        self.add_arrays("familiarity", classifier.outlier_detector)
        self.add_network("network", classifier.network)

    def get_feature_classifier(self) -> FeatureClassifier:
        header = self.header
        scaler = _decode_fields(FeatureScaler, self.arrays, "scaling.")
        return FeatureClassifier(
            tuple(map(str, header["classes"])),
            tuple(map(str, header["normal"])),
            {feature["name"]: feature["unit"] for feature in header["features"]},
            float(header["mpp"]),
            str(header["segmenter"]),
            LayeredClassifier(scaler, self.get_layers("layer", header["layers"])),
            _decode_fields(MahalanobisOutlierDetector, self.arrays, "familiarity."),
            tuple(map(float, header["miss_costs"])),
            self.get_optional_network("network"),
            self.get_layers("rejection", header.get("rejection", [])),
        )
