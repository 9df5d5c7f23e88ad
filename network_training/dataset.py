"""The archive on the training device, with the images that one split may train on."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from network_training.archive import Archive, decode_image
from network_training.atlas import Atlas, build_atlas
from network_training.augmentation import Backgrounds
from network_training.labels import Annotation


@dataclass(frozen=True)
class Dataset:
    archive: Archive
    atlas: Atlas
    is_training: NDArray[np.bool_]  # by image
    device: str

    def to_tensor(self, values: ArrayLike) -> Tensor:
        tensor = torch.from_numpy(np.array(values))
        return (tensor.float() if tensor.is_floating_point() else tensor).to(self.device)

    def join_images(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add each row's image's columns, with its label as `image_label`."""
        images = self.archive.images.rename(columns={"label": "image_label"})
        return table.join(images.assign(is_training=self.is_training), on="image")

    def select_backgrounds(self) -> Backgrounds:
        blobs = self.join_images(self.archive.blobs)
        is_benign = (blobs.annotation == Annotation.BENIGN) | (blobs.source == "bttfa")
        margins = np.minimum(
            blobs[["x", "y"]], blobs[["width", "height"]].values - blobs[["x", "y"]]
        )
        blobs = blobs[blobs.is_training & is_benign & (margins.min(axis=1) > 50)]
        return Backgrounds(self.to_tensor(blobs.image), self.to_tensor(blobs[["x", "y"]]))


def load_atlas(archive: Archive, device: str) -> Atlas:
    with ThreadPoolExecutor() as executor:
        return build_atlas(list(executor.map(decode_image, archive.image_files)), device)


def balance_weights(
    strata: pd.Series, shares: dict[str, float], weights: ArrayLike = 1.0, min_size: int = 1
) -> NDArray:
    """Scale `weights` so that each stratum's sum to its share.

    A stratum with a total weight under `min_size` gets proportionally less, to limit repetition.
    """
    values = pd.Series(weights, strata.index, float)
    totals = values.groupby(strata).transform("sum").clip(lower=min_size)
    return (values / totals * strata.map(shares).fillna(0)).to_numpy()
