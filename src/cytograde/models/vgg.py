"""VGG's convolutions as an ONNX graph, assembled from published weights without PyTorch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open

from cytograde.core.errors import InputError
from cytograde.core.types import Array

# Convolutions in each of the five stages.
ARCHITECTURES = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}
_REPOSITORY, _WEIGHTS_FILE = "timm/{}.tv_in1k", "model.safetensors"


def find_cached_weights(name: str) -> Path | None:
    # hf_hub_download sends a telemetry request even with local_files_only=True.
    path = try_to_load_from_cache(_REPOSITORY.format(name), _WEIGHTS_FILE)
    return Path(path) if isinstance(path, str) else None


def get_weights_path(name: str, download: bool) -> Path:
    """Return the cached weights, downloading them first if necessary and `download` is True."""
    repository = _REPOSITORY.format(name)
    if path := find_cached_weights(name):
        return path
    if not download:
        raise InputError(f"The weights {repository} are not in the Hugging Face cache.")
    try:
        return Path(hf_hub_download(repository, _WEIGHTS_FILE))
    except Exception as error:  # the hub's and its HTTP client's share no narrower base class
        raise InputError(f"Downloading {repository} from Hugging Face failed: {error}") from None


def read_weights(path: Path) -> dict[str, Array]:
    with safe_open(path, "np") as stored:
        return {n: stored.get_tensor(n) for n in stored.keys() if n.startswith("features.")}  # noqa: SIM118


def build_onnx_graph(name: str, weights: Mapping[str, Array]) -> bytes:
    """Layer indices follow the published weights, which also number activations and pools."""
    layers: list[tuple[str, dict[str, Any]]] = []
    for convolution_count in ARCHITECTURES[name]:
        layers += [("Conv", {"pads": [1, 1, 1, 1]}), ("Relu", {})] * convolution_count
        layers += [("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]})]
    nodes = []
    for index, (operator, attributes) in enumerate(layers):
        parameter_names = [
            f"features.{index}.{part}" for part in ("weight", "bias") if operator == "Conv"
        ]
        nodes.append(
            helper.make_node(
                operator, [f"x{index}", *parameter_names], [f"x{index + 1}"], **attributes
            )
        )
    graph = helper.make_graph(
        nodes,
        name,
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, [1, 3, 224, 224])],
        [helper.make_tensor_value_info(f"x{len(layers)}", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, key) for key, array in weights.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return model.SerializeToString()
