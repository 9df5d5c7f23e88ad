"""Finished tiles in SQLite, so that an interrupted run keeps every complete tile."""

import logging
import os
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.screening.records import TileResult, TileSummary

STORE_NAME = "tiles.sqlite"
_LOCK_TIMEOUT_SECONDS = 2
_NO_LOCK_VFS = "win32-none" if os.name == "nt" else "unix-none"
# The exclusive lock excludes a second run, and lets the write-ahead log work on a network drive.
_FILE_PRAGMAS = """
pragma locking_mode = exclusive;
pragma page_size = 16384;
pragma auto_vacuum = full;
pragma journal_mode = wal;
pragma synchronous = normal;
"""
# Only the version of cytograde that stored a tile reuses it, so earlier tables are dropped.
_SCHEMA = """
begin exclusive;
drop table if exists pieces;
drop table if exists cells;
create table if not exists tiles (
    key text, tile_index integer, needs_retry integer, first_cell_id integer, cell_count integer,
    summary blob, cell_records blob, overview blob, primary key (key, tile_index)
);
create table if not exists cell_details (
    id integer primary key, measurements blob, masks blob, contours blob, thumbnail blob
);
create table if not exists cached_values (key text primary key, value blob);
commit;
"""
_logger = logging.getLogger(__name__)


class TileStore:
    """A tile is identified by the cache key of its input and by its index."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def _delete_tiles(self, should_delete: Callable[[str, bool], bool]) -> None:
        execute = self._connection.execute
        query = "select rowid, key, needs_retry, first_cell_id, cell_count from tiles"
        with self._connection:
            for row_id, key, needs_retry, first_id, count in execute(query).fetchall():
                if should_delete(key, needs_retry):
                    execute("delete from tiles where rowid = ?", [row_id])
                    id_range = first_id, first_id + count - 1
                    execute("delete from cell_details where id between ? and ?", id_range)

    def delete_failed_tiles(self) -> None:
        self._delete_tiles(lambda _, needs_retry: needs_retry)

    def delete_other_keys(self, keys: Collection[str]) -> None:
        self._delete_tiles(lambda key, _: key not in keys)

    def read_statuses(self, key: str) -> dict[int, str]:
        """Return the status of each stored tile, by index."""
        query = "select tile_index, summary from tiles where key = ?"
        rows = self._connection.execute(query, [key])
        return {index: orjson.loads(summary)["status"] for index, summary in rows}

    def add_tile(self, key: str, tile_index: int, tile: TileResult) -> None:
        needs_retry = tile.summary.status == "failed" or bool(tile.summary.damaged_blocks)
        blobs = orjson.dumps(tile.summary), tile.cell_records, tile.overview
        with self._connection as connection:
            query = "select coalesce(max(id), 0) + 1 from cell_details"
            (first_id,) = connection.execute(query).fetchone()
            connection.execute(
                "insert into tiles values (?, ?, ?, ?, ?, ?, ?, ?)",
                [key, tile_index, needs_retry, first_id, len(tile.details), *blobs],
            )
            connection.executemany(
                "insert into cell_details values (?, ?, ?, ?, ?)",
                ((store_id, *details) for store_id, details in enumerate(tile.details, first_id)),
            )

    def read_tiles(self, key: str) -> tuple[dict[int, TileSummary], bytes, Array]:
        """Return the summaries by tile index, and the records and store ids of all their cells."""
        rows = self._connection.execute(
            "select tile_index, summary, cell_records, first_cell_id, cell_count from tiles "
            "where key = ? order by tile_index",
            [key],
        ).fetchall()
        return (
            {index: TileSummary(**orjson.loads(summary)) for index, summary, *_ in rows},
            b"".join(row[2] for row in rows),
            np.concatenate([first_id + np.arange(count) for *_, first_id, count in rows]),
        )

    def read_overviews(self, key: str) -> Iterator[tuple[int, bytes]]:
        query = "select tile_index, overview from tiles where key = ? and length(overview)"
        return self._connection.execute(query, [key])

    def read_details(self, store_id: int, *fields: str) -> tuple[bytes, ...]:
        """Return the named fields of one cell's `CellDetails`."""
        query = f"select {', '.join(fields)} from cell_details where id = ?"
        return self._connection.execute(query, [store_id]).fetchone()

    def read_cached_values(self) -> dict[str, Any]:
        rows = self._connection.execute("select key, value from cached_values")
        return {key: orjson.loads(value) for key, value in rows}

    def add_cached_value(self, key: str, value: object) -> None:
        encoded = orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)
        with self._connection as connection:
            connection.execute("replace into cached_values values (?, ?)", [key, encoded])


def _supports_locks(directory: Path) -> bool:
    """Try to lock a new database. SQLite reports missing lock support as a lock held by others."""
    with (
        tempfile.TemporaryDirectory(dir=directory) as probe_directory,
        closing(sqlite3.connect(Path(probe_directory, STORE_NAME), timeout=0)) as connection,
    ):
        try:
            connection.executescript("pragma synchronous = off; begin exclusive; rollback;")
        except sqlite3.OperationalError as error:
            return not error.sqlite_errorname.endswith(("BUSY", "LOCK"))
    return True


def _connect(directory: Path | None) -> sqlite3.Connection:
    if directory is None:
        return sqlite3.connect("")
    if not _supports_locks(directory):
        _logger.warning(
            f"The file system of {directory.parent} does not support locks. Do not start another "
            "run in that directory until this one ends."
        )
        uri = (directory / STORE_NAME).absolute().as_uri()
        return sqlite3.connect(f"{uri}?vfs={_NO_LOCK_VFS}", uri=True)
    return sqlite3.connect(directory / STORE_NAME, timeout=_LOCK_TIMEOUT_SECONDS)


@contextmanager
def open_tile_store(directory: Path | None) -> Iterator[TileStore]:
    """Without a directory, the store is a temporary file that SQLite deletes when it closes."""
    try:
        with closing(_connect(directory)) as connection:
            connection.executescript(_FILE_PRAGMAS * bool(directory) + _SCHEMA)
            yield TileStore(connection)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        location = directory / STORE_NAME if directory else "the temporary directory"
        if directory and code.startswith("SQLITE_BUSY"):
            raise InputError(f"another run is writing to {directory.parent}") from None
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise InputError(f"{location} is damaged: delete it, and run again") from None
        raise OSError(
            f"cannot write to {location} ({error}). If the disk is full, free some space and run "
            "again to resume: a slide needs about 5 kB per cell"
        ) from None
