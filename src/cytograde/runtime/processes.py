"""The executor that uses local worker processes."""

import gc
import math
import os
import queue
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, CancelledError
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from cytograde.runtime.executor import TaskExecutor
from cytograde.runtime.threads import limit_library_threads, open_thread_executor

_THREAD_LIMITS = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_process_lifetime = ExitStack()  # never closed


@cache
def _limit_threads_permanently(_thread_id: int) -> None:
    _process_lifetime.enter_context(limit_library_threads())


def run_in_worker[T, R](function: Callable[[T], R], task: T) -> R:
    _limit_threads_permanently(threading.get_ident())
    return function(task)


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """A child inherits the blocked SIGINT, so Ctrl-C cannot reach it before its initializer."""
    set_mask = getattr(signal, "pthread_sigmask", None)  # absent on Windows
    previous_mask = set_mask(signal.SIG_BLOCK, {signal.SIGINT}) if set_mask else ()
    try:
        yield
    finally:
        if set_mask:
            set_mask(signal.SIG_SETMASK, previous_mask)


def _initialize_worker(parent_pid: int, gc_threshold: int) -> None:
    """Ignore Ctrl-C, which the parent handles, and exit when the parent exits or is killed."""
    gc.set_threshold(gc_threshold)
    import psutil
    from joblib.externals.loky import process_executor

    # Otherwise loky reports a tile's arrays as a memory leak, and restarts the process.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf

    def exit_with_parent(parent: psutil.Process) -> None:
        try:
            while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.3)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    parent = psutil.Process(parent_pid)
    threading.Thread(target=exit_with_parent, args=[parent], daemon=True).start()


@contextmanager
def open_process_executor[T, R](
    function: Callable[[T], R], jobs: int, warm_up: Callable[[], object]
) -> Iterator[TaskExecutor[T, R]]:
    """Run tasks in this process and in `jobs` - 1 others.

    A new process gets tasks only after it has run `warm_up`, so short work never waits for one.
    A task whose process dies is retried once.
    """
    # Unlike multiprocessing, loky starts a process without importing the caller's script.
    from joblib.externals.loky import ProcessPoolExecutor

    idle_workers: queue.SimpleQueue[Any] = queue.SimpleQueue()  # None stands for this process
    workers, is_closing = [], threading.Event()

    def start_worker() -> Any:
        arguments = os.getpid(), gc.get_threshold()[0]
        worker = ProcessPoolExecutor(
            1, initializer=_initialize_worker, initargs=arguments, env=_THREAD_LIMITS
        )
        workers.append(worker)
        return worker

    def run_task(task: T) -> R:
        worker = idle_workers.get()
        try:
            if is_closing.is_set():
                raise CancelledError
            if worker is None:
                return function(task)
            try:
                return worker.submit(run_in_worker, function, task).result()
            except BrokenExecutor:
                if is_closing.is_set():
                    raise
                worker = start_worker()
                return worker.submit(run_in_worker, function, task).result()
        finally:
            idle_workers.put(worker)

    idle_workers.put(None)
    with open_thread_executor(run_task, jobs) as executor:
        try:
            for _ in range(jobs - 1):
                worker = start_worker()
                with _block_interrupts():
                    future = worker.submit(warm_up)
                    future.add_done_callback(lambda _, worker=worker: idle_workers.put(worker))
            yield executor
        finally:
            is_closing.set()
            for worker in workers:
                worker.shutdown(kill_workers=True)
