"""Progress reporting: a bar in a terminal, and otherwise a periodic log record."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

ProgressCallback = Callable[[float, float], None]  # takes the completed and the total work
ProgressFactory = Callable[[str], ProgressCallback | None]  # takes the title of a new stage

_LOG_INTERVAL_SECONDS = 30
_logger = logging.getLogger(__name__)


def ignore_progress(_title: str) -> None:
    """A `ProgressFactory` that reports nothing."""


def _create_progress_logger(title: str) -> ProgressCallback:
    start_time = last_log_time = time.monotonic()

    def log_progress(completed: float, total: float) -> None:
        nonlocal last_log_time
        if time.monotonic() - last_log_time >= _LOG_INTERVAL_SECONDS and completed:
            last_log_time = time.monotonic()
            seconds = (last_log_time - start_time) * max(total - completed, 0) / completed
            _logger.info(
                f"{title}: {completed / total:.0%}, {timedelta(seconds=round(seconds))} left"
            )

    return log_progress


@contextmanager
def show_progress() -> Iterator[ProgressFactory]:
    if not sys.stderr.isatty():
        yield _create_progress_logger
        return
    import rich.console
    import rich.markup
    import rich.progress

    console = rich.console.Console(stderr=True)
    bar = rich.progress.Progress(console=console, transient=True, speed_estimate_period=300)

    def add_stage(title: str) -> ProgressCallback:
        task = bar.add_task(rich.markup.escape(title), total=None)
        return lambda completed, total: bar.update(task, completed=completed, total=total)

    with bar:
        yield add_stage
