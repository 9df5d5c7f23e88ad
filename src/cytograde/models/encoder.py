"""Any ONNX image network as a feature extractor, with ImageNet's input normalization."""

import hashlib
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.runtime.onnx_session import create_session

_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
_DEFAULT_INPUT_SIZE = 224


def _iterate_external_locations(message: Any) -> Iterator[str]:
    """Yield the data file of each external tensor, in subgraphs and attributes too."""
    if isinstance(message, onnx.TensorProto):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for child in value if field.is_repeated else [value]:
                yield from _iterate_external_locations(child)


def _compute_model_hash(model: bytes | Path) -> str:
    if isinstance(model, bytes):
        return hashlib.sha256(model).hexdigest()
    graph = onnx.load(model, format="protobuf", load_external_data=False)
    digest = hashlib.sha256()
    for name in [model.name, *sorted(set(_iterate_external_locations(graph)))]:
        with (model.parent / name).open("rb") as stream:
            digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


class OnnxEncoder:
    """Maps an RGB crop to one vector, averaging a feature map or a token sequence.

    `model` is a serialized graph, or the path of one, which may have external data files.
    """

    def __init__(self, model: bytes | Path) -> None:
        self._session = create_session(model)
        self.sha256 = _compute_model_hash(model)
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or len(inputs[0].shape) != 4 or inputs[0].type != "tensor(float)":
            raise InputError("an encoder must have one input: a batch of float32 RGB images")
        self._input_name, shape = inputs[0].name, inputs[0].shape
        self._is_channels_last = shape[1] != 3 and shape[3] == 3
        self._height, self._width = (
            side if isinstance(side, int) else _DEFAULT_INPUT_SIZE
            for side in (shape[1:3] if self._is_channels_last else shape[2:])
        )

    def _find_spatial_axes(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """Return the axes with the input's aspect ratio. The output's layout may differ from it."""
        layouts = [(0, 1), (1, 2)] if self._is_channels_last else [(1, 2), (0, 1)]
        return min(
            layouts,
            key=lambda axes: abs(
                math.log(shape[axes[0]] * self._width / (shape[axes[1]] * self._height))
            ),
        )

    def __call__(self, crop: Array) -> Array:
        size = self._width, self._height
        interpolation = cv2.INTER_AREA if min(crop.shape[:2]) > max(size) else cv2.INTER_LINEAR
        resized = cv2.resize(crop, size, interpolation=interpolation)
        pixels = (resized / np.float32(255) - _IMAGENET_MEAN) / _IMAGENET_STD
        batch = (pixels if self._is_channels_last else pixels.transpose(2, 0, 1))[None]
        try:
            output = self._session.run(None, {self._input_name: batch})[0][0]
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise InputError(f"The encoder failed on an image: {error}") from None
        if output.ndim == 3:
            return output.mean(axis=self._find_spatial_axes(output.shape))
        return output.reshape(-1, output.shape[-1]).mean(axis=0)
