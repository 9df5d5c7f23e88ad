"""An output directory with its run.json, whose files are replaced in one transaction."""

import hashlib
import json
import logging
import os
import platform
import shutil
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from cytograde.core.errors import InputError
from cytograde.core.provenance import get_library_versions

FORMAT_VERSION = 1
RUN_RECORD_NAME = "run.json"
ARCHIVE_DIRECTORY_NAME = "earlier-runs"
MAX_NAME_BYTES = 255
_WORK_DIRECTORY_NAME = ".cytograde"
_logger = logging.getLogger(__name__)


def read_run_record(directory: Path) -> dict[str, Any]:
    """Return the content of run.json, or an empty dict unless cytograde wrote one."""
    try:
        record = json.loads((directory / RUN_RECORD_NAME).read_bytes())
        return record if record["program"].startswith("cytograde ") else {}
    except OSError, ValueError, LookupError, TypeError, AttributeError:
        return {}


def append_to_name(stem: str, ending: str) -> str:
    """Return `stem` + `ending`, with `stem` truncated if the file name would be too long."""
    return stem.encode()[: MAX_NAME_BYTES - len(ending.encode())].decode(errors="ignore") + ending


def _is_contained_path(name: str) -> bool:
    path = PureWindowsPath(name)  # accepts both kinds of separator, and drives
    return not path.anchor and ".." not in path.parts


def _compute_sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _move_file(source: Path, destination: Path, rollback: ExitStack) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    source.replace(destination)
    rollback.callback(destination.replace, source)


def _remove_empty_directories(root: Path) -> None:
    for directory, _, _ in root.walk(top_down=False):
        with suppress(OSError):
            directory.rmdir()


class RunDirectory:
    """New files are staged in a hidden directory, and the previous run stays until publication."""

    def __init__(self, path: Path, command: str, names: Iterable[str]) -> None:
        """Raise `InputError` if any of `names`, the run's possible files, is an unmanaged file."""
        if path.exists() and not path.is_dir():
            raise InputError(f"{path} is a file, not a directory")
        self.path, self.work_directory = path, path / _WORK_DIRECTORY_NAME
        self._program = f"cytograde {command}"
        self._staged_paths: dict[str, Path] = {}
        self._check_unmanaged_files(names)
        self.work_directory.mkdir(parents=True, exist_ok=True)

    def read_previous_record(self) -> dict[str, Any]:
        record = read_run_record(self.path)
        return record if record.get("program") == self._program else {}

    def _read_managed_hashes(self) -> dict[str, list[str]]:
        """Return the possible hashes of each file. An interrupted publication leaves several."""
        record = self.read_previous_record()
        hashes = {name: [sha256] for name, sha256 in record.get("files", {}).items()}
        for name, older_hashes in record.get("replacing", {}).items():
            hashes[name] = [*hashes.get(name, []), *older_hashes]
        return {name: values for name, values in hashes.items() if _is_contained_path(name)}

    def _check_unmanaged_files(self, names: Iterable[str]) -> None:
        managed = [*self._read_managed_hashes()]
        managed += [RUN_RECORD_NAME] * bool(self.read_previous_record())
        # On a case-insensitive file system, a new name can refer to a managed file.
        paths_by_key = {name.casefold(): self.path / name for name in managed}
        for name in {*names, RUN_RECORD_NAME}.difference(managed):
            path, alias = self.path / name, paths_by_key.get(name.casefold())
            if path.exists() and not (alias and alias.exists() and path.samefile(alias)):
                raise InputError(
                    f"{path} was not written by {self._program}: choose another output directory"
                )

    def stage_file(self, name: str) -> Path:
        """Return the temporary path at which to write the output file `name`."""
        staging_directory = self.work_directory / "staged"
        if not self._staged_paths:
            shutil.rmtree(staging_directory, ignore_errors=True)  # left by an interrupted run
            staging_directory.mkdir()
        path = staging_directory / f"{len(self._staged_paths)}{Path(name).suffix}"
        self._staged_paths[name] = path
        return path

    def _stage_record(self, name: str, record: dict[str, Any]) -> Path:
        path = self.work_directory / name
        path.write_text(json.dumps(record, indent=2) + "\n")
        return path

    def get_next_archive_directory(self) -> Path:
        paths = (self.path / ARCHIVE_DIRECTORY_NAME / str(number) for number in count(1))
        return next(path for path in paths if not os.path.lexists(path))

    def _plan_moves(
        self, hashes: dict[str, list[str]], backup_directory: Path, is_archive: bool
    ) -> tuple[dict[Path, Path], list[str]]:
        """Return the destination of each of the previous run's files, and notes for the user."""
        moves, notes = {}, []
        for name, known_hashes in hashes.items():
            if not (file := self.path / name).is_file():
                continue
            if is_archive or (sha256 := _compute_sha256(file)) in known_hashes:
                moves[file] = backup_directory / name
            elif name in self._staged_paths:
                ending = f".edited-{sha256[:8]}{PurePosixPath(name).suffix}"
                moves[file] = file.with_name(append_to_name(file.stem, ending))
                notes.append(f"{name} had been edited, and is kept as {moves[file].name}.")
        return moves, notes

    def publish_files(
        self, details: dict[str, Any], archive_directory: Path | None = None
    ) -> list[str]:
        """Replace the previous run's files with the staged ones, or on any error change nothing.

        The previous files move to `archive_directory` if it is given. Otherwise they are deleted,
        unless the user edited them. Return the warnings, which are also logged.
        """
        self._check_unmanaged_files(self._staged_paths)
        hashes, record_path = self._read_managed_hashes(), self.path / RUN_RECORD_NAME
        record = {
            "program": self._program,
            "format_version": FORMAT_VERSION,
            "versions": {"python": platform.python_version(), **get_library_versions()},
            **details,
            "files": {name: _compute_sha256(path) for name, path in self._staged_paths.items()},
        }
        trash_directory = self.work_directory / "replaced"
        shutil.rmtree(trash_directory, ignore_errors=True)
        backup_directory = archive_directory or trash_directory
        moves, notes = self._plan_moves(hashes, backup_directory, bool(archive_directory))
        # If the process is killed, this record tells the next run which files are cytograde's.
        interim = self._stage_record("interim", record | {"replacing": hashes, "complete": False})
        final = self._stage_record("final", record | {"complete": True})
        try:
            with ExitStack() as rollback:
                rollback.callback(_remove_empty_directories, backup_directory)
                if record_path.exists():
                    backup_directory.mkdir(parents=True)
                    previous_record = record_path.copy(backup_directory / RUN_RECORD_NAME)
                    rollback.callback(previous_record.replace, record_path)
                else:
                    rollback.callback(record_path.unlink, missing_ok=True)
                interim.replace(record_path)
                # All old files leave before any new one arrives, so two runs are never mixed.
                moves |= {path: self.path / name for name, path in self._staged_paths.items()}
                for source, destination in moves.items():
                    _move_file(source, destination, rollback)
                final.replace(record_path)
                rollback.pop_all()
        except PermissionError as error:
            raise OSError(
                f"cannot replace {error.filename}: close it in any other program, such as Excel, "
                "and run again. The previous results are unchanged"
            ) from None
        shutil.rmtree(trash_directory, ignore_errors=True)
        for note in notes:
            _logger.warning(note)
        return notes
