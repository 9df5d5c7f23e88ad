"""The file that `prepare` writes and `train` reads: normalized images and their annotations."""

import io
import zipfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from numpy.typing import NDArray

FOLD_COUNT = 3
_TABLES = ("images", "marks", "blobs")
_GRIDS = ("classifier_grid", "segmenter_grid")


@dataclass
class Archive:
    """Coordinates are continuous pixels at 0.5 µm. Column `image` indexes the `images` table."""

    images: pd.DataFrame
    marks: pd.DataFrame  # column `mask` indexes `mask_files`, or is -1
    blobs: pd.DataFrame  # dark spots, found without a network
    image_files: list[bytes]
    mask_files: list[bytes]  # channels: nucleus, cell, unused
    classifier_grid: NDArray  # the foveated sampling offsets of each network
    segmenter_grid: NDArray

    def save(self, path: Path) -> None:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            for name in _TABLES:
                file.writestr(f"{name}.csv", getattr(self, name).round(2).to_csv(index=False))
            for name in _GRIDS:
                with file.open(f"{name}.npy", "w") as stream:
                    np.save(stream, getattr(self, name))
            for prefix, items in (("images", self.image_files), ("masks", self.mask_files)):
                for index, data in enumerate(items):
                    file.writestr(f"{prefix}/{index}", data)

    @classmethod
    def load(cls, path: Path) -> "Archive":  # noqa: UP037 (GPU hosts run older Pythons)
        with zipfile.ZipFile(path) as file:
            tables = [
                pd.read_csv(file.open(f"{name}.csv"), keep_default_na=False) for name in _TABLES
            ]
            encoded = [
                [file.read(name) for name in file.namelist() if name.startswith(prefix)]
                for prefix in ("images/", "masks/")
            ]
            grids = [np.load(io.BytesIO(file.read(f"{name}.npy"))) for name in _GRIDS]
        return cls(*tables, *encoded, *grids)

    def select_training_images(self, split: str) -> NDArray[np.bool_]:
        """Select the images that `split` trains on: "all", "fold-N" or "without-SOURCE".

        Splits joined by "+" exclude the images that any of them excludes.
        """
        if "+" in split:
            return np.all([self.select_training_images(part) for part in split.split("+")], axis=0)
        kind, _, excluded = split.partition("-")
        if kind == "all":
            return np.ones(len(self.images), bool)
        column = self.images[{"fold": "fold", "without": "source"}[kind]].astype(str)
        if not (column == excluded).any():
            raise ValueError(f"split={split!r} excludes no image")
        return (column != excluded).to_numpy()

    def select_unseen_labs(self, split: str) -> NDArray[np.bool_]:
        """Select the images of the sources that `split` leaves out altogether."""
        return self.images.source.radd("without-").isin(split.split("+")).to_numpy()

    def select_validation_images(self, split: str) -> NDArray[np.bool_]:
        """Select the held-out images to fit thresholds on, which an unseen lab's must not be."""
        is_excluded = self.select_training_images(split) | self.select_unseen_labs(split)
        return ~is_excluded & (self.images.artifact == "").to_numpy()


def encode_image(pixels: NDArray) -> bytes:
    sampling = (cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444)
    options = (cv2.IMWRITE_JPEG_QUALITY, 90, cv2.IMWRITE_JPEG_OPTIMIZE, 1, *sampling)
    return cv2.imencode(".jpg", pixels[..., ::-1], options)[1].tobytes()


def encode_mask(layers: NDArray) -> bytes:
    return cv2.imencode(".png", layers[..., ::-1], (cv2.IMWRITE_PNG_COMPRESSION, 6))[1].tobytes()


def decode_image(data: bytes) -> NDArray:
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR_RGB)
