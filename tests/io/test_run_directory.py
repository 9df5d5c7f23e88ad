import errno
from itertools import count
from pathlib import Path

import pytest

from cytograde.core.errors import InputError
from cytograde.io.run_directory import RunDirectory, read_run_record
from tests.support.results import read_result_files

OLD_FILES = {"table.csv": "old", "edited.csv": "old", "sub/only-old.txt": "old"}
NEW_FILES = {"table.csv": "new", "edited.csv": "new", "other/only-new.txt": "new"}


def publish_run(path, files, archive=False):
    directory = RunDirectory(path, "test", files)
    for name, text in files.items():
        directory.stage_file(name).write_text(text)
    return directory.publish_files({}, directory.get_next_archive_directory() if archive else None)


def patch_replace(monkeypatch, should_fail, error):
    original, calls = Path.replace, count()

    def replace(source, destination):
        if should_fail(next(calls), source):
            raise error
        return original(source, destination)

    monkeypatch.setattr(Path, "replace", replace)


@pytest.fixture
def old_files(tmp_path):
    publish_run(tmp_path, OLD_FILES)
    (tmp_path / "edited.csv").write_text("the user's work")
    return read_result_files(tmp_path)


@pytest.mark.parametrize("archive", [False, True])
@pytest.mark.parametrize("failing_call", range(8))
def test_failed_publication_changes_nothing(
    tmp_path, monkeypatch, old_files, failing_call, archive
):
    patch_replace(monkeypatch, lambda call, _: call == failing_call, OSError(errno.ENOSPC, "full"))
    with pytest.raises(OSError, match="full"):
        publish_run(tmp_path, NEW_FILES, archive)
    assert read_result_files(tmp_path) == old_files


@pytest.mark.parametrize("first_failing_call", range(1, 8))
def test_killed_publication_is_marked_and_recoverable(
    tmp_path, monkeypatch, old_files, first_failing_call
):
    """The rollback fails too, which leaves the same files as a kill."""
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch_replace(patch, lambda call, _: call >= first_failing_call, OSError())
        publish_run(tmp_path, NEW_FILES)
    assert not read_run_record(tmp_path)["complete"]
    publish_run(tmp_path, NEW_FILES)
    contents = sorted(read_result_files(tmp_path).values())
    assert contents[:4] == [b"new", b"new", b"new", b"the user's work"] and len(contents) == 5


def test_file_open_in_another_program_is_named(tmp_path, monkeypatch, old_files):
    locked = tmp_path / "table.csv"
    error = PermissionError(errno.EACCES, "in use by another process", str(locked))
    patch_replace(monkeypatch, lambda _, source: source == locked, error)
    with pytest.raises(OSError, match=r"table\.csv: close it"):
        publish_run(tmp_path, NEW_FILES)
    assert read_result_files(tmp_path) == old_files


def test_archive_holds_the_whole_previous_run(tmp_path, old_files):
    publish_run(tmp_path, NEW_FILES, archive=True)
    assert read_result_files(tmp_path / "earlier-runs/1") == old_files


def test_edited_file_with_the_longest_name_is_kept(tmp_path):
    name = "é" * 125 + "x.csv"
    publish_run(tmp_path, {name: "old"})
    (tmp_path / name).write_text("the user's work")
    assert "had been edited" in publish_run(tmp_path, {name: "new"})[0]
    assert [file.read_text() for file in tmp_path.glob("*.edited-*.csv")] == ["the user's work"]


def test_unmanaged_file_that_differs_only_by_case_is_not_overwritten(tmp_path):
    publish_run(tmp_path, {"a.csv": "old"})
    if (tmp_path / "A.csv").exists():
        pytest.skip("the file system is case-insensitive")
    (tmp_path / "A.csv").write_text("the user's work")
    with pytest.raises(InputError, match="not written by"):
        publish_run(tmp_path, {"A.csv": "new"})
