import pytest

import cytograde


@pytest.fixture
def exported_result(save_image, field, tmp_path):
    file = save_image("in/f.png", field[0], compress_level=1)
    return cytograde.screen(file, 0.25, out=tmp_path / "out", labels=True)
