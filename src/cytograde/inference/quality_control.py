"""Whether an image is sharp Pap cytology at the stated scale. One that is not gets no grades."""

from enum import IntEnum

import numpy as np

from cytograde.core.activations import softmax
from cytograde.core.types import Array
from cytograde.imaging.blobs import find_dark_blobs
from cytograde.imaging.dihedral import apply_dihedral_transform
from cytograde.imaging.normalization import NormalizedImage
from cytograde.imaging.patches import FoveatedPatchSampler
from cytograde.runtime.onnx_session import OnnxNetwork


class QualityClass(IntEnum):
    """The outputs of the quality network."""

    SUITABLE = 0
    FOREIGN = 1
    BLURRED = 2
    TOO_LARGE = 3
    TOO_SMALL = 4
    OBSCURED = 5


MAX_MPP = 0.55
QUALITY_PATCH_SAMPLER = FoveatedPatchSampler(center_mpp=0.4, radius_um=52)
QUALITY_MESSAGES = {
    QualityClass.FOREIGN: "not Pap cytology",
    QualityClass.BLURRED: "blurred: refocus and take it again",
    QualityClass.TOO_LARGE: (
        "wrong scale: the cells look far too large, so the true pixel size is smaller than stated"
    ),
    QualityClass.TOO_SMALL: (
        "wrong scale: the cells look far too small, so the true pixel size is larger than stated"
    ),
    QualityClass.OBSCURED: "obscured by ink or bubbles",
}
BLANK_MESSAGE = "blank: nothing is darker than its surroundings"
NO_CELLS_MESSAGE = "no epithelial cell was found"
NO_PIXEL_SIZE_MESSAGE = (
    "no pixel size: give `mpp` in µm per pixel. Photograph a stage micrometer, or divide the "
    "camera's pixel pitch by the magnification: often about 1 at 10× (too coarse to grade), 0.5 at "
    "20×, 0.25 at 40×, 0.16 at 60× and 0.1 at 100×"
)
BLOB_COUNT = 8
_MIN_MPP = 0.02
_MIN_SIDE_UM = 4.0
# The mean probability of being suitable that an image needs, per patch that it offers. One patch is
# weak evidence, and refusing a crop loses its cell.
_MIN_SUITABILITY_PER_PATCH = 0.035


def check_image_size(shape: tuple[int, ...], mpp: float) -> str | None:
    if mpp > MAX_MPP:
        return f"too coarse: grading needs {MAX_MPP} µm per pixel or finer, not {mpp:g}"
    if (side_um := min(shape[:2]) * mpp) < _MIN_SIDE_UM:
        return (
            f"wrong scale or too small: the image is {side_um:.2g} µm across, less than a nucleus"
        )
    if mpp < _MIN_MPP:
        return f"wrong scale: no light microscope has pixels of {mpp:g} µm"
    return None


def predict_quality(image: NormalizedImage, points: Array, network: OnnxNetwork) -> Array:
    """Return the probability of each QualityClass at each (x, y) of the original image."""
    patches = QUALITY_PATCH_SAMPLER.sample_patches(image, points)
    return softmax(network(apply_dihedral_transform(patches, image.dihedral_transform)))


def check_image_quality(image: NormalizedImage, network: OnnxNetwork) -> str | None:
    """Return why `image` is unsuitable, or None if it can be graded."""
    points = find_dark_blobs(image, BLOB_COUNT)
    if not len(points):
        return BLANK_MESSAGE
    votes = predict_quality(image, points, network).mean(axis=0)
    # Ink and bubbles are the darkest blobs of a field that is readable elsewhere.
    judged = 1 - votes[QualityClass.OBSCURED :].sum()
    if votes[QualityClass.SUITABLE] >= _MIN_SUITABILITY_PER_PATCH * len(points) * judged**2:
        return None
    return QUALITY_MESSAGES[QualityClass(1 + int(np.argmax(votes[1:])))]
