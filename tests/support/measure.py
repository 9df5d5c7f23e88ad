import numpy as np
import pytest

from cytograde.runtime.threads import limit_library_threads


@pytest.fixture(scope="module")
def single_threaded_libraries():
    """Prevent BLAS and OpenMP threads from busy-waiting while other tests use the cores."""
    with limit_library_threads():
        yield


def draw_disc(radius, size=101):
    return np.hypot(*(np.indices((size, size)) - size // 2)) <= radius
