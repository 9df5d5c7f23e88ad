"""Scheduling of the tiles that are missing from the store."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial

from cytograde.io.scan import release_scan_cache
from cytograde.reporting.thumbnails import ThumbnailOptions
from cytograde.runtime.cluster import open_dask_executor
from cytograde.runtime.executor import TaskExecutor, WorkerDiedError
from cytograde.runtime.processes import open_process_executor
from cytograde.runtime.progress import ProgressCallback
from cytograde.runtime.resources import get_available_memory_bytes
from cytograde.runtime.threads import open_thread_executor, resolve_job_count
from cytograde.screening.planning import InputPlan, estimate_cpu_seconds
from cytograde.screening.records import TileResult, TileSummary
from cytograde.screening.settings import InferenceSettings
from cytograde.screening.survey import SURVEY_INDEX, survey_slide
from cytograde.screening.tile_store import TileStore
from cytograde.screening.worker import TileTask, screen_tile, warm_up_worker

WORKER_MEMORY_BYTES = 800_000_000
_MIN_SECONDS_FOR_PROCESSES = 10.0  # threads start immediately, but share the GIL
_MIN_SECONDS_PER_PROCESS = 3.0
_ScreeningExecutor = TaskExecutor[TileTask, TileResult]


@dataclass(frozen=True)
class _PendingInput:
    plan: InputPlan
    seconds_by_tile: dict[int, float]  # the estimated CPU time of each missing tile

    @property
    def seconds(self) -> float:
        return sum(self.seconds_by_tile.values())


def _resolve_worker_count(jobs: int | None) -> int:
    """Return `jobs`, or by default as many workers as both the cores and the memory allow."""
    if jobs or (core_count := resolve_job_count(None)) == 1:
        return jobs or 1
    return min(core_count, max(get_available_memory_bytes() // WORKER_MEMORY_BYTES, 1))


@dataclass
class TileScheduler:
    store: TileStore
    settings: InferenceSettings
    thumbnail_options: ThumbnailOptions
    progress: ProgressCallback | None
    _completed_seconds: float = 0
    _total_seconds: float = 0

    def run_tasks(self, plans: Sequence[InputPlan], jobs: int | None, address: str | None) -> None:
        """Screen and store every missing tile. `address` is that of a Dask scheduler."""
        files, in_memory = list[_PendingInput](), list[_PendingInput]()
        for plan in {plan.key: plan for plan in plans if not plan.rejection}.values():
            assert plan.scan
            if (pending := self._find_missing_tiles(plan)).seconds_by_tile:
                # An array has no path to send, and threads can share a large decoded image.
                is_large_image = plan.tiles and not plan.scan.is_slide
                is_in_memory = plan.scan.file is None or (is_large_image and not address)
                (in_memory if is_in_memory else files).append(pending)
                self._total_seconds += pending.seconds
        groups = [[item for item in in_memory if not item.plan.tiles]]
        groups += [[item] for item in in_memory if item.plan.tiles]
        try:
            if files:
                with self._open_executor(sum(f.seconds for f in files), jobs, address) as executor:
                    self._store_results(executor, files)
            for group in filter(None, groups):
                with open_thread_executor(screen_tile, _resolve_worker_count(jobs)) as executor:
                    self._store_results(executor, group)
                release_scan_cache()
        finally:
            release_scan_cache()

    def _find_missing_tiles(self, plan: InputPlan) -> _PendingInput:
        assert plan.scan
        statuses = self.store.read_statuses(plan.key)
        if statuses.get(SURVEY_INDEX, "ok") != "ok":
            return _PendingInput(plan, {})
        seconds_by_tile = {
            index: estimate_cpu_seconds(plan.scan, blocks)
            for index, blocks in enumerate(plan.tiles or [None])
            if index not in statuses
        }
        return _PendingInput(plan, seconds_by_tile)

    def _open_executor(
        self, seconds: float, jobs: int | None, address: str | None
    ) -> AbstractContextManager[_ScreeningExecutor]:
        if address:
            return open_dask_executor(screen_tile, address)
        count = _resolve_worker_count(jobs)
        if count == 1 or seconds < _MIN_SECONDS_FOR_PROCESSES:
            return open_thread_executor(screen_tile, count)
        count = jobs or min(count, max(int(seconds / _MIN_SECONDS_PER_PROCESS), 1))
        return open_process_executor(screen_tile, count, partial(warm_up_worker, self.settings))

    def _create_tasks(self, pending: _PendingInput) -> Iterator[TileTask]:
        plan, background_color = pending.plan, None
        assert plan.scan
        if plan.tiles:
            survey, background_color = survey_slide(plan.scan, self.settings)
            if SURVEY_INDEX not in self.store.read_statuses(plan.key):
                self.store.add_tile(plan.key, SURVEY_INDEX, TileResult(survey))
            elif survey.status != "ok":  # the slide was readable before an interruption
                failure = TileResult(TileSummary("failed", survey.message))
                for index in pending.seconds_by_tile:
                    self.store.add_tile(plan.key, index, failure)
            if survey.status != "ok":
                self._report_progress(pending.seconds)
                return
        for index in pending.seconds_by_tile:
            yield TileTask(
                plan.key,
                index,
                plan.scan,
                self.settings,
                self.thumbnail_options,
                plan.tiles[index] if plan.tiles else None,
                background_color,
                plan.masks,
            )

    def _store_results(self, executor: _ScreeningExecutor, inputs: Sequence[_PendingInput]) -> None:
        tasks = (task for pending in inputs for task in self._create_tasks(pending))
        for task, result in executor.map_unordered(tasks):
            if isinstance(result, WorkerDiedError):
                result = TileResult(TileSummary.from_error(result))
            self.store.add_tile(task.key, task.tile_index, result)
            self._report_progress(estimate_cpu_seconds(task.scan, task.blocks))

    def _report_progress(self, seconds: float) -> None:
        self._completed_seconds += seconds
        if self.progress:
            self.progress(self._completed_seconds, self._total_seconds)
