"""Numba compilation of kernels: cached on disk, without the GIL, with NumPy's division rules."""

import logging
import multiprocessing
from collections.abc import Callable
from functools import cache
from typing import Any, cast

import numba
from numba.core import event

_logger = logging.getLogger(__name__)


def jit_kernel[F: Callable[..., object]](function: F) -> F:
    # Reassociation lets sums vectorize. Full fastmath would also assume that NaN never occurs.
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc"}}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # neither the package directory nor the user's cache is writable
        return cast(F, numba.njit(**options)(function))


@cache
def _log_compilation(is_cached: bool) -> None:
    frequency = "once" if is_cached else "each time: set NUMBA_CACHE_DIR to a writable directory"
    _logger.info(f"Compiling for this computer, {frequency}.")


class _CompilationListener(event.Listener):
    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        is_worker = multiprocessing.current_process().name != "MainProcess"
        if dispatcher.py_func.__module__.startswith("cytograde.") and not is_worker:
            _log_compilation(dispatcher.stats.cache_path is not None)

    def on_end(self, _: object) -> None:
        pass


event.register("numba:compile", _CompilationListener())  # type: ignore[no-untyped-call]
