"""Results of a study's completed tasks, stored under a hash of their inputs and the code."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cytograde.core.provenance import compute_code_hash, get_library_versions
from cytograde.core.types import Array
from cytograde.io.atomic import write_atomically
from cytograde.runtime.executor import WorkerDiedError
from cytograde.runtime.processes import open_process_executor
from cytograde.runtime.progress import ProgressFactory
from cytograde.runtime.threads import resolve_job_count

NamedArrays = dict[str, Array]


@dataclass(frozen=True)
class Task:
    function: Callable[..., NamedArrays]
    arguments: tuple[Any, ...]
    is_cacheable: bool = True


def _run_task(item: tuple[str, Task]) -> NamedArrays:
    _, task = item
    return task.function(*task.arguments)


def _warm_up_worker() -> None:
    import_module("cytograde.estimators.methods")


@dataclass(frozen=True)
class CheckpointStore:
    directory: Path | None
    jobs: int | None
    progress_factory: ProgressFactory

    def _get_path(self, key: object) -> Path | None:
        if self.directory is None:
            return None
        digest = joblib.hash([compute_code_hash(), get_library_versions(), key])
        return self.directory / f"{digest}.safetensors"

    def load_arrays(self, key: object) -> NamedArrays | None:
        try:
            return load(path.read_bytes()) if (path := self._get_path(key)) else None
        except FileNotFoundError, SafetensorError:
            return None

    def save_arrays(self, key: object, arrays: NamedArrays) -> None:
        if path := self._get_path(key):
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(
                    save({n: np.ascontiguousarray(a) for n, a in arrays.items()})
                )

    def run_tasks(self, title: str, tasks: Sequence[Task]) -> list[NamedArrays]:
        """Load or compute each task's result. Processes run them, as scikit-learn holds the GIL."""
        keys = [
            joblib.hash([task.function.__qualname__, task.arguments])
            if task.is_cacheable
            else str(index)
            for index, task in enumerate(tasks)
        ]
        unique_tasks = dict(zip(keys, tasks, strict=True))
        results = {
            key: arrays for key in unique_tasks if (arrays := self.load_arrays(key)) is not None
        }
        pending = [(key, task) for key, task in unique_tasks.items() if key not in results]
        progress = self.progress_factory(title)
        job_count = min(resolve_job_count(self.jobs), len(pending) or 1)
        with open_process_executor(_run_task, job_count, _warm_up_worker) as executor:
            for (key, task), result in executor.map_unordered(pending):
                if isinstance(result, WorkerDiedError):
                    raise result
                if task.is_cacheable:
                    self.save_arrays(key, result)
                results[key] = result
                if progress:
                    progress(len(results), len(unique_tasks))
        return [results[key] for key in keys]
