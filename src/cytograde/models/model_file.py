"""The model file: arrays and JSON in a safetensors container, never code."""

import hashlib
import json
import os
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from cytograde.core.errors import InputError
from cytograde.core.image import validate_mpp
from cytograde.features.catalog import FEATURES
from cytograde.models.bundle import ModelBundle
from cytograde.models.cell_classifier import CellClassifier
from cytograde.models.feature_classifier import FORMAT_1_OUTPUT_COUNTS, FeatureClassifier
from cytograde.models.paths import SHIPPED_MODEL_PATHS
from cytograde.models.serialization import ModelContents

FORMAT_VERSION = 2
MAX_FILE_BYTES = 1 << 30
_HEADER_KEY = "cytograde"


def encode_model(bundle: ModelBundle, include_all_networks: bool = False) -> bytes:
    """Serialize `bundle`.

    Unless `include_all_networks` is set, the file holds only what its classes depend on, and takes
    the other networks from whichever cytograde loads it.
    """
    contents, classifier = ModelContents(), bundle.feature_classifier
    contents.header = {
        "format_version": FORMAT_VERSION,
        "training_images": bundle.training_image_hashes,
        "provenance": bundle.provenance,
    }
    if classifier:
        contents.add_feature_classifier(classifier)
    if include_all_networks or not classifier or classifier.uses_embedding:
        # The classifier's thresholds are fitted to its detector's scores.
        contents.add_detector(bundle.detector)
        contents.add_cell_classifier(bundle.cell_classifier)
    if include_all_networks:
        contents.add_segmenter(bundle.segmenter)
        contents.add_network("quality.network", bundle.quality_network)
        contents.add_network("scale.network", bundle.scale_network)
    return save(contents.arrays, {_HEADER_KEY: json.dumps(contents.header)})


def _validate_feature_classifier(classifier: FeatureClassifier, embedding_size: int) -> None:
    validate_mpp(classifier.mpp)
    for name, unit in classifier.features.items():
        if name not in FEATURES:
            raise ValueError(f"it needs the feature {name!r}, which this version does not measure")
        if unit != FEATURES[name].get_unit():
            raise ValueError(f"it has {name} in {unit!r}, not in {FEATURES[name].get_unit()!r}")
    input_count = len(classifier.classifier.scaler.fill_values)
    extra_counts = FORMAT_1_OUTPUT_COUNTS if classifier.network else (0, embedding_size)
    if classifier.extra_input_count not in extra_counts:
        raise ValueError(
            f"the classifier has {input_count} inputs, but the header lists "
            f"{len(classifier.features)} features"
        )
    # Classifying one cell shows whether the arrays fit together.
    inputs = np.full((1, input_count), np.nan)
    probabilities = classifier.classifier.predict_probabilities(inputs)
    class_count = len({*classifier.classes, *classifier.normal_classes})
    if probabilities.shape[1] != class_count:
        raise ValueError(
            f"the classifier has {probabilities.shape[1]} outputs, but the header lists "
            f"{class_count} classes"
        )
    classifier.assign_classes(probabilities)
    classifier.predict_rejections(inputs)
    classifier.outlier_detector.is_outlier(inputs)


def _validate_cell_classifier(classifier: CellClassifier) -> None:
    outputs = np.zeros((1, len(classifier.schema.classes) + classifier.embedding_size))
    for name in classifier.operating_points:
        classifier.classify_outputs(outputs, np.zeros((1, 2)), np.ones(1), name)


def _remove_paths(provenance: dict[str, Any]) -> dict[str, Any]:
    """Format 1 stored warnings that name training images, and the base model's file name."""
    kept = {key: value for key, value in dict(provenance).items() if key != "warnings"}
    if "adapted_from" in kept:
        kept["adapted_from"] = {"sha256": kept["adapted_from"]["sha256"]}
    return kept


def _decode_bundle(contents: ModelContents, sha256: str, is_shipped: bool) -> ModelBundle:
    header = contents.header
    if header["format_version"] not in range(1, FORMAT_VERSION + 1):
        raise ValueError(
            f"it has format version {header['format_version']}, and this cytograde reads versions "
            f"1 to {FORMAT_VERSION}. A newer file needs a newer cytograde"
        )
    if not all(np.isfinite(array).all() for array in contents.arrays.values()):
        raise ValueError("some of its weights are not numbers")
    if "cell_segmenter" in header:
        segmenter = contents.get_segmenter()
        quality, scale = map(contents.get_network, ("quality.network", "scale.network"))
    else:
        shipped = load_model()
        segmenter, quality, scale = (
            shipped.segmenter,
            shipped.quality_network,
            shipped.scale_network,
        )
    if "cell_classifier" in header:
        detector, cell_classifier = contents.get_detector(), contents.get_cell_classifier()
        _validate_cell_classifier(cell_classifier)
    else:
        detector, cell_classifier = load_model().detector, load_model().cell_classifier
    feature_classifier = None
    if "layers" in header or "cell_classifier" not in header:
        feature_classifier = contents.get_feature_classifier()
        _validate_feature_classifier(feature_classifier, cell_classifier.embedding_size)
    if not is_shipped:  # creating the sessions reports a damaged graph before any work starts
        for key, array in contents.arrays.items():
            if key.endswith(("network", "prefilter")) and array.size:
                contents.get_network(key).session  # noqa: B018
    return ModelBundle(
        detector,
        segmenter,
        quality,
        scale,
        cell_classifier,
        feature_classifier,
        tuple(header["training_images"]),
        _remove_paths(header["provenance"])
        if header["format_version"] == 1
        else header["provenance"],
        sha256,
    )


@lru_cache(maxsize=8)
def _read_bundle(path: Path, _modification_time: int) -> ModelBundle:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"it has over {MAX_FILE_BYTES:,} bytes")
    with safe_open(path, "np") as file:
        arrays = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
        contents = ModelContents(json.loads(file.metadata()[_HEADER_KEY]), arrays)
    sha256 = hashlib.sha256(path.read_bytes()).hexdigest()
    return _decode_bundle(contents, sha256, path == SHIPPED_MODEL_PATHS["net"].resolve())


def load_model(path: str | os.PathLike[str] | None = None) -> ModelBundle:
    """Load a model file of any format version.

    Parameters
    ----------
    path : str or path, optional
        A file that `train` wrote. The default is the shipped model.

    Returns
    -------
    ModelBundle
        The model. Networks that the file does not hold are the shipped ones.

    Raises
    ------
    InputError
        If the file is missing, damaged or from a newer cytograde.
    """
    file = SHIPPED_MODEL_PATHS["net"] if path is None else Path(path)
    if not file.is_file():
        raise InputError(f"the model {file} does not exist")
    try:
        return _read_bundle(file.resolve(), file.stat().st_mtime_ns)
    except (OSError, SafetensorError, LookupError, TypeError, ValueError) as error:
        raise InputError(f"{file} is not a usable cytograde model: {error}") from None
