import socket

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from onnx import TensorProto, helper

from cytograde import synthetic
from cytograde.estimators import classifiers


@pytest.fixture(autouse=True)
def small_grids_without_network(monkeypatch):
    """Shrink the grids that dominate a study's time, and fail on any network connection."""
    monkeypatch.setitem(classifiers.PARAMETER_GRIDS, "svm", [(0.1, 0.25), (10.0, 1)])
    monkeypatch.setitem(classifiers.PARAMETER_GRIDS, "network", [((10,), 0.1)])
    monkeypatch.setitem(classifiers.PARAMETER_GRIDS, "gradient-boosting", [(2, 8)])
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a connection was made"))


def create_feature_table(count=90, columns=("a", "b", "c"), signal=3.0, classes=("x", "y", "z")):
    labels = np.arange(count) % len(classes)
    values = np.random.default_rng(0).normal(size=(count, len(columns))) + 20
    values[:, 0] += signal * labels
    table = pd.DataFrame(values, columns=list(columns))
    return table.assign(label=np.array(classes)[labels], group=np.arange(count) // 6)


@pytest.fixture
def save_table(tmp_path):
    def save(table, name="t.csv", **options):
        table.to_csv(tmp_path / name, index=False, **options)
        return tmp_path / name

    return save


@pytest.fixture(scope="module")
def class_directories(tmp_path_factory):
    """Return a directory of synthetic cells with masks: CLASS/PATIENT/N.png."""
    root = tmp_path_factory.mktemp("cells")
    for n in range(36):
        grade, label = (("NILM", "Normal"), ("high-grade", "HSIL"))[n % 2]
        pixels, (cell,) = synthetic.draw_field(100 + n, [grade], (320, 320), neutrophils=0)
        directory = root / label / f"patient{n // 6}"
        directory.mkdir(parents=True, exist_ok=True)
        for suffix, layer in (
            ("", pixels[cell.box]),
            ("_nucleus", cell.nucleus),
            ("_cell", cell.body),
        ):
            PIL.Image.fromarray(layer).save(directory / f"{n}{suffix}.png", compress_level=1)
    return root


def write_test_encoder(path, shape=(1, 3, 16, 16)):
    pixels, output = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
        for n, s in (("i", shape), ("o", None))
    )
    graph = helper.make_graph([helper.make_node("Identity", ["i"], ["o"])], "g", [pixels], [output])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString())
    return path
