"""Versions and hashes, which keep results of different installations from being mixed."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

_LIBRARIES = (
    "cytograde",
    "numba",
    "numpy",
    "onnxruntime",
    "openslide-bin",
    "pillow",
    "scikit-learn",
)


@cache
def get_library_versions() -> dict[str, str]:
    import cv2  # several distributions provide it

    return {name: version(name) for name in _LIBRARIES} | {"opencv": cv2.__version__}


@cache
def compute_code_hash() -> str:
    """Hash the source and the shipped weights."""
    package, digest = Path(__file__).parents[1], hashlib.sha256()
    files = [file for kind in ("py", "onnx", "model") for file in package.rglob(f"*.{kind}")]
    for file in sorted(files, key=Path.as_posix):
        digest.update(file.read_bytes())
    return digest.hexdigest()


def create_provenance(made_by: str, **details: object) -> dict[str, Any]:
    versions = {name: version(name) for name in ("cytograde", "scikit-learn")}
    return {"made_by": made_by, "versions": versions, **details}
