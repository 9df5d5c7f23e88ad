"""The nucleus detector: peaks of a U-Net's heat map."""

from dataclasses import dataclass
from itertools import pairwise, product

import cv2
import numpy as np

from cytograde.core.activations import sigmoid
from cytograde.core.types import Array
from cytograde.imaging.dihedral import apply_dihedral_transform, invert_dihedral_transform
from cytograde.imaging.normalization import PADDING_RGBA, NormalizedImage
from cytograde.runtime.onnx_session import OnnxNetwork

_STRIDE = 4  # normalized pixels per heat map pixel
_SIZE_MULTIPLE = 16  # the network's coarsest stride
_PADDING = 8
_MAX_TILE_SIZE = 1200  # bounds the memory
_TILE_CONTEXT = 112  # exceeds the network's receptive radius


def _split_axis(length: int) -> list[tuple[int, int]]:
    count, units = -(-length // _MAX_TILE_SIZE), length // _SIZE_MULTIPLE
    return list(pairwise(units * index // count * _SIZE_MULTIPLE for index in range(count + 1)))


def _find_peaks(heat: Array, min_score: float) -> tuple[Array, Array]:
    """Return the subpixel (x, y) and the score of each local maximum."""
    # Sharpening, and comparing with four neighbors only, separate the peaks of touching nuclei.
    sharpened = heat - cv2.GaussianBlur(heat, (0, 0), 1.5)
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    # After blurring, a peak between pixels scores as high as one on a pixel.
    smooth = cv2.GaussianBlur(heat, (3, 3), 0.6)
    is_peak = (smooth > min_score) & (sharpened == cv2.dilate(sharpened, cross))
    rows, columns = np.nonzero(is_peak[1:-1, 1:-1])
    windows = np.lib.stride_tricks.sliding_window_view(heat, (3, 3))[rows, columns] ** 2
    steps = np.array([-1, 0, 1])
    moments = np.column_stack([windows.sum(1) @ steps, windows.sum(2) @ steps])
    points = np.column_stack([columns, rows]) + 1.5 + moments / windows.sum((1, 2))[:, None]
    return points, smooth[rows + 1, columns + 1].astype(float)


@dataclass(frozen=True)
class NucleusDetector:
    network: OnnxNetwork
    min_score: float  # of a candidate for the classifier

    def _compute_heat_map(self, pixels: Array) -> Array:
        height, width = pixels.shape[:2]
        logits = np.empty((height // _STRIDE, width // _STRIDE), np.float32)
        for (top, bottom), (left, right) in product(_split_axis(height), _split_axis(width)):
            y, x = max(top - _TILE_CONTEXT, 0), max(left - _TILE_CONTEXT, 0)
            tile = pixels[None, y : bottom + _TILE_CONTEXT, x : right + _TILE_CONTEXT]
            output = self.network(tile)[0, (top - y) // _STRIDE :, (left - x) // _STRIDE :]
            target = logits[top // _STRIDE : bottom // _STRIDE, left // _STRIDE : right // _STRIDE]
            target[:] = output[: len(target), : target.shape[1]]
        return sigmoid(logits)

    def detect_nuclei(self, image: NormalizedImage) -> tuple[Array, Array]:
        """Return each candidate's (x, y) in the original image and its score, highest first."""
        pixels = apply_dihedral_transform(image.pixels[None], image.dihedral_transform)[0]
        size = np.array(pixels.shape[1::-1])
        padding = 2 * _PADDING + -size % _SIZE_MULTIPLE
        (left, top), (right, bottom) = (padding // 2).tolist(), (padding - padding // 2).tolist()
        padded = cv2.copyMakeBorder(
            pixels, top, bottom, left, right, cv2.BORDER_CONSTANT, value=PADDING_RGBA
        )
        points, scores = _find_peaks(self._compute_heat_map(padded), self.min_score)
        points = points * _STRIDE - (left, top)
        order = np.argsort(-scores, kind="stable")
        order = order[((points[order] > 0) & (points[order] < size)).all(axis=1)]
        # The inverse transform of the unit square's corners shows where each axis went.
        unit_square = np.dstack(np.meshgrid([0, 1], [0, 1]))[None]
        corners = invert_dihedral_transform(unit_square, image.dihedral_transform)[0]
        axes = np.array([corners[0, 1], corners[1, 0]]) - corners[0, 0]
        fractions = (points[order] / size - corners[0, 0]) @ axes.T
        # Rounding gives a nucleus the same point in whichever tile it lies.
        return np.round(fractions * image.image_shape[::-1] * 16) / 16, scores[order]
