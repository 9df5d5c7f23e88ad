"""Assemble a model file from one split's trained weights and fitted thresholds."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.random import Generator
from safetensors.torch import load_file
from scipy.special import softmax
from torch import nn

from cytograde.core.provenance import create_provenance
from cytograde.core.types import Array
from cytograde.estimators.layers import DenseLayer
from cytograde.imaging.patches import FoveatedPatchSampler
from cytograde.inference.pixel_size import SCALE_NETWORK_MPP
from cytograde.inference.quality_control import QUALITY_PATCH_SAMPLER
from cytograde.models.bundle import ModelBundle
from cytograde.models.cell_classifier import CellClassifier, ClassifierThresholds
from cytograde.models.detector import NucleusDetector
from cytograde.models.model_file import encode_model, load_model
from cytograde.models.outliers import MahalanobisOutlierDetector
from cytograde.models.segmenter import CellSegmenter
from cytograde.runtime.onnx_session import OnnxNetwork
from network_training import calibration, networks
from network_training.archive import Archive
from network_training.augmentation import augment_stain
from network_training.labels import Annotation
from network_training.prepare import CLASSIFIER_SAMPLER, SEGMENTER_SAMPLER
from network_training.quantization import export_network
from network_training.schema import SCHEMA
from network_training.validation import (
    HELD_OUT_FILE,
    ValidationSet,
    get_normalized_image,
    load_validation_set,
    predict_held_out_images,
)

_CLASS_COUNT = len(SCHEMA.classes)
_UNIFORM_SAMPLER = FoveatedPatchSampler(center_mpp=0.5, radius_um=16)  # the detector's scale
_SCALE_SAMPLER = FoveatedPatchSampler(SCALE_NETWORK_MPP, radius_um=32)
_MIN_DETECTION_SCORE = 0.05
_INITIAL_THRESHOLDS = ClassifierThresholds(
    detection_weight=0,
    prefilter_max_abnormal=0,
    prefilter_min_confidence=0.7,
    augmentation_range=(0.15, 0.7),
    context_weights=(0, 0, 0),
)
_OUTLIER_COVERAGE = 0.999


def _sample_patches(
    archive: Archive, objects: pd.DataFrame, sampler: FoveatedPatchSampler, rng: Generator
) -> Array:
    patches = []
    for index, rows in objects.groupby("image"):
        image = get_normalized_image(archive, index)
        patches.append(sampler.sample_patches(image, rows[["x", "y"]].to_numpy()))
    return rng.permutation(np.concatenate(patches))


def _restain_half(patches: Array) -> Array:
    """Widen the activation ranges to stains that are not in the archive."""
    colors = torch.from_numpy(patches[::2, ..., :3]).permute(0, 3, 1, 2) / 255
    patches = patches.copy()
    patches[::2, ..., :3] = (255 * augment_stain(colors, 0.6)).permute(0, 2, 3, 1).byte().numpy()
    return patches


def _load_weights[T: nn.Module](network: T, path: Path) -> T:
    network.load_state_dict(load_file(path))
    return network.eval()


@torch.no_grad()
def _standardize_embedding(network: networks.PatchClassifier, patches: Array) -> None:
    """Give the embedding a mean of 0 and a deviation of 1, without changing the logits."""
    outputs = network(torch.from_numpy(patches[..., :3]).permute(0, 3, 1, 2) / 255)
    deviation, mean = torch.std_mean(outputs[:, _CLASS_COUNT:], dim=0)
    projection, head = network.embedding[-1], network.head
    head.bias += head.weight @ mean
    head.weight *= deviation
    projection.weight /= deviation[:, None]
    projection.bias.sub_(mean).div_(deviation)


def export_networks(archive: Archive, directory: Path, sample_count: int = 2500) -> ModelBundle:
    """Quantize the networks in `directory`. Those that it lacks are the shipped ones.

    The classifier's calibration and thresholds remain to be fitted.
    """
    rng, shipped = np.random.default_rng(0), load_model()
    torch.manual_seed(0)
    is_training = archive.select_training_images(directory.name)
    is_real = (archive.images.annotation != Annotation.FOREIGN) & (archive.images.artifact == "")
    objects = pd.concat([archive.marks[archive.marks.box_width == 0], archive.blobs.iloc[::5]])
    objects = objects[(is_training & is_real).to_numpy()[objects.image]]
    objects = objects.sample(min(sample_count, len(objects)), random_state=0)

    def export(name: str, network: nn.Module, sampler: FoveatedPatchSampler) -> OnnxNetwork | None:
        if not (path := directory / f"{name}.safetensors").exists():
            return None
        patches = _restain_half(_sample_patches(archive, objects.iloc[:256], sampler, rng))
        _load_weights(network, path)
        if name == "classifier":
            _standardize_embedding(network, patches)
        return export_network(network, patches, any_size=name in ("detector", "scale"))

    detector = export("detector", networks.Detector(), _UNIFORM_SAMPLER)
    classifier = export("classifier", networks.create_classifier(""), CLASSIFIER_SAMPLER)
    prefilter = export("prefilter", networks.create_prefilter(), CLASSIFIER_SAMPLER)
    segmenter = export("segmenter", networks.Segmenter(), SEGMENTER_SAMPLER)
    quality = export("quality", networks.QualityNetwork(), QUALITY_PATCH_SAMPLER)
    scale = export("scale", networks.ScaleNetwork(), _SCALE_SAMPLER)
    if not (detector and classifier):
        raise ValueError(f"{directory} lacks detector.safetensors or classifier.safetensors")
    embeddings = classifier(_sample_patches(archive, objects, CLASSIFIER_SAMPLER, rng))
    outliers = MahalanobisOutlierDetector.fit(embeddings[:, _CLASS_COUNT:], _OUTLIER_COVERAGE)
    thresholds = _INITIAL_THRESHOLDS
    return ModelBundle(
        NucleusDetector(detector, _MIN_DETECTION_SCORE),
        CellSegmenter(segmenter, SEGMENTER_SAMPLER) if segmenter else shipped.segmenter,
        quality or shipped.quality_network,
        scale or shipped.scale_network,
        CellClassifier(
            SCHEMA, CLASSIFIER_SAMPLER, classifier, prefilter, (), outliers, thresholds, {}
        ),
        training_image_hashes=tuple(sorted(set(archive.images.fingerprint[is_training]))),
        provenance=create_provenance("network_training", split=directory.name),
    )


def calibrate_bundle(bundle: ModelBundle, data: ValidationSet) -> ModelBundle:
    """Fit the classifier's calibration, operating points and thresholds on `data`."""
    fitted = calibration.fit_calibration(data)
    probabilities = softmax(fitted.compute_logits(data), axis=1)
    points = calibration.fit_operating_points(data, probabilities)
    max_abnormal = calibration.fit_prefilter_threshold(data, probabilities, points["sensitive"])
    weights = fitted.scale * np.eye(_CLASS_COUNT + networks.EMBEDDING_SIZE, _CLASS_COUNT)
    classifier = replace(
        bundle.cell_classifier,
        layers=(DenseLayer(weights, fitted.bias),),
        operating_points=points,
        thresholds=replace(
            _INITIAL_THRESHOLDS,
            detection_weight=fitted.detection_weight,
            prefilter_max_abnormal=max_abnormal,
            context_weights=tuple(fitted.context_weights.tolist()),
        ),
    )
    hashes = {*bundle.training_image_hashes, *data.images.fingerprint}
    return replace(bundle, cell_classifier=classifier, training_image_hashes=tuple(sorted(hashes)))


def store_held_out_predictions(archive: Archive, directory: Path) -> None:
    if not (path := directory / HELD_OUT_FILE).exists():
        is_held_out = archive.select_validation_images(directory.name)
        bundle = export_networks(archive, directory)
        np.savez_compressed(path, **predict_held_out_images(bundle, archive, is_held_out))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", help="whose weights to export")
    parser.add_argument("output", type=Path, help="the model file")
    parser.add_argument(
        "--validation", nargs="+", required=True, help="splits to fit thresholds on"
    )
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="holds archive.zip")
    arguments = parser.parse_args()
    archive = Archive.load(arguments.runs / "archive.zip")
    directories = [arguments.runs / split for split in arguments.validation]
    for directory in directories:
        store_held_out_predictions(archive, directory)
    bundle = export_networks(archive, arguments.runs / arguments.split)
    bundle = calibrate_bundle(bundle, load_validation_set(archive, directories))
    arguments.output.write_bytes(encode_model(bundle, include_all_networks=True))


if __name__ == "__main__":
    main()
