"""From PyTorch networks to the 8-bit ONNX graphs that cytograde runs."""

import copy
import logging
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch import Tensor, nn

from cytograde.core.types import Array
from cytograde.runtime.onnx_session import OnnxNetwork  # turns telemetry off before the next import

# isort: split
from onnxruntime import quantization

_INPUT = "pixels"


class _ByteInput(nn.Module):
    """Takes RGBA bytes with channels last. A network for RGB gets zero weights for alpha."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
        stem = next(module for module in self.network.modules() if isinstance(module, nn.Conv2d))
        padding = (0, 0, 0, 0, 0, 4 - stem.in_channels)
        stem.weight.data = nn.functional.pad(stem.weight.data, padding)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixels.permute(0, 3, 1, 2).float() / 255)


class _CalibrationReader(quantization.CalibrationDataReader):
    def __init__(self, samples: Array) -> None:
        self._batches = ({_INPUT: samples[i : i + 8]} for i in range(0, len(samples), 8))

    def get_next(self) -> dict[str, Array] | None:
        return next(self._batches, None)


def _feed_bytes_directly(model: onnx.ModelProto) -> None:
    """Replace the conversion to floats and back: quantized, 1 - x / 255 is the bitwise NOT of x."""
    nodes = list(model.graph.node)
    index = next(i for i, node in enumerate(nodes) if node.op_type == "QuantizeLinear")
    values = {item.name: numpy_helper.to_array(item) for item in model.graph.initializer}
    scale, zero_point = (values[name] for name in nodes[index].input[1:])
    if zero_point or not np.isclose(scale, 1 / 255):
        raise ValueError(f"the input has scale={scale} and zero_point={zero_point}")
    replacement = [
        helper.make_node("BitwiseNot", [_INPUT], ["darkness"]),
        helper.make_node("Transpose", ["darkness"], nodes[index].output, perm=[0, 3, 1, 2]),
    ]
    used = {name for node in nodes[index + 1 :] for name in node.input}
    constants = [n for n in nodes[:index] if n.op_type == "Constant" and n.output[0] in used]
    initializers = [item for item in model.graph.initializer if item.name in used]
    del model.graph.node[:], model.graph.initializer[:]
    model.graph.node.extend([*constants, *replacement, *nodes[index + 1 :]])
    model.graph.initializer.extend(initializers)


def export_network(network: nn.Module, samples: Array, any_size: bool = False) -> OnnxNetwork:
    """Quantize `network`, with activation ranges from the RGBA batch `samples`."""
    samples = samples.copy()
    samples[0, 0, :2] = [[0], [255]]  # the input's range must be exactly 0 to 1
    axes = {0: "count", 1: "height", 2: "width"} if any_size else {0: "count"}
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        path = Path(directory, "network.onnx")
        torch.onnx.export(
            _ByteInput(network).eval(),
            (torch.from_numpy(samples[:2]),),
            path,
            input_names=[_INPUT],
            dynamic_axes={_INPUT: axes},
            opset_version=18,
            dynamo=False,
        )
        nodes = onnx.load(path).graph.node
        convolutions = [index for index, node in enumerate(nodes) if node.op_type == "Conv"]
        # The output layers stay in floating point: steps would turn peaks into plateaus.
        is_pooled = [node.op_type in ("ReduceMean", "GlobalAveragePool") for node in nodes]
        stop = is_pooled.index(True) if any(is_pooled) else convolutions[-1]
        logging.getLogger().setLevel(logging.ERROR)
        quantization.quantize_static(
            path,
            path,
            _CalibrationReader(samples),
            quant_format=quantization.QuantFormat.QOperator,
            per_channel=True,
            reduce_range=True,  # 7-bit weights cannot overflow on processors without VNNI
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_quantize=[node.name for node in nodes[convolutions[0] : stop]],
        )
        model = onnx.load(path)
    _feed_bytes_directly(model)
    return OnnxNetwork(model.SerializeToString())
