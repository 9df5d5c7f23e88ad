import pytest

from cytograde import synthetic
from cytograde.core.classes import GRADES
from cytograde.screening import scheduler


@pytest.fixture
def run_screen(run_cli, small_model):
    """Run the `screen` command with the small model."""
    return lambda *arguments: run_cli("screen", "--model", small_model, *arguments)


@pytest.fixture(scope="session")
def small_fields():
    """Four fields with one cell of each grade."""
    return [synthetic.draw_field(seed, GRADES, (480, 640), neutrophils=1)[0] for seed in range(4)]


@pytest.fixture(scope="session")
def small_slide_output(screen_small, slide, tmp_path_factory):
    """The output directory for `slide`, with the small model."""
    out = tmp_path_factory.mktemp("small-slide-output")
    screen_small(slide, out=out, jobs=1)
    return out


@pytest.fixture
def executed_tasks(monkeypatch):
    """The list of the tasks that this process has run."""
    tasks, screen_tile = [], scheduler.screen_tile
    monkeypatch.setattr(scheduler, "screen_tile", lambda t: tasks.append(t) or screen_tile(t))
    return tasks
