"""The `lbp` family against scikit-image, in CPU time per Herlev nucleus on one core.

Both go from a gray image and a nucleus mask to the histogram of the nucleus's patterns.
"""

from benchmarks.timing import measure_cpu_milliseconds  # isort: skip (limits threads before NumPy loads)

import cv2
import numpy as np
from skimage.feature import local_binary_pattern

import cytograde
from benchmarks.data import get_data_directory
from cytograde.core.types import Array
from cytograde.datasets.readers import read_dataset


def compute_skimage_histogram(gray: Array, nucleus: Array) -> Array:
    x, y, width, height = cv2.boundingRect(nucleus.view(np.uint8))
    box = np.s_[y : y + height, x : x + width]
    is_valid = cv2.erode(nucleus[box].view(np.uint8), np.ones((5, 5), np.uint8), borderValue=0)
    patterns = local_binary_pattern(gray[box], 8, 2, "uniform")[is_valid.view(bool)]
    return np.bincount(patterns.astype(int), minlength=10) / len(patterns)


def main() -> None:
    cv2.setNumThreads(1)
    cells = []
    for sample in read_dataset(get_data_directory() / "herlev.zip"):
        image = sample.read_image()
        (cell,) = sample.read_annotated_cells(image)
        cells.append((cv2.cvtColor(image.pixels, cv2.COLOR_RGB2GRAY), cell.nucleus))
    times = measure_cpu_milliseconds(
        {
            "scikit-image": lambda: [compute_skimage_histogram(*cell) for cell in cells],
            "lbp": lambda: [cytograde.measure(*cell, columns="lbp") for cell in cells],
            "all": lambda: [cytograde.measure(*cell) for cell in cells],
            "all except lbp": lambda: [
                cytograde.measure(*cell, columns=("papers", "stain")) for cell in cells
            ],
        }
    )
    for name, total in times.items():
        print(f"{name}: {total / len(cells):.3f} ms")
    print(f"Speed-up: {times['scikit-image'] / times['lbp']:.1f}×")


if __name__ == "__main__":
    main()
