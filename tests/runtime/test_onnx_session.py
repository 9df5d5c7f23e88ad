import os

from tests.support.screening import run_python


def test_onnx_runtime_starts_no_telemetry(tmp_path):
    """With telemetry on, it stores a device identifier under the home folder."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("ORT_", "XDG_", "CI"))}
    code = "import cytograde; cytograde.load_model().detector.network.session"
    run_python(code, env=inherited | {"HOME": str(tmp_path)})
    assert not list(tmp_path.rglob("*"))
