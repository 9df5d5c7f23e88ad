import pytest

from cytograde.io import scan


@pytest.fixture(params=["whole", "tiled"])
def tiled_or_untiled(request, monkeypatch):
    if request.param == "tiled":
        monkeypatch.setattr(scan, "MAX_UNTILED_PIXELS", 1000)


@pytest.fixture
def force_tiling(monkeypatch):
    monkeypatch.setattr(scan, "MAX_UNTILED_PIXELS", 1000)


def translate_cells(cells, scale=(1, 1), shift=(0, 0)):
    return cells.assign(x=cells["x"] * scale[0] + shift[0], y=cells["y"] * scale[1] + shift[1])
