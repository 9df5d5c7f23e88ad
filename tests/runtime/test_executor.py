import os
import platform
import socket
import sys
import time
from itertools import takewhile

import cv2
import numpy as np
import pytest
from threadpoolctl import threadpool_info

import cytograde
from cytograde.runtime import cluster
from cytograde.runtime.processes import open_process_executor
from cytograde.runtime.threads import map_in_threads
from tests.support.processes import dask_cluster as dask_cluster


def test_map_returns_results_in_task_order():
    delays = np.random.default_rng(0).uniform(0, 0.005, 40).tolist()
    assert list(map_in_threads(lambda delay: time.sleep(delay) or delay, delays, 3)) == delays


def test_dead_worker_process_is_replaced(tmp_path):
    parent_pid, marker = os.getpid(), tmp_path / "died"

    def exit_once_in_worker(number):
        time.sleep(0.1)
        if os.getpid() != parent_pid and not marker.exists():
            marker.touch()
            os._exit(1)
        return number

    with open_process_executor(exit_once_in_worker, 2, int) as executor:
        results = list(executor.map(takewhile(lambda _: not marker.exists(), range(600))))
    assert marker.exists()
    assert results == list(range(len(results)))


def test_worker_process_is_not_restarted_for_memory_growth():
    def allocate_tile(_):
        vars(sys).setdefault("tile", np.ones(50_000_000) if os.getpid() != parent_pid else None)
        time.sleep(0.3)
        return os.getpid()

    parent_pid, worker_pids = os.getpid(), []
    with open_process_executor(allocate_tile, 2, int) as executor:
        tasks = takewhile(lambda _: len(worker_pids) < 4, range(300))
        for _, pid in executor.map_unordered(tasks):
            worker_pids.extend([pid] * (pid != parent_pid))
    assert len(set(worker_pids)) == 1


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Dask tunes no other allocator")
def test_dask_worker_reuses_freed_memory(dask_cluster):
    def count_page_faults(repeat_count):
        import resource

        start = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(repeat_count):
            arrays = [np.ones(250_000) for _ in range(8)]
            del arrays
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - start

    page_count = 8 * 250_000 * 8 / os.sysconf("SC_PAGE_SIZE")
    with cluster.open_dask_executor(count_page_faults, dask_cluster.scheduler_address) as executor:
        assert executor.submit(50).result() < 5 * page_count


def test_module_missing_on_dask_worker_raises(dask_cluster, tmp_path, monkeypatch):
    (tmp_path / "client_only.py").write_text("def double(value):\n    return 2 * value\n")
    monkeypatch.syspath_prepend(tmp_path)
    function = __import__("client_only").double
    with (
        pytest.raises(cytograde.InputError, match=r"client_only.*on every worker"),
        cluster.open_dask_executor(function, dask_cluster.scheduler_address) as executor,
    ):
        list(executor.map([1]))


def test_unreachable_scheduler_raises(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "_CONNECTION_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as reserved:  # bound, but not listening
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        with (
            pytest.raises(cytograde.InputError, match="no Dask scheduler"),
            cluster.open_dask_executor(abs, address),
        ):
            pass


def test_library_threads_are_limited_and_restored():
    import sklearn.cluster  # noqa: F401 (loads OpenMP, which has a limit per thread)

    def get_thread_counts(_):
        return {cv2.getNumThreads(), *(pool["num_threads"] for pool in threadpool_info())}

    cv2.setNumThreads(3)
    assert list(map_in_threads(get_thread_counts, [0], 2)) == [{1}]
    assert cv2.getNumThreads() == 3
