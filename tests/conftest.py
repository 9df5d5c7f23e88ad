import os
from functools import partial
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from typer.testing import CliRunner

import cytograde
from benchmarks.assemble import BACKGROUND, write_slide
from cytograde import synthetic
from cytograde.cli import app
from cytograde.datasets.readers import read_dataset
from tests.support.small_model import write_small_model


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_cache(tmp_path_factory):
    """`screen` registers its output directories in the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        user_cache = os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")
        for name, directory in (
            ("HF_HOME", "huggingface"),
            ("PLAYWRIGHT_BROWSERS_PATH", "ms-playwright"),
        ):
            if name not in os.environ and Path(user_cache, directory).is_dir():
                patch.setenv(name, str(Path(user_cache, directory)))
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def data_directory():
    if not os.environ.get("CYTOGRADE_DATA"):
        pytest.skip("CYTOGRADE_DATA is not set")
    return Path(os.environ["CYTOGRADE_DATA"])


@pytest.fixture(scope="session")
def herlev_cells(data_directory):
    """Each sample with its pixels and its own masks."""
    pairs = [
        (sample, sample.read_image()) for sample in read_dataset(data_directory / "herlev.zip")
    ]
    return [(sample, image.pixels, *sample.read_annotated_cells(image)) for sample, image in pairs]


@pytest.fixture(scope="session")
def field():
    """A synthetic field and its true cells, from a seed that no network was trained on."""
    return synthetic.draw_field(seed=5)


@pytest.fixture(scope="session")
def crop():
    """The pixels, nucleus mask and cell mask of one synthetic high-grade cell."""
    pixels, (cell,) = synthetic.draw_field(1, ["high-grade"], (200, 200), neutrophils=0)
    return pixels[cell.box], cell.nucleus, cell.body


@pytest.fixture
def save_image(tmp_path):
    def save(name, pixels, **options):
        file = tmp_path / name
        file.parent.mkdir(parents=True, exist_ok=True)
        image = pixels if isinstance(pixels, PIL.Image.Image) else PIL.Image.fromarray(pixels)
        image.save(file, **options)
        return file

    return save


@pytest.fixture
def run_cli():
    return lambda *arguments: CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False
    )


@pytest.fixture(scope="session")
def field_result(field):
    return cytograde.screen(field[0], mpp=0.25)


@pytest.fixture(scope="session")
def slide(field, tmp_path_factory):
    """A slide just above the size limit for untiled reading, with background in one corner."""
    layout = np.arange(30).reshape(5, 6) % 2
    layout[3:, 3:] = BACKGROUND
    file = tmp_path_factory.mktemp("slide") / "slide.svs"
    return write_slide(file, [field[0], field[0][::-1, ::-1]], layout, 0.25)


@pytest.fixture(scope="session")
def slide_output_directory(slide, tmp_path_factory):
    """The output of `screen` for `slide`, with the shipped model."""
    out = tmp_path_factory.mktemp("slide-output")
    cytograde.screen(slide, out=out, jobs=1)
    return out


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """The path of a fast model that grades synthetic cells, whatever the shipped weights."""
    return write_small_model(tmp_path_factory.mktemp("model") / "small.model")


@pytest.fixture(scope="session")
def screen_small(small_model):
    """`cytograde.screen` with the small model."""
    return partial(cytograde.screen, model=small_model)


@pytest.fixture(scope="session")
def small_field_result(screen_small, field):
    return screen_small(field[0], mpp=0.25)
