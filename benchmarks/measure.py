"""`cytograde.measure` against the fastest library for each family, per nucleus, on one core.

The argument is a Python interpreter that has nyxus.
"""

from benchmarks.timing import measure_cpu_milliseconds  # isort: skip (limits threads before NumPy loads)

import json
import pickle
import subprocess
import sys
from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
from cp_measure.core.measureobjectintensity import get_intensity
from cp_measure.core.measureobjectsizeshape import get_feret, get_sizeshape
from cp_measure.core.measuretexture import get_texture

import cytograde
from benchmarks.data import get_data_directory
from cytograde.core.types import Array
from cytograde.datasets.readers import read_dataset

CellArrays = tuple[Array, Array, Array]  # gray image, nucleus, cell


def _crop_to_mask(gray: Array, mask: Array) -> tuple[Array, Array]:
    x, y, width, height = cv2.boundingRect(mask.view(np.uint8))
    return gray[y : y + height, x : x + width], mask[y : y + height, x : x + width]


def _measure_nyxus_times(python: str, cells: list[CellArrays]) -> dict[str, float]:
    crops = pickle.dumps([[_crop_to_mask(gray, mask) for mask in masks] for gray, *masks in cells])
    return json.loads(subprocess.check_output([python, "-m", "benchmarks.nyxus_peer"], input=crops))


def _run_cp_shape(_: Array, *masks: Array) -> object:
    labels = [_crop_to_mask(mask, mask)[1].astype(np.int32) for mask in masks]
    return [(get_sizeshape(m, None, max_workers=1), get_feret(m, max_workers=1)) for m in labels]


def _run_cp_intensity(gray: Array, nucleus: Array, _: Array) -> object:
    gray, mask = _crop_to_mask(gray, nucleus)
    return get_intensity(mask.astype(np.int32), gray / 255, edge_measurements=False)


def _run_cp_texture_and_eigenvalues(gray: Array, nucleus: Array, _: Array) -> object:
    gray, mask = _crop_to_mask(gray, nucleus)
    results = [get_texture(mask.astype(np.int32), gray / 255, scale=r) for r in (1, 2, 4, 8)]
    gray_levels, levels = np.unique(gray[mask], return_inverse=True)
    n, padded = len(gray_levels), np.full(np.add(mask.shape, 16), len(gray_levels))
    padded[8:-8, 8:-8][mask] = levels
    for r in (1, 2, 4, 8):
        for dy, dx in ((0, r), (r, r), (r, 0), (r, -r)):
            shifted = padded[8 + dy :, 8 + dx :][: mask.shape[0], : mask.shape[1]][mask]
            pairs = np.bincount(levels * (n + 1) + shifted, minlength=n * (n + 1))
            matrix = pairs.reshape(n, n + 1)[:, :n]
            matrix = matrix + matrix.T
            scale = 1 / np.sqrt(np.maximum(matrix.sum(axis=0), 1))
            results.append(np.linalg.eigvalsh(matrix * scale * scale[:, None]))
    return results


def _run_opencv_sweep(gray: Array, nucleus: Array, _: Array) -> object:
    """Compute only L(i) and Lc(i) at the occurring levels, which is less than the nine columns."""
    gray, mask = _crop_to_mask(gray, nucleus)
    masked, lengths = np.where(mask, gray, np.uint16(256)), []
    for level in np.unique(gray[mask]):
        foreground = (masked <= level).view(np.uint8)
        contours, _ = cv2.findContours(foreground, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        hull = cv2.convexHull(np.vstack(contours))
        lengths.append((sum(cv2.arcLength(o, True) for o in contours), cv2.arcLength(hull, True)))
    return lengths


PEERS: dict[str, dict[str, Callable[..., object]]] = {
    "shape": {"cp_measure": _run_cp_shape},
    "intensity": {"cp_measure": _run_cp_intensity},
    "glcm": {"cp_measure + NumPy": _run_cp_texture_and_eigenvalues},
    "run": {},
    "chromatin": {"OpenCV loop": _run_opencv_sweep},
}


def load_cells(diameter: int | None, step: int = 24) -> list[CellArrays]:
    """Return Herlev cells, resized to a nuclear `diameter` in pixels if that is given."""
    cells = []
    for sample in read_dataset(get_data_directory() / "herlev.zip")[::step]:
        image = sample.read_image()
        (cell,) = sample.read_annotated_cells(image)
        gray = cv2.cvtColor(image.pixels, cv2.COLOR_RGB2GRAY)
        factor = diameter / np.sqrt(4 * cell.nucleus.sum() / np.pi) if diameter else 1
        if factor * max(gray.shape) < 4 * (diameter or np.inf):  # else the cytoplasm dominates
            gray, nucleus, body = (
                cv2.resize(layer, None, fx=factor, fy=factor)
                for layer in (gray, cell.nucleus * np.uint8(255), cell.body * np.uint8(255))
            )
            cells.append((gray, nucleus > 127, body > 127))
    return cells


def _apply_to_cells(function: Callable[..., object], cells: list[CellArrays]) -> object:
    return [function(*cell) for cell in cells]


def main() -> None:
    (python,) = sys.argv[1:] or sys.exit(__doc__)
    cv2.setNumThreads(1)
    print("| Nuclei | Columns | cytograde, ms | Fastest peer, ms | Peer | Ratio |")
    print("| --- | --- | --- | --- | --- | --- |")
    for diameter in (None, 30, 70, 200):
        cells, peer_total = load_cells(diameter), 0.0
        nyxus = _measure_nyxus_times(python, cells)
        for columns, peers in (*PEERS.items(), ("papers", {})):
            contenders = {"": partial(cytograde.measure, columns=columns), **peers}
            times = measure_cpu_milliseconds(
                {n: partial(_apply_to_cells, f, cells) for n, f in contenders.items()}
            )
            own_time = times.pop("") / len(cells)
            times |= {"nyxus": nyxus[columns]} if columns in nyxus else {}
            peer = min(times, key=times.__getitem__, default="the five above")
            peer_time = times[peer] / len(cells) if times else peer_total
            peer_total += peer_time
            size = f"{diameter} px" if diameter else "Herlev"
            label = "**all 68**" if columns == "papers" else columns
            timings = f"{own_time:.2f} | {peer_time:.2f} | {peer} | {peer_time / own_time:.1f}×"
            print(f"| {size} | {label} | {timings} |")


if __name__ == "__main__":
    main()
