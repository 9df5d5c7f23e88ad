import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy import signal

from cytograde import InputError
from cytograde.models import vgg
from cytograde.models.encoder import OnnxEncoder
from tests.support.study_inputs import write_test_encoder


@pytest.mark.parametrize("shape", [(1, 3, 16, 16), ("n", 8, 12, 3), ("n", 3, "h", "w")])
def test_encoder_input_has_imagenet_normalization_in_any_layout(tmp_path, shape):
    encoder = OnnxEncoder(write_test_encoder(tmp_path / "e.onnx", shape))
    expected = (np.array([1, 0, 0.2]) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    assert encoder(np.full((30, 20, 3), (255, 0, 51), np.uint8)) == pytest.approx(
        expected, rel=1e-3
    )


CROP = np.random.default_rng(0).integers(0, 256, (28, 28, 3), np.uint8)


def write_convolution(path, gain=1, height=28, input_axes=None, output_axes=None, **save_options):
    """Write a 96-channel convolution with stride 4. The axes transpose its input and output."""
    weights = gain * np.random.default_rng(0).normal(size=(96, 3, 4, 4)).astype("f4")
    nodes = [
        helper.make_node("Constant", [], ["w"], value=numpy_helper.from_array(weights, "w")),
        helper.make_node("Transpose", ["input"], ["x"], perm=input_axes or (0, 1, 2, 3)),
        helper.make_node("Conv", ["x", "w", "b"], ["y"], strides=[4, 4]),
        helper.make_node("Transpose", ["y"], ["output"], perm=output_axes or (0, 1, 2, 3)),
    ]
    input_shape = (1, height, 28, 3) if input_axes else (1, 3, height, 28)
    graph = helper.make_graph(
        nodes,
        "encoder",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, input_shape)],
        [helper.make_tensor_value_info("output", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.ones(96, "f4"), "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, **save_options)
    return path


@pytest.mark.parametrize("height", [28, 50])
@pytest.mark.parametrize("input_axes", [None, (0, 3, 1, 2)])
@pytest.mark.parametrize("output_axes", [None, (0, 2, 3, 1)])
def test_output_layout_is_independent_of_input_layout(tmp_path, height, input_axes, output_axes):
    expected = OnnxEncoder(write_convolution(tmp_path / "a.onnx", 1, height))(CROP)
    path = write_convolution(tmp_path / "b.onnx", 1, height, input_axes, output_axes)
    assert expected.shape == (96,)
    np.testing.assert_allclose(OnnxEncoder(path)(CROP), expected, atol=1e-5)


@pytest.mark.parametrize("is_one_file", [True, False])
def test_external_data_is_loaded_and_hashed(tmp_path, is_one_file):
    options = {"save_as_external_data": True, "convert_attribute": True, "size_threshold": 0}
    options |= {"location": "weights.bin", "all_tensors_to_one_file": is_one_file}
    first, second = (write_convolution(tmp_path / f"{n}/e.onnx", n, **options) for n in (1, 2))
    expected = OnnxEncoder(write_convolution(tmp_path / "embedded.onnx"))(CROP)
    np.testing.assert_allclose(OnnxEncoder(first)(CROP), expected)
    assert first.read_bytes() == second.read_bytes()
    assert OnnxEncoder(first).sha256 != OnnxEncoder(second).sha256
    data_name = "weights.bin" if is_one_file else "w"
    (first.parent / data_name).unlink()
    with pytest.raises(InputError, match=f"1.{data_name}"):
        OnnxEncoder(first)


@pytest.mark.parametrize(
    ("name", "layers"),
    [
        ("vgg16", "0 2 P 5 7 P 10 12 14 P 17 19 21 P 24 26 28 P"),
        ("vgg19", "0 2 P 5 7 P 10 12 14 16 P 19 21 23 25 P 28 30 32 34 P"),
    ],
)
def test_vgg_graph_matches_scipy(name, layers):
    rng, weights = np.random.default_rng(0), {}
    crop = rng.integers(0, 256, (224, 224, 3), np.uint8)
    maps = ((crop / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(2, 0, 1)
    for layer in layers.split():
        if layer == "P":
            maps = maps.reshape(3, -1, 2, maps.shape[2] // 2, 2).max(axis=(2, 4))
            continue
        kernels = weights[f"features.{layer}.weight"] = rng.normal(0.02, 0.2, (3, 3, 3, 3)).astype(
            "f4"
        )
        bias = weights[f"features.{layer}.bias"] = rng.uniform(0, 1, 3).astype("f4")
        padded = np.pad(maps, ((0, 0), (1, 1), (1, 1)))
        maps = np.maximum(
            [
                signal.correlate(padded, k, "valid")[0] + b
                for k, b in zip(kernels, bias, strict=True)
            ],
            0,
        )
    assert maps.any()
    assert OnnxEncoder(vgg.build_onnx_graph(name, weights))(crop) == pytest.approx(
        maps.mean(axis=(1, 2)), rel=1e-3
    )
