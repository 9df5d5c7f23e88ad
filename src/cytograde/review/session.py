"""One reviewer's view of one run: its cells, and the decisions that the reviewer may see."""

import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from cytograde.core.classes import GRADE_BY_CATEGORY, NON_CELL_LABEL
from cytograde.core.errors import InputError
from cytograde.core.log_capture import collect_warnings
from cytograde.core.types import Array
from cytograde.io.consensus import get_positions, match_points
from cytograde.io.corrections import (
    get_label_set,
    get_recorded_corrections,
    iterate_reviewed_cells,
    read_corrections,
)
from cytograde.io.orientation import convert_to_displayed
from cytograde.io.review_database import CaseNote, Decision, ReviewDatabase
from cytograde.io.run_directory import RUN_RECORD_NAME
from cytograde.io.run_images import parse_run_images
from cytograde.reporting import reference_ranges, review_page
from cytograde.reporting.run_tables import RunTables
from cytograde.review.agreement import compute_agreement
from cytograde.review.images import ImageLibrary

_HIDDEN_GRADE = 255


def _get_timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def read_run_id(results_directory: Path) -> str:
    """Return a value that changes whenever `screen` publishes results there."""
    status = (results_directory / RUN_RECORD_NAME).stat()
    return f"{status.st_mtime_ns}-{status.st_size}"


class ReviewSession:
    """If `is_blind`, nothing that it returns reveals the model's or another reviewer's labels."""

    def __init__(self, results_directory: Path, reviewer: str, is_blind: bool) -> None:
        self.reviewer, self.is_blind = reviewer, is_blind
        self._tables = RunTables.from_directory(results_directory)
        self.results_directory, self.run_id = results_directory, read_run_id(results_directory)
        self.images = parse_run_images(self._tables.record)
        self.library = ImageLibrary(results_directory, self.images)
        self._schema = self._tables.create_schema()
        self._label_set = get_label_set(self._tables.record)
        self._index = self._tables.open_cell_index()
        self._database = ReviewDatabase(results_directory)
        self._images_by_fingerprint = {i.fingerprint: i for i in self.images if i.pixel_size}
        self._ranges: dict[int, reference_ranges.Ranges] = {}

    def render_page(self) -> bytes:
        record = self._tables.record
        model, adequacy = record["model"], record.get("review", {}).get("unreviewed_adequacy", {})
        images = [
            review_page.describe_image(image, row, self._schema.grades, adequacy.get("images", {}))
            | {"record_count": row["n_cells"]}
            for image, row in zip(self.images, self._tables.image_rows, strict=True)
        ]
        cases = review_page.describe_cases(self._tables.case_rows, adequacy.get("cases", {}))
        if self.is_blind:
            images = [entry | {"score": None, "counts": None} for entry in images]
            cases = [entry | {"score": None} for entry in cases]
        return review_page.render_review_page(
            review_page.describe_model(
                model["file"], model["sha256"], self._schema, self._label_set
            )
            | self.read_review()
            | {
                "server": {"run_id": self.run_id, "is_blind": self.is_blind},
                "reviewer": self.reviewer,
                "flags": self._index.flag_names,
                "images": images,
                "cases": cases,
            }
        )

    def _get_rows(self, image_index: int) -> slice:
        return self._index.get_rows(self.images[image_index].name)

    def read_records(self, image_indices: Iterable[int]) -> bytes:
        records = np.concatenate([self._index.records[self._get_rows(i)] for i in image_indices])
        if self.is_blind:
            records["grade"], records["category"], records["probabilities"] = _HIDDEN_GRADE, 0, 0
        return records.tobytes()

    def read_column(self, image_indices: Iterable[int], feature_index: int) -> bytes:
        column = self._index.measurements[:, feature_index]
        return b"".join(column[self._get_rows(index)].tobytes() for index in image_indices)

    def _sample_normal_measurements(self, image_indices: Iterable[int]) -> Array:
        rows = np.r_[tuple(map(self._get_rows, image_indices))]
        normal_rows = rows[self._schema.is_normal_grade[self._index.records["grade"][rows]]]
        return self._index.measurements[reference_ranges.sample_evenly(normal_rows)]

    def _compute_ranges(self, image_index: int) -> reference_ranges.Ranges:
        own_values = self._sample_normal_measurements([image_index])
        mpp = self.images[image_index].mpp
        comparable = (index for index, image in enumerate(self.images) if image.mpp == mpp)
        return reference_ranges.compute_image_ranges(
            own_values
        ) or reference_ranges.compute_run_ranges(self._sample_normal_measurements(comparable))

    def read_measurements(self, image_index: int, cell_id: int) -> dict[str, Any]:
        values = self._index.measurements[self._get_rows(image_index)][cell_id - 1]
        if image_index not in self._ranges:
            self._ranges[image_index] = self._compute_ranges(image_index)
        return {"values": values.tolist(), "ranges": self._ranges[image_index]}

    def read_outlines(self, image_index: int, cell_ids: Iterable[int]) -> list[list[Any]]:
        """Return each cell's outlines in the coordinates of cells.csv."""
        image = self.images[image_index]
        outlines = self._index.read_outlines(image.name, cell_ids)
        # The outline files follow QuPath, which ignores the EXIF orientation.
        if orientation := self._tables.record.get("outline_orientations", {}).get(image.name):
            size = image.size[0], image.size[1]
            return [
                [convert_to_displayed(np.array(ring), size, orientation).tolist() for ring in rings]
                for rings in outlines
            ]
        return outlines

    def _read_all_decisions(self) -> list[Decision]:
        return self._database.read_decisions() + get_recorded_corrections(self._tables.record)

    def read_review(self) -> dict[str, Any]:
        """Return the decisions and case notes."""
        decisions, notes = self._read_all_decisions(), self._database.read_case_notes()
        if self.is_blind:
            # The positions remain, so that both reviewers can decide the same cells.
            decisions = [
                replace(decision, model_grade="")
                if decision.reviewer == self.reviewer
                else replace(decision, label="", category="", model_grade="", comment="")
                for decision in decisions
                if not decision.is_final
            ]
            notes = [note for note in notes if note.reviewer == self.reviewer]
        return {"decisions": decisions, "notes": notes}

    def _validate_decision(self, decision: Decision) -> None:
        image = self._images_by_fingerprint.get(decision.fingerprint)
        if not image:
            raise InputError(f"no image of this run has the fingerprint {decision.fingerprint!r}")
        if not image.contains_point(decision.x, decision.y):
            raise InputError(f"x {decision.x}, y {decision.y} is outside {image.name}")
        if decision.label not in ("", NON_CELL_LABEL, *self._schema.grades):
            raise InputError(f"{decision.label!r} is not a class of this run")
        category, label = decision.category, decision.label
        if category and label and GRADE_BY_CATEGORY.get(category) != label:
            raise InputError(f"{category!r} is not a category of {label}")
        if decision.is_final and self.is_blind:
            raise InputError("a blind reviewer cannot settle a disagreement")

    def write_decisions(self, decisions: Sequence[Decision]) -> None:
        """Store `decisions` under this reviewer's name. Anyone may clear a settlement."""
        for decision in decisions:
            self._validate_decision(decision)
        time = _get_timestamp()
        self._database.write_decisions(
            replace(
                decision,
                reviewer=decision.reviewer
                if decision.is_final and not decision.label
                else self.reviewer,
                label_set=self._label_set,
                is_blind=self.is_blind,
                time=time,
            )
            for decision in decisions
        )

    def write_case_note(self, note: CaseNote) -> None:
        self._database.write_case_note(replace(note, reviewer=self.reviewer, time=_get_timestamp()))

    def import_corrections(self, content: bytes, reviewer: str) -> str:
        """Add the rows of a corrections file as `reviewer`'s decisions. Return a summary.

        A row is skipped if that reviewer has already decided its cell.
        """
        parse_label = partial(review_page.parse_review_label, self._schema.grades)
        with tempfile.TemporaryDirectory() as directory, collect_warnings() as warnings:
            file = Path(directory, "corrections.csv")
            file.write_bytes(content)
            rows = read_corrections(file, self.images, parse_label, self._label_set)
        stored = [
            decision
            for decision in self._database.read_decisions()
            if (decision.reviewer, decision.label_set, decision.is_final)
            == (reviewer, self._label_set, False)
        ]
        added = []
        for fingerprint in {row.fingerprint for row in rows} & self._images_by_fingerprint.keys():
            new, old = ([d for d in ds if d.fingerprint == fingerprint] for ds in (rows, stored))
            pixel_size = self._images_by_fingerprint[fingerprint].pixel_size or (1, 1)
            matches = match_points(get_positions(new), get_positions(old), pixel_size)
            added += [row for index, row in enumerate(new) if index not in matches]
        self._database.write_decisions(
            replace(row, reviewer=reviewer, time=row.time or _get_timestamp()) for row in added
        )
        summary = f"Imported {len(added):,} of {len(rows):,} matched rows for {reviewer}."
        skipped = ["The others are for cells that this reviewer has already decided."]
        return " ".join([summary, *skipped * (len(added) < len(rows)), *warnings])

    def compute_agreement(self) -> list[dict[str, Any]]:
        if self.is_blind:
            raise InputError("agreement is not shown to a blind reviewer")
        cells = iterate_reviewed_cells(self._read_all_decisions(), self.images, self._label_set)
        return compute_agreement(decisions for _, decisions in cells)
