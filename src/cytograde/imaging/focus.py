"""Focus measures."""

import cv2
import numpy as np

from cytograde.core.types import Array


def compute_sharpness(plane: Array) -> float:
    return float(cv2.Laplacian(cv2.GaussianBlur(plane.astype(np.float32), (5, 5), 1), -1).var())
