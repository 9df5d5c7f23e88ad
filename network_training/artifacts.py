"""Bubbles, marker ink and burned-in text, drawn on real fields at 0.5 µm per pixel."""

import string

import cv2
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

_INK_COLORS = ((30, 110, 70), (25, 45, 150), (25, 25, 30), (170, 30, 40), (70, 30, 110))
_CHARACTERS = list(string.ascii_letters + 3 * string.digits + "   :-/.")


def _sample_point(rng: Generator, shape: tuple[int, ...]) -> tuple[int, int]:
    return int(rng.integers(shape[1])), int(rng.integers(shape[0]))


def _draw_bubbles(rng: Generator, mask: NDArray) -> NDArray:
    for _ in range(rng.integers(6, 22)):
        radius = int(np.exp(rng.uniform(np.log(5), np.log(rng.choice([30, 110])))))
        thickness = int(rng.integers(2, 4 + radius // 5))
        cv2.circle(mask, _sample_point(rng, mask.shape), radius, (255,), thickness, cv2.LINE_AA)
    return cv2.GaussianBlur(mask, (0, 0), rng.uniform(0.4, 2))


def _draw_ink(rng: Generator, mask: NDArray) -> NDArray:
    start, end = (_sample_point(rng, mask.shape) for _ in range(2))
    cv2.line(mask, start, end, (255,), int(rng.uniform(0.25, 0.6) * len(mask)))
    return cv2.GaussianBlur(mask, (0, 0), rng.uniform(1, 10))


def _draw_text(rng: Generator, mask: NDArray) -> NDArray:
    for top in range(30, len(mask), 70):
        text = "".join(rng.choice(_CHARACTERS, rng.integers(8, 30)))
        font, size, weight = int(rng.integers(5)), rng.uniform(0.35, 1.2), int(rng.integers(1, 4))
        cv2.putText(mask, text, (int(rng.integers(150)), top), font, size, (255,), weight, 16)
    left, top = _sample_point(rng, mask.shape)
    return cv2.rectangle(mask, (left, top), (left + 100, top + int(rng.integers(2, 9))), (255,), -1)


def draw_artifact(rng: Generator, pixels: NDArray, kind: str) -> tuple[NDArray, NDArray]:
    """Return `pixels` with artifacts of one `kind`, and the mask of what they cover."""
    draw = {"bubbles": _draw_bubbles, "ink": _draw_ink, "text": _draw_text}[kind]
    opacity = draw(rng, np.zeros(pixels.shape[:2], np.uint8))[..., None] / np.float32(255)
    color = np.clip(_INK_COLORS[rng.integers(len(_INK_COLORS))] + rng.normal(0, 18, 3), 0, 255)
    if kind == "bubbles":
        color = rng.uniform(10, 90) + rng.normal(0, 5, 3)
    # Ink and bubbles absorb light, whereas text replaces the pixels.
    covered = color if kind == "text" else pixels * color / 255
    blended = pixels * (1 - opacity) + covered * opacity
    return blended.clip(0, 255).astype(np.uint8), opacity[..., 0] > 0.4
