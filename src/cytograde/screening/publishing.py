"""The run record of `screen`, and the archiving of results that a new run would lose."""

import csv
import logging
import re
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from cytograde.io.csv_encoding import FORMULA_PATTERN
from cytograde.io.run_directory import RunDirectory
from cytograde.screening.options import ScreeningOptions
from cytograde.screening.output_names import IMAGES_NAME
from cytograde.screening.settings import InferenceSettings

_REVIEW_DATABASE_NAME = "review.sqlite"
# Text under any other key, such as a warning, could name a training image or a patient.
_PUBLIC_TEXT_KEYS = {"made_by", "versions", "selector", "classifier", "mode", "sha256"}
_logger = logging.getLogger(__name__)


def redact_provenance(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """Return a model's provenance without any text that could hold a path or a file name."""
    redacted = {}
    for key, value in provenance.items():
        if key in _PUBLIC_TEXT_KEYS or isinstance(value, int | float | None):
            redacted[key] = value
        elif isinstance(value, dict):
            redacted[key] = redact_provenance(value)
        elif isinstance(value, list) and value and all(isinstance(v, int | float) for v in value):
            redacted[key] = value
    return redacted


def describe_settings(settings: InferenceSettings, options: ScreeningOptions) -> dict[str, Any]:
    return {
        "model": redact_provenance(settings.bundle.provenance)
        | {"file": settings.model_file.name, "sha256": settings.model_hash},
        "specialist_sha256": None,  # a key of format 1
        "settings": {
            "mpp": options.mpp,
            "single_cell": options.single_cell,
            "segmenter": settings.segmenter,
            "preparation": options.preparation,
            "operating_point": options.operating_point,
            "quality_control": options.quality_control,
            "group_by": options.group_by,
        },
        "outline_frame": "qupath",
        "length_unit": "µm",
        "counts": "candidates for review, not a diagnosis",
    }


def _rank_result(row: Mapping[str, Any]) -> int:
    """Return 2 for a graded image, 1 for a partly graded one, and 0 for one without cells."""
    return (row["status"] == "ok") + (int(row["n_cells"]) > 0)


def _would_lose_results(
    directory: RunDirectory, record: Mapping[str, Any], rows: Sequence[Mapping[str, Any]]
) -> bool:
    """Return whether the previous run graded an input that `record` and `rows` do not."""
    if not (previous := directory.read_previous_record()):
        return False
    # Format 1 recorded only paths. A fingerprint also matches a moved file, and not a replaced one.
    key = "fingerprints" if "fingerprints" in previous else "inputs"
    ranks: dict[str, int] = {}
    for row in rows:
        identity = record[key].get(row["image"], "")
        ranks[identity] = max(ranks.get(identity, 0), _rank_result(row) * bool(identity))
    try:
        with (directory.path / IMAGES_NAME).open(encoding="utf-8", newline="") as stream:
            previous_ranks = {
                re.sub(f"^'({FORMULA_PATTERN})", r"\1", row["image"]): _rank_result(row)
                for row in csv.DictReader(stream)
            }
    except OSError, ValueError, KeyError, TypeError, csv.Error:
        return True
    return not previous["complete"] or any(
        previous_ranks.get(name, 2) > ranks.get(previous[key].get(name), 0)
        for name in previous_ranks.keys() | previous["inputs"].keys()
    )


def _copy_review_database(source: Path, destination: Path) -> None:
    try:
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(destination)) as new:
            old.backup(new)
    except sqlite3.Error as error:
        _logger.warning(f"The decisions in {source} could not be copied to {destination}: {error}.")


def publish_results(
    directory: RunDirectory, record: dict[str, Any], rows: Sequence[Mapping[str, Any]]
) -> None:
    """Publish the staged files, keeping the previous run if it has results that this one lacks."""
    if not _would_lose_results(directory, record, rows):
        directory.publish_files(record)
        return
    archive = directory.get_next_archive_directory()
    directory.publish_files(record, archive)
    _logger.warning(
        "The previous run in this directory graded images that this run does not. Its results are "
        f"kept in {archive}."
    )
    if (database := directory.path / _REVIEW_DATABASE_NAME).exists():
        _copy_review_database(database, archive / _REVIEW_DATABASE_NAME)
