"""The demo: the real pipeline on a synthetic field."""

from pathlib import Path

import PIL.Image

from cytograde import synthetic
from cytograde.core.errors import InputError
from cytograde.io.atomic import write_atomically
from cytograde.runtime.progress import ProgressFactory, ignore_progress
from cytograde.screening.batch import BatchResult, run_batch
from cytograde.screening.options import ScreeningOptions

DEMO_IMAGE_NAME = "synthetic-field.png"


def run_demo(out: Path, progress_factory: ProgressFactory = ignore_progress) -> BatchResult:
    image_file = out / DEMO_IMAGE_NAME
    if not image_file.exists() and out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out} holds other files: choose a new directory for the demo")
    with write_atomically(image_file) as temporary_path:
        PIL.Image.fromarray(synthetic.draw_field()[0]).save(temporary_path, "PNG", compress_level=1)
    options = ScreeningOptions(synthetic.MPP)
    return run_batch([image_file], out, options, progress_factory)
