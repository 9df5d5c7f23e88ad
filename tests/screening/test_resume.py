"""Interrupted runs, worker processes, and a Dask cluster on 127.0.0.1."""

import os
import signal
import sqlite3
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest

from cytograde.io.scan import open_scan
from cytograde.models.paths import SHIPPED_MODEL_PATHS
from cytograde.reporting.thumbnails import ThumbnailOptions
from cytograde.screening import tile_store, worker
from cytograde.screening.batch import run_batch
from cytograde.screening.coverage import UNDETERMINED_ADEQUACY
from cytograde.screening.options import ScreeningOptions
from cytograde.screening.settings import InferenceSettings
from tests.support.processes import dask_cluster as dask_cluster
from tests.support.results import assert_same_tables, read_result_files

TILE_SIZE, TILE_COUNT = 1000, 40
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and resource limits")
# The command, with worker processes however small the run is.
COMMAND_WITH_PROCESSES = """
import signal, cytograde.screening.scheduler as scheduler
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background shell ignores SIGINT
scheduler._MIN_SECONDS_FOR_PROCESSES = 0
from cytograde.__main__ import main
main()
"""


@pytest.fixture
def start_screening(slide, small_model, tmp_path):
    def start(jobs, **options):
        arguments = slide, "-o", tmp_path, "--model", small_model, "--tile-size", TILE_SIZE
        command = sys.executable, "-c", COMMAND_WITH_PROCESSES, "screen", *arguments, "--jobs", jobs
        return psutil.Popen(
            [*map(str, command)],
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
            **options,
        )

    return start


@pytest.fixture(scope="module")
def expected_files(screen_small, slide, tmp_path_factory):
    out = tmp_path_factory.mktemp("uninterrupted")
    screen_small(slide, out=out, tile_size=TILE_SIZE)
    return read_result_files(out)


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def get_store_size(out):
    return sum(file.stat().st_size for file in out.glob(".cytograde/tiles.sqlite*"))


@posix_only
@pytest.mark.parametrize(("seed", "signal_name"), [(0, "SIGKILL"), (2, "SIGINT")])
def test_stopped_run_resumes(
    start_screening,
    screen_small,
    slide,
    expected_files,
    tmp_path,
    executed_tasks,
    seed,
    signal_name,
):
    process = start_screening(jobs=2)
    threshold = np.random.default_rng(seed).integers(700_000, 2_000_000)
    wait_until(lambda: get_store_size(tmp_path) > threshold)
    children = process.children(recursive=True)
    # A terminal sends Ctrl-C to the whole process group. A kill reaches only the parent.
    (os.killpg if signal_name == "SIGINT" else os.kill)(process.pid, getattr(signal, signal_name))
    stderr = process.communicate(timeout=30)[1]
    assert children and not read_result_files(tmp_path)
    if signal_name == "SIGINT":
        assert process.returncode == 130 and "resume" in stderr and "Traceback" not in stderr
    wait_until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children), 10)
    screen_small(slide, out=tmp_path, tile_size=TILE_SIZE)
    assert 0 < len(executed_tasks) < TILE_COUNT
    assert read_result_files(tmp_path) == expected_files


@posix_only
def test_run_resumes_after_a_full_disk(
    start_screening, screen_small, slide, expected_files, tmp_path
):
    import resource

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, 1_000_000))

    process = start_screening(jobs=1, preexec_fn=limit_file_size)
    stderr = process.communicate()[1]
    assert process.returncode == 2 and "disk is full" in stderr and not read_result_files(tmp_path)
    screen_small(slide, out=tmp_path, tile_size=TILE_SIZE)
    assert read_result_files(tmp_path) == expected_files


def test_only_changed_inputs_are_screened_again(
    screen_small, save_image, small_fields, tmp_path, executed_tasks
):
    def list_screened_files(**options):
        executed_tasks.clear()
        options = {"mpp": 0.25} | options
        cells = screen_small(tmp_path / "in", **options, out=tmp_path / "out").cells
        names = sorted(task.scan.file.name for task in executed_tasks)
        pd.testing.assert_frame_equal(cells, screen_small(tmp_path / "in", **options).cells)
        return names

    first = save_image("in/a.bmp", small_fields[0])
    assert list_screened_files() == ["a.bmp"]
    save_image("in/b.bmp", small_fields[1])
    assert list_screened_files() == ["b.bmp"]
    before = first.stat()
    save_image("in/a.bmp", small_fields[2])  # the same size and, like a copy, the same date
    os.utime(first, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert list_screened_files() == ["a.bmp"]
    assert list_screened_files(group_by="folder") == []
    for options in (
        {"mpp": 0.27},
        {"single_cell": True},
        {"operating_point": "specific"},
        {"quality_control": False},
        {"model": SHIPPED_MODEL_PATHS["kmeans"]},
    ):
        assert list_screened_files(**options) == ["a.bmp", "b.bmp"]


def test_aborted_run_keeps_stored_tiles(
    screen_small, small_model, save_image, small_fields, tmp_path, executed_tasks
):
    def abort(title):
        if title == "Screening":
            raise KeyboardInterrupt

    file, out = save_image("a.bmp", small_fields[0]), tmp_path / "out"
    screen_small(file, 0.25, out=out)
    with pytest.raises(KeyboardInterrupt):
        run_batch([file], out, ScreeningOptions(0.52, model=small_model), abort)
    screen_small(file, 0.25, out=out)
    assert len(executed_tasks) == 1


@pytest.mark.parametrize("mpp_option", [[], ["--mpp", 2.5]])
def test_run_that_grades_nothing_keeps_stored_tiles(
    run_screen, save_image, small_fields, tmp_path, executed_tasks, mpp_option
):
    file, out = save_image("a.bmp", small_fields[0]), tmp_path / "out"
    run_screen(file, "--mpp", 0.25, "-o", out)
    first = read_result_files(out)
    run_screen(file, *mpp_option, "-o", out)
    assert pd.read_csv(out / "images.csv")["status"].item() != "ok"
    run_screen(file, "--mpp", 0.25, "-o", out)
    assert len(executed_tasks) == 1 and read_result_files(out).items() >= first.items()


def test_failed_tile_is_reported_and_retried(
    screen_small, slide, small_slide_output, tmp_path, monkeypatch
):
    def fail_second_tile(task, blocks, original=worker._screen_blocks):
        if task.tile_index == 1:
            raise MemoryError
        return original(task, blocks)

    message = "1 of 4 tiles failed: out of memory.*`jobs`"
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match=message):
        patch.setattr(worker, "_screen_blocks", fail_second_tile)
        (image,) = screen_small(slide, out=tmp_path).images.itertuples()
    assert image.n_cells > 100 and image.unreadable_fraction > 0.25
    assert image.adequacy == UNDETERMINED_ADEQUACY
    screen_small(slide, out=tmp_path)
    assert read_result_files(tmp_path) == read_result_files(small_slide_output)


@pytest.fixture
def screen_into_tmp_path(run_screen, save_image, small_fields, tmp_path):
    (tmp_path / ".cytograde").mkdir()
    return lambda: run_screen(save_image("a.bmp", small_fields[0]), "-o", tmp_path, "--mpp", 0.25)


def test_two_runs_cannot_share_a_directory(screen_into_tmp_path, tmp_path, monkeypatch):
    monkeypatch.setattr(tile_store, "_LOCK_TIMEOUT_SECONDS", 0)
    with tile_store.open_tile_store(tmp_path / ".cytograde"):
        result = screen_into_tmp_path()
    assert result.exit_code == 2 and "another run is writing" in result.stderr


def test_file_system_without_locks_works(screen_into_tmp_path, monkeypatch):
    """As on such a share, every database appears locked to a connection that uses locks."""
    connect, holders = sqlite3.connect, []

    def connect_to_locked_database(path, **options):
        if str(path).endswith(tile_store.STORE_NAME):
            holders.append(connect(path))
            holders[-1].execute("begin exclusive")
        return connect(path, **options)

    monkeypatch.setattr(sqlite3, "connect", connect_to_locked_database)
    result = screen_into_tmp_path()
    holders[0].close()
    assert result.exit_code == 0 and "does not support locks" in result.stderr


def test_damaged_store_is_named(screen_into_tmp_path, tmp_path):
    (tmp_path / ".cytograde" / tile_store.STORE_NAME).write_bytes(b"x" * 9999)
    assert "tiles.sqlite is damaged: delete it" in screen_into_tmp_path().stderr


def test_processes_start_from_a_script_without_a_main_guard(
    slide, small_model, small_slide_output, tmp_path
):
    """The script's last line shows that another process ran some of the tasks."""
    (tmp_path / "script.py").write_text(
        "import multiprocessing, sys, time, cytograde\n"
        "from cytograde.screening import scheduler, worker\n"
        "multiprocessing.set_start_method('spawn')\n"
        "scheduler._MIN_SECONDS_FOR_PROCESSES, local, original = 0, [], worker._screen_blocks\n"
        "worker._screen_blocks = lambda *a: local.append(time.sleep(1)) or original(*a)\n"
        "slide, model = sys.argv[1:]\n"
        f"cytograde.screen(slide, model=model, out='out', jobs=2, tile_size={TILE_SIZE})\n"
        f"assert 0 < len(local) < {TILE_COUNT}\n"
    )
    subprocess.run([sys.executable, "script.py", slide, small_model], cwd=tmp_path, check=True)
    assert_same_tables(tmp_path / "out", small_slide_output)


def test_cluster_that_loses_a_worker_gives_the_same_files(
    dask_cluster, slide, small_model, expected_files, tmp_path
):
    pids_to_kill = [dask_worker.pid for dask_worker in dask_cluster.workers.values()][:1]

    def kill_worker(completed, total):
        if completed > total / 3 and pids_to_kill:
            psutil.Process(pids_to_kill.pop()).kill()

    address = dask_cluster.scheduler_address
    options = ScreeningOptions(model=small_model, scheduler=address, tile_size=TILE_SIZE)
    run_batch([slide], tmp_path, options, {"Screening": kill_worker}.get)
    assert not pids_to_kill
    assert read_result_files(tmp_path) == expected_files


def test_worker_with_other_code_is_refused(crop):
    settings = replace(InferenceSettings.from_options(ScreeningOptions()), code_hash="other")
    thumbnail_options = ThumbnailOptions.from_image_count(1, False)
    task = worker.TileTask("", 0, open_scan(crop[0], 0.25), settings, thumbnail_options)
    assert "another version" in worker.screen_tile(task).summary.message
