"""Estimation of the pixel size, from how large the cells, nuclei and leukocytes look.

The scale network gives an estimate and a precision for each 16 µm square. It learned on zoomed
copies of public fields that a sheet of abnormal cells, for example, says little about the scale.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import cv2
import numpy as np

from cytograde.core.classes import Role
from cytograde.core.image import Image
from cytograde.imaging.dihedral import apply_dihedral_transform
from cytograde.imaging.normalization import NORMALIZED_MPP, PADDING_RGBA, NormalizedImage
from cytograde.imaging.resampling import resample_image
from cytograde.inference.quality_control import check_image_quality
from cytograde.models.bundle import ModelBundle
from cytograde.runtime.onnx_session import OnnxNetwork

SCALE_NETWORK_MPP = 1.0
_STRIDE = 16
_MAX_SIDE_UM = 448  # of the central part that is measured, which bounds the time
_INITIAL_MPP = 0.25
_MAX_ITERATIONS = 4
_MAX_RULER_CANDIDATES, _MIN_RULER_PROBABILITY = 32, 0.9
# In natural logarithms:
_IMAGE_DEVIATION = 0.09  # between the images of one camera
_LAB_DEVIATION = 0.04
# Images that say little, such as those of parabasal cells, all mislead in the same direction.
_SHARED_ERROR_FACTOR = 1.5
_MAX_DEVIATION = 0.2  # of an estimate that is reported
_CONVERGENCE_TOLERANCE = 0.08
_MIN_SUSPICIOUS_ERROR = 0.2  # of a stated size, to search further
_CONTRADICTION_MARGIN = 0.12  # beyond the interval
_SINGLE_IMAGE_MARGIN = 0.22  # larger, because every image of a run is tested
_MAX_RESIDUAL = 0.3  # limits the influence of an image with another magnification


@dataclass(frozen=True)
class PixelSizeEstimate:
    """An estimate of the pixel size in µm, with its 95% interval."""

    mpp: float
    low: float
    high: float

    def contradicts(self, mpp: float, margin: float = _CONTRADICTION_MARGIN) -> bool:
        """Return whether `mpp` lies outside the interval by more than `margin`, a logarithm."""
        factor = math.exp(margin)
        return not self.low / factor <= mpp <= self.high * factor

    def __str__(self) -> str:
        return f"{self.mpp:.3g} µm per pixel (95% interval {self.low:.3g} to {self.high:.3g})"

    def describe_contradiction(self, mpp: float) -> str:
        return (
            f"wrong scale: the stated pixel size is {mpp:.4g} µm, but the size of the cells "
            f"indicates {self}. Correct `mpp`, set it to auto, or use `quality_control=False`"
        )


def _get_center_box(shape: tuple[int, ...], mpp: float) -> tuple[slice, slice]:
    top, left = (max(round((size - _MAX_SIDE_UM / mpp) / 2), 0) for size in shape[:2])
    return slice(top, -top or None), slice(left, -left or None)


def _normalize_center(image: Image, mpp: float) -> NormalizedImage:
    box = _get_center_box(image.pixels.shape, mpp)
    valid_mask = None if image.valid_mask is None else np.ascontiguousarray(image.valid_mask[box])
    center = replace(image, pixels=image.pixels[box], mpp=mpp, valid_mask=valid_mask)
    return NormalizedImage.from_image(center)


def measure_zoom(image: NormalizedImage, network: OnnxNetwork) -> tuple[float, float]:
    """Return the logarithm of how much too large the cells look, and its variance."""
    center = image.pixels[_get_center_box(image.pixels.shape, NORMALIZED_MPP)]
    upright = apply_dihedral_transform(center[None], image.dihedral_transform)[0]
    pixels = resample_image(upright, NORMALIZED_MPP / SCALE_NETWORK_MPP)
    bottom, right = (-size % _STRIDE for size in pixels.shape[:2])
    pixels = cv2.copyMakeBorder(
        pixels, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=PADDING_RGBA
    )
    outputs = network(pixels[None])[0].astype(float)
    coverage = resample_image(cv2.extractChannel(pixels, 3), 1 / _STRIDE) / 255
    precisions = np.exp(outputs[..., 1]) * coverage
    total = precisions.sum() + 1
    return float((outputs[..., 0] * precisions).sum() / total), 1 / total


def _pool_zooms(zooms: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """Combine results of `measure_zoom` into one logarithm, and its standard deviation."""
    values, variances = np.transpose(zooms)
    weights = 1 / (_IMAGE_DEVIATION**2 + variances)
    median = np.quantile(values, 0.5, weights=weights, method="inverted_cdf")
    residuals = np.clip(values - median, -_MAX_RESIDUAL, _MAX_RESIDUAL)
    shared_error = _SHARED_ERROR_FACTOR * np.average(np.sqrt(variances), weights=weights)
    variance = _LAB_DEVIATION**2 + shared_error**2 + 1 / weights.sum()
    return median + np.average(residuals, weights=weights), math.sqrt(variance)


def _create_estimate(zooms: Sequence[tuple[float, float]], mpp: float) -> PixelSizeEstimate | None:
    """`zooms` are of images that were normalized as if they had `mpp`."""
    log_zoom, deviation = _pool_zooms(zooms) if zooms else (0, math.inf)
    if deviation > _MAX_DEVIATION:
        return None
    estimate, factor = mpp * math.exp(-log_zoom), math.exp(1.96 * deviation)
    return PixelSizeEstimate(estimate, estimate / factor, estimate * factor)


def _has_normal_cell(image: NormalizedImage, bundle: ModelBundle) -> bool:
    classifier, (centers, scores) = bundle.cell_classifier, bundle.detector.detect_nuclei(image)
    centers, scores = centers[:_MAX_RULER_CANDIDATES], scores[:_MAX_RULER_CANDIDATES]
    outputs = classifier.compute_outputs(image, centers, scores, use_prefilter=True)
    is_normal = classifier.schema.get_role_mask(Role.NORMAL)
    probabilities = classifier.compute_probabilities(outputs, scores) @ is_normal
    return bool((probabilities > _MIN_RULER_PROBABILITY).any())


def estimate_pixel_size(images: Sequence[Image], bundle: ModelBundle) -> PixelSizeEstimate | None:
    """Estimate the pixel size that `images` share, or return None if they give too little evidence.

    If the images state a pixel size that looks about right, the search ends at once.
    """
    if not images:
        return None
    mpp, log_zoom = images[0].mpp or _INITIAL_MPP, 0.0
    # The network is most accurate near the true scale, so each estimate is the next trial.
    for _ in range(_MAX_ITERATIONS):
        mpp *= math.exp(-log_zoom)
        normalized = [_normalize_center(image, mpp) for image in images]
        zooms = [measure_zoom(image, bundle.scale_network) for image in normalized]
        log_zoom, _ = _pool_zooms(zooms)
        if mpp == images[0].mpp and abs(log_zoom) < _MIN_SUSPICIOUS_ERROR:
            return _create_estimate(zooms, mpp)
        if abs(log_zoom) < _CONVERGENCE_TOLERANCE:
            # Abnormal cells alone pass for enlarged leukocytes, but never for reduced ones.
            needs_ruler = mpp < (images[0].mpp or math.inf)
            is_usable = (
                # The network's output means nothing for an image that is not sharp cytology.
                not check_image_quality(image, bundle.quality_network)
                and (not needs_ruler or _has_normal_cell(image, bundle))
                for image in normalized
            )
            return _create_estimate(list(compress(zooms, is_usable)), mpp)
    return None


def check_pixel_size(image: Image, normalized: NormalizedImage, bundle: ModelBundle) -> str | None:
    """Return a message if the cells of this one image contradict its pixel size."""
    assert image.mpp
    if abs(measure_zoom(normalized, bundle.scale_network)[0]) < 1.5 * _MIN_SUSPICIOUS_ERROR:
        return None
    estimate = estimate_pixel_size([image], bundle)
    if estimate and estimate.contradicts(image.mpp, _SINGLE_IMAGE_MARGIN):
        return estimate.describe_contradiction(image.mpp)
    return None
