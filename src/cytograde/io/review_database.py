"""`review.sqlite`: the decisions, case notes and relinked paths of a results directory.

Rows refer to an image by its fingerprint and to a cell by its position. They therefore stay valid
when a file is renamed, or when another model numbers the cells differently.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from cytograde.core.errors import InputError

DATABASE_NAME = "review.sqlite"
FORMAT_VERSION = 1
BETHESDA_LABEL_SET = "bethesda"
# The default rollback journal keeps the database in one file, which can be copied at any time.
_SCHEMA = f"""
begin immediate;
create table if not exists decisions (
    fingerprint text, x real, y real, label text, category text, reviewer text, label_set text,
    is_final integer, is_blind integer, image text, model_grade text, comment text, time text,
    primary key (fingerprint, x, y, reviewer, label_set, is_final)
);
create table if not exists case_notes (
    fingerprints text, case_name text, reviewer text, interpretation text, comment text, time text,
    primary key (fingerprints, reviewer)
);
create table if not exists links (fingerprint text primary key, path text);
pragma user_version = {FORMAT_VERSION};
commit;
"""
_DELETE_DECISION = """
delete from decisions where fingerprint = :fingerprint and x = :x and y = :y
    and reviewer = :reviewer and label_set = :label_set and is_final = :is_final
"""


@dataclass(frozen=True)
class Decision:
    """One reviewer's label for the cell at (`x`, `y`), in full-resolution pixels."""

    fingerprint: str
    x: float
    y: float
    label: str  # a class name or `NON_CELL_LABEL`; empty to delete the decision
    category: str = ""  # the Bethesda category, if the reviewer chose one
    reviewer: str = ""
    label_set: str = BETHESDA_LABEL_SET  # identifies the classes that the reviewer chose from
    is_final: bool = False  # settles a disagreement between reviewers
    is_blind: bool = False
    image: str = ""  # the image's name at the time of the decision
    model_grade: str = ""  # at the time of the decision; empty for a cell that the model missed
    comment: str = ""
    time: str = ""  # ISO 8601


@dataclass(frozen=True)
class CaseNote:
    """One reviewer's interpretation of a case."""

    fingerprints: str  # of the case's images, sorted and separated by spaces
    case_name: str
    reviewer: str = ""
    interpretation: str = ""
    comment: str = ""
    time: str = ""


def _build_insert_statement(table: str, row_type: type[Decision | CaseNote]) -> str:
    names = [field.name for field in fields(row_type)]
    return f"replace into {table} ({', '.join(names)}) values (:{', :'.join(names)})"


class ReviewDatabase:
    """Opens one connection per call, so it is thread-safe. Only a write creates the file."""

    def __init__(self, results_directory: Path) -> None:
        self.path = results_directory / DATABASE_NAME

    @contextmanager
    def _connect(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, timeout=10)) as connection:
                connection.row_factory = sqlite3.Row
                (version,) = connection.execute("pragma user_version").fetchone()
                if version > FORMAT_VERSION:
                    raise InputError(
                        f"{self.path} has format {version}, but this version of cytograde reads "
                        f"format {FORMAT_VERSION}: upgrade cytograde"
                    )
                if not version:
                    connection.executescript(_SCHEMA)
                with connection:
                    yield connection
        except sqlite3.Error as error:
            raise InputError(f"cannot use {self.path}: {error}") from None

    def _read_rows(self, table: str) -> list[sqlite3.Row]:
        if not self.path.exists():
            return []
        with self._connect() as connection:
            return connection.execute(f"select * from {table} order by rowid").fetchall()

    def read_decisions(self) -> list[Decision]:
        """Return every reviewer's decisions in the order of writing."""
        return [
            Decision(
                **{**row, "is_final": bool(row["is_final"]), "is_blind": bool(row["is_blind"])}
            )
            for row in self._read_rows("decisions")
        ]

    def write_decisions(self, decisions: Iterable[Decision]) -> None:
        """Insert, replace or delete `decisions` in one transaction, and flush it to disk."""
        insert_statement = _build_insert_statement("decisions", Decision)
        with self._connect() as connection:
            for decision in decisions:
                statement = insert_statement if decision.label else _DELETE_DECISION
                connection.execute(statement, asdict(decision))

    def read_case_notes(self) -> list[CaseNote]:
        return [CaseNote(**row) for row in self._read_rows("case_notes")]

    def write_case_note(self, note: CaseNote) -> None:
        with self._connect() as connection:
            connection.execute(_build_insert_statement("case_notes", CaseNote), asdict(note))

    def read_links(self) -> dict[str, Path]:
        """Return the new path of each relinked image, by fingerprint."""
        return {row["fingerprint"]: Path(row["path"]) for row in self._read_rows("links")}

    def write_links(self, links: Mapping[str, Path]) -> None:
        rows = [(fingerprint, str(path)) for fingerprint, path in links.items()]
        with self._connect() as connection:
            connection.executemany("replace into links values (?, ?)", rows)
