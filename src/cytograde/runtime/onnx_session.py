"""ONNX Runtime sessions, each on one thread: the work is parallel across images instead."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cytograde.core.errors import InputError
from cytograde.core.types import Array

# Read when the library loads. Official builds otherwise report usage over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

onnxruntime.disable_telemetry_events()
_BATCH_SIZE = 8  # small enough to stay in the processor's cache


def create_session(graph: bytes | Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no narrower base class
        raise InputError(f"its network is damaged: {error}") from None


@dataclass(frozen=True)
class OnnxNetwork:
    """A graph whose input `pixels` is a batch of RGBA images, as bytes with channels last."""

    graph: bytes = field(repr=False)

    @cached_property
    def session(self) -> Any:
        return create_session(self.graph)

    def __call__(self, pixels: Array) -> Array:
        batches = (pixels[i : i + _BATCH_SIZE] for i in range(0, len(pixels), _BATCH_SIZE))
        return np.concatenate([self.session.run(None, {"pixels": batch})[0] for batch in batches])
