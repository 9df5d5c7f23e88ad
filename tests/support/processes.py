import pytest


@pytest.fixture
def dask_cluster():
    pytest.importorskip("distributed")
    from benchmarks.loopback import start_loopback_cluster

    with start_loopback_cluster() as running:
        yield running
