"""Start the detector from a quantized graph of the same architecture, to save time on a CPU."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import torch
from torch import Tensor, nn

# Version 0.1.0 took 2 - 2√x as input, of which 1.3 (1 - x) is the closest linear function.
_INPUT_GAIN = 1.3


def _read_convolutions(path: Path) -> Iterator[tuple[Tensor, Tensor]]:
    graph = onnx.load(path).graph
    arrays = {item.name: onnx.numpy_helper.to_array(item) for item in graph.initializer}
    for node in graph.node:
        inputs = [arrays.get(name) for name in node.input]
        if node.op_type == "QLinearConv":
            parts = inputs[3] * inputs[4][:, None, None, None], inputs[8] * inputs[4] * inputs[1]
        elif node.op_type == "Conv":
            parts = inputs[1:]
        else:
            continue
        yield tuple(torch.from_numpy(np.array(part, np.float32)) for part in parts)


@torch.no_grad()
def initialize_from_graph(network: nn.Module, path: Path, pixels: Tensor) -> None:
    """Copy the convolutions in order, and unfold each batch norm on the statistics of `pixels`."""
    convolutions, pending = _read_convolutions(path), []

    def load_convolution(module: nn.Conv2d, _: object) -> None:
        weight, bias = (part.to(pixels.device) for part in next(convolutions))
        weight = weight[:, : module.in_channels] * (1 if pending else _INPUT_GAIN)
        # Before a batch norm, unit norms keep the effective learning rate the usual one.
        norms = weight.flatten(1).norm(dim=1).clamp(min=1e-6) ** (module.bias is None)
        module.weight.copy_(weight / norms[:, None, None, None])
        if module.bias is not None:
            module.bias.copy_(bias)
        pending[:] = norms, bias

    def load_batch_norm(module: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        (norms, bias), (variance, mean) = pending, torch.var_mean(inputs[0], (0, 2, 3))
        module.running_mean.copy_(mean)
        module.running_var.copy_(variance)
        module.weight.copy_(norms * (variance + module.eps).sqrt())
        module.bias.copy_(norms * mean + bias)

    loaders = {nn.Conv2d: load_convolution, nn.BatchNorm2d: load_batch_norm}
    modules = [module for module in network.modules() if type(module) in loaders]
    hooks = [module.register_forward_pre_hook(loaders[type(module)]) for module in modules]
    network.eval()(pixels)
    for hook in hooks:
        hook.remove()
