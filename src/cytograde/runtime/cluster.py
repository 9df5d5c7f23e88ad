"""The executor that uses the workers of a Dask cluster."""

import ctypes
import logging
import pickle
import platform
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from cytograde.core.errors import InputError
from cytograde.runtime.executor import TaskExecutor
from cytograde.runtime.processes import run_in_worker

_CONNECTION_TIMEOUT_SECONDS = 15
_POLL_INTERVAL_SECONDS = 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_logger = logging.getLogger(__name__)


@cache
def _restore_allocator_thresholds() -> None:
    """Dask makes glibc release every freed array, and the resulting page faults are slow."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)  # the maximum of glibc's dynamic threshold
        mallopt(_M_TRIM_THRESHOLD, 64 << 20)


def _run_in_dask_worker[T, R](function: Callable[[T], R], task: T) -> R:
    _restore_allocator_thresholds()
    return run_in_worker(function, task)


@dataclass(frozen=True)
class _PickledCall:
    """Unpickling this runs the task.

    Dask terminates a worker that cannot unpickle a task. Submitting `pickle.loads` with bytes
    turns a missing module into an ordinary error, and the scheduler imports nothing.
    """

    function: Callable[[Any], Any]
    task: Any

    def __reduce__(self) -> tuple[Any, ...]:
        return _run_in_dask_worker, (self.function, self.task)


@contextmanager
def open_dask_executor[T, R](
    function: Callable[[T], R], address: str
) -> Iterator[TaskExecutor[T, R]]:
    try:
        import cloudpickle
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("`scheduler` needs Dask: pip install 'cytograde[cluster]'") from None
    try:
        client = Client(address, timeout=_CONNECTION_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {address}: {error}") from None
    had_workers = True

    @lru_cache(maxsize=1)
    def count_threads(_poll_index: int) -> int:
        nonlocal had_workers
        count = sum(client.nthreads().values())
        if had_workers and not count:
            _logger.info(f"The scheduler at {address} has no workers. Waiting for one to join.")
        had_workers = bool(count)
        return count

    def get_queue_size() -> int:
        return 8 + 4 * count_threads(int(time.monotonic() / _POLL_INTERVAL_SECONDS))

    with client:
        dask_executor = client.get_executor(pure=False)

        def submit(task: T) -> Future[R]:
            payload = cloudpickle.dumps(_PickledCall(function, task))
            return dask_executor.submit(pickle.loads, payload)

        try:
            yield TaskExecutor(submit, get_queue_size, (KilledWorker,))
        except CancelledError:
            raise OSError(f"lost the scheduler at {address}: run again to resume") from None
        except ImportError as error:
            raise InputError(
                f"a Dask worker cannot run cytograde ({error}): install the same version of "
                "cytograde on every worker"
            ) from None
