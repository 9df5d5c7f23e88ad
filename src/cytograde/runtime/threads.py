"""The thread executor. The decoders, networks and kernels all release the GIL."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial

import cv2
from threadpoolctl import ThreadpoolController

from cytograde.core.errors import InputError
from cytograde.runtime.executor import TaskExecutor
from cytograde.runtime.progress import ProgressCallback
from cytograde.runtime.resources import get_available_cpu_count


def resolve_job_count(jobs: int | None) -> int:
    """Return `jobs`, or by default the number of cores that this process may use."""
    if jobs is not None and jobs < 1:
        raise InputError(f"`jobs` must be 1 or more, not {jobs}")
    return jobs or get_available_cpu_count()


@lru_cache(maxsize=1)
def _get_threadpool_controller(_module_count: int) -> ThreadpoolController:
    """Finding the native libraries is slow, and only an import can load more of them."""
    return ThreadpoolController()


@contextmanager
def limit_library_threads() -> Iterator[None]:
    """Limit OpenCV, BLAS and OpenMP to one thread each, so they do not compete with the jobs."""
    opencv_thread_count = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        with _get_threadpool_controller(len(sys.modules)).limit(limits=1):
            yield
    finally:
        cv2.setNumThreads(opencv_thread_count)


@contextmanager
def open_thread_executor[T, R](
    function: Callable[[T], R], jobs: int
) -> Iterator[TaskExecutor[T, R]]:
    with limit_library_threads():
        # OpenMP keeps a separate limit for each thread.
        controller = _get_threadpool_controller(len(sys.modules))
        limit_openmp = partial(controller.limit, limits=1, user_api="openmp")
        pool = ThreadPoolExecutor(jobs, initializer=limit_openmp)
        try:
            yield TaskExecutor(lambda task: pool.submit(function, task), lambda: 4 * jobs)
        finally:
            pool.shutdown(cancel_futures=True)


def map_in_threads[T, R](
    function: Callable[[T], R],
    items: Sequence[T],
    jobs: int | None,
    progress: ProgressCallback | None = None,
) -> Iterator[R]:
    """Yield `function` of each item, in order."""
    with open_thread_executor(function, resolve_job_count(jobs)) as executor:
        for completed_count, result in enumerate(executor.map(items), 1):
            if progress:
                progress(completed_count, len(items))
            yield result
