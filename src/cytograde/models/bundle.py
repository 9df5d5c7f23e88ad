"""Everything that grading needs, in one object."""

import math
from dataclasses import dataclass, field
from typing import Any

from cytograde.core.classes import ClassSchema
from cytograde.models.cell_classifier import CellClassifier
from cytograde.models.detector import NucleusDetector
from cytograde.models.feature_classifier import FeatureClassifier
from cytograde.models.segmenter import CellSegmenter
from cytograde.runtime.onnx_session import OnnxNetwork


@dataclass(frozen=True, repr=False)
class ModelBundle:
    """A model's networks, classes and thresholds.

    Attributes
    ----------
    detector, segmenter, quality_network, scale_network
        The networks that find nuclei, outline cells, check images and estimate the pixel size.
    cell_classifier
        Tells epithelial cells from other objects, and grades them.
    feature_classifier
        If present, it grades the cells in place of `cell_classifier`.
    training_image_hashes
        Pixel hashes of the images that the model file's own parts were trained on.
    provenance
        How the model was made, and its held-out scores.
    sha256
        The hash of the model file, or an empty string for a bundle that was not loaded from one.
    """

    detector: NucleusDetector
    segmenter: CellSegmenter
    quality_network: OnnxNetwork
    scale_network: OnnxNetwork
    cell_classifier: CellClassifier
    feature_classifier: FeatureClassifier | None = None
    training_image_hashes: tuple[str, ...] = ()
    provenance: dict[str, Any] = field(default_factory=dict)
    sha256: str = ""

    @property
    def schema(self) -> ClassSchema:
        """The classes of the reported cells."""
        return (self.feature_classifier or self.cell_classifier).schema

    @property
    def default_segmenter(self) -> str:
        """k-means outlines differ so much from others that a model fitted on them needs them."""
        classifier = self.feature_classifier
        return "kmeans" if classifier and classifier.segmenter == "kmeans" else "net"

    @property
    def required_mpp(self) -> float:
        """The coarsest pixel size at which the model's measurements are valid."""
        return self.feature_classifier.required_mpp if self.feature_classifier else math.inf

    def __repr__(self) -> str:
        maker = self.provenance.get("made_by", "an unknown program")
        return f"<ModelBundle from {maker}: {', '.join(self.schema.grades)}>"
