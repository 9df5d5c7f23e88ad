"""Synthetic Pap cells for the demo and the tests. They say nothing about accuracy."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from cytograde.core.cell import Cell
from cytograde.core.classes import GRADES
from cytograde.core.types import Array

MPP = 0.25
FIELD_GRADES = (GRADES[0],) * 10 + (GRADES[1],) * 2 + (GRADES[2],) * 2

# Optical density in red, green and blue.
_HEMATOXYLIN = np.array([0.95, 1.1, 0.6], np.float32)
_PINK = np.array([0.3, 1.25, 1.1], np.float32)
_GREEN = np.array([1.45, 0.8, 0.7], np.float32)
_BACKGROUND_COLOR = np.array([243, 243, 246], np.float32)


@dataclass(frozen=True)
class _CellAppearance:
    nucleus_radius: tuple[float, float]  # µm
    cell_radius: tuple[float, float]
    cytoplasm_density: float
    coarseness: float  # of the chromatin
    irregularity: float  # of the nuclear outline


_APPEARANCES = {
    GRADES[0]: _CellAppearance((2.8, 3.9), (22, 28), 0.26, 0.1, 0.02),
    GRADES[1]: _CellAppearance((7.0, 8.2), (20, 25), 0.34, 0.2, 0.045),
    GRADES[2]: _CellAppearance((6.0, 7.2), (8.5, 10), 0.55, 0.3, 0.06),
}


def _generate_noise(rng: Generator, shape: tuple[int, ...], sigma_um: float) -> Array:
    noise = cv2.GaussianBlur(rng.standard_normal(shape, np.float32), (0, 0), sigma_um / MPP)
    return noise / noise.std()


def _draw_blob(rng: Generator, half_size: int, radius: float, irregularity: float) -> Array:
    """Return the mask of an irregular ellipse at the center of a square."""
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    harmonics = np.arange(2, 9)[:, None]
    amplitudes = rng.normal(0, 2 * irregularity, harmonics.shape) / harmonics
    amplitudes[0] = rng.uniform(0.03, 0.13)
    deviation = (amplitudes * np.cos(harmonics * angles + rng.uniform(0, 7, harmonics.shape))).sum(
        axis=0
    )
    points = half_size + radius / MPP * (1 + deviation) * np.array([np.cos(angles), np.sin(angles)])
    mask = np.zeros((2 * half_size, 2 * half_size), np.uint8)
    return cv2.fillPoly(mask, [np.rint(points.T).astype(np.int32)], (1,)).view(bool)


def _draw_cell(rng: Generator, grade: str) -> tuple[Array, Array, Array]:
    """Return the optical density, the nucleus mask and the cell mask."""
    appearance = _APPEARANCES[grade]
    radius, nucleus_radius = (
        rng.uniform(*appearance.cell_radius),
        rng.uniform(*appearance.nucleus_radius),
    )
    half_size = round(1.4 * radius / MPP)
    nucleus = _draw_blob(rng, half_size, nucleus_radius, appearance.irregularity)
    body = _draw_blob(rng, half_size, radius, 0.075) | nucleus
    shape = body.shape
    folds = np.exp(-((_generate_noise(rng, shape, 6) / 0.05) ** 2)) * (
        _generate_noise(rng, shape, 5) > 0.4
    )
    rim = np.exp(-cv2.distanceTransform(body.view(np.uint8), cv2.DIST_L2, 3) * MPP / 0.6)
    cytoplasm = 1 + 0.14 * _generate_noise(rng, shape, 3) + 0.07 * _generate_noise(rng, shape, 0.4)
    cytoplasm = appearance.cytoplasm_density * body * (cytoplasm + 0.4 * folds + 0.6 * rim)
    if grade == GRADES[1]:  # a koilocyte's halo
        halo = _draw_blob(rng, half_size, 1.7 * nucleus_radius, 0.06).astype(np.float32)
        cytoplasm *= 1.2 - 0.8 * cv2.GaussianBlur(halo, (0, 0), 0.8 / MPP)
    chromatin = (
        nucleus
        * rng.uniform(0.8, 1.1)
        * (1 + appearance.coarseness * _generate_noise(rng, shape, 0.45))
    )
    stain = _PINK if grade != GRADES[2] and rng.random() < 0.45 else _GREEN
    return cytoplasm[..., None] * stain + chromatin[..., None] * _HEMATOXYLIN, nucleus, body


def _draw_neutrophil(rng: Generator) -> Array:
    half_size = round(8 / MPP)
    lobes = np.zeros((2 * half_size, 2 * half_size), bool)
    for angle in rng.uniform(0, 7) + np.array([0, 1.9, 3.8]):
        shift = np.rint(2.1 / MPP * np.array([np.cos(angle), np.sin(angle)])).astype(int)
        lobes |= np.roll(_draw_blob(rng, half_size, 1.5, 0.1), shift, (0, 1))
    return (
        1.7 * lobes[..., None] * _HEMATOXYLIN
        + 0.1 * _draw_blob(rng, half_size, 5, 0.05)[..., None] * _GREEN
    )


def draw_field(
    seed: int = 0,
    grades: Sequence[str] = FIELD_GRADES,
    shape: tuple[int, int] = (960, 1280),
    neutrophils: int = 8,
) -> tuple[Array, list[Cell]]:
    """Return an RGB field at MPP, and the true masks of a cell for each of `grades`."""
    rng = np.random.default_rng(seed)
    density = np.zeros((*shape, 3), np.float32)
    placed_centers: list[Array] = []

    def place_patch(patch: Array) -> tuple[int, int]:
        # Take the most isolated of 12 random positions: cells overlap, but nuclei seldom do.
        corners = rng.integers(0, np.subtract(shape, len(patch)) + 1, (12, 2))
        centers = corners + len(patch) / 2
        clearances = [
            min((np.hypot(*(c - other)) for other in placed_centers), default=0) for c in centers
        ]
        top, left = corners[np.argmax(clearances)].tolist()
        placed_centers.append(centers[np.argmax(clearances)])
        density[top : top + len(patch), left : left + len(patch)] += patch
        return left, top

    cells = []
    for grade in grades:
        patch, nucleus, body = _draw_cell(rng, grade)
        cells.append(Cell(nucleus, body, *place_patch(patch)))
    for _ in range(neutrophils):
        place_patch(_draw_neutrophil(rng))
    intensity = (
        cv2.GaussianBlur(np.exp(-np.maximum(density, 0)), (0, 0), 0.22 / MPP) * _BACKGROUND_COLOR
    )
    intensity += 1.5 * rng.standard_normal(intensity.shape, np.float32)
    return np.clip(intensity, 0, 255).astype(np.uint8), cells
