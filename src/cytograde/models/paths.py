"""Paths of the shipped weights."""

from pathlib import Path

WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"
# By segmenter: each model was fitted for the outlines of one.
SHIPPED_MODEL_PATHS = {
    "net": WEIGHTS_DIRECTORY / "default.model",
    "kmeans": WEIGHTS_DIRECTORY / "kmeans-svm.model",
}
