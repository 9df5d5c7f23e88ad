"""The executor interface, which threads, local processes and Dask clusters all implement."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from dataclasses import dataclass
from itertools import islice


class WorkerDiedError(OSError):
    """A task terminated each worker process that ran it."""

    def __init__(self) -> None:
        super().__init__(
            "the worker process was killed repeatedly, probably because it ran out of memory: "
            "close other programs, or run again with fewer `jobs`"
        )


@dataclass(frozen=True)
class TaskExecutor[T, R]:
    """Applies one function to a stream of tasks, reading the stream only slightly ahead."""

    submit: Callable[[T], Future[R]]
    get_queue_size: Callable[[], int]  # the maximum number of unfinished tasks
    worker_errors: tuple[type[Exception], ...] = (BrokenExecutor,)

    def _iterate_completed(self, tasks: Iterable[T]) -> Iterator[tuple[int, T, Future[R]]]:
        pending = enumerate(tasks)
        running: dict[Future[R], tuple[int, T]] = {}
        while True:
            free_count = max(self.get_queue_size() - len(running), 0)
            running |= {self.submit(task): (i, task) for i, task in islice(pending, free_count)}
            if not running:
                return
            # The timeout lets Ctrl-C through on Windows, and detects a cluster that has grown.
            done = wait(running, 1, FIRST_COMPLETED).done
            # In submission order, so that an interrupted task does not discard earlier results.
            for future in [future for future in running if future in done]:
                yield *running.pop(future), future

    def map_unordered(self, tasks: Iterable[T]) -> Iterator[tuple[T, R | WorkerDiedError]]:
        """Yield each task with its result, in order of completion."""
        for _, task, future in self._iterate_completed(tasks):
            try:
                yield task, future.result()
            except self.worker_errors:
                yield task, WorkerDiedError()

    def map(self, tasks: Iterable[T]) -> Iterator[R]:
        """Yield the results in the order of `tasks`. Raise `WorkerDiedError` for a lost one."""
        completed, next_index = {}, 0
        for index, _, future in self._iterate_completed(tasks):
            completed[index] = future
            while next_index in completed:
                try:
                    yield completed.pop(next_index).result()
                except self.worker_errors:
                    raise WorkerDiedError from None
                next_index += 1
