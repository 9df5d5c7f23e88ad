"""The eight dihedral transforms: quarter turns and flips."""

import numpy as np

from cytograde.core.types import Array

DIHEDRAL_TRANSFORMS = range(8)


def apply_dihedral_transform(images: Array, transform: int) -> Array:
    """Apply `transform`, from 0 to 7, to each image of a batch."""
    if images.dtype == np.uint8 and images.shape[3:] == (4,):  # moving whole pixels is far faster
        return apply_dihedral_transform(
            np.ascontiguousarray(images).view(np.uint32), transform
        ).view(np.uint8)
    return np.ascontiguousarray(
        np.rot90(images[:, ::-1] if transform >= 4 else images, transform, (1, 2))
    )


def invert_dihedral_transform(images: Array, transform: int) -> Array:
    images = np.rot90(images, -transform, (1, 2))
    return images[:, ::-1] if transform >= 4 else images
