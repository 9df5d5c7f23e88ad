"""What a run provides for review: report.html, its entry in run.json, and the server's cache."""

import contextlib
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import orjson
import PIL.Image

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.inference.flags import FLAG_NAMES
from cytograde.inference.scoring import CONFIRMED_ADEQUACY
from cytograde.io.atomic import write_atomically
from cytograde.io.consensus import get_positions, match_points
from cytograde.io.corrections import read_corrections, resolve_decisions
from cytograde.io.review_database import Decision, ReviewDatabase
from cytograde.io.run_images import RunImage, add_relative_path, register_recent_run
from cytograde.io.scan import Scan
from cytograde.models.bundle import ModelBundle
from cytograde.reporting import cell_index, review_page, thumbnails
from cytograde.reporting.region_reader import RegionReader
from cytograde.reporting.run_tables import RunTables
from cytograde.screening.coverage import MIN_REPORTED_UNREADABLE_FRACTION, assess_cellularity
from cytograde.screening.merging import ImageResult
from cytograde.screening.planning import InputPlan
from cytograde.screening.report_cells import ReportCellSelector
from cytograde.screening.tile_store import TileStore

MAX_PAGE_BYTES = 23_000_000
MIN_INDEXED_CELLS = 20_000  # for fewer, the server builds the index in a fraction of a second
_TOTAL_OVERVIEW_BYTES = 6_000_000
_MAX_REFUSED_OVERVIEW_PIXELS = 1_500_000
_UNREADABLE_COLOR = 160, 0, 200, 255  # BGRA: a magenta that no stain or grade has


def _identify_input(plan: InputPlan, fingerprint: str = "") -> RunImage:
    if plan.scan:
        with contextlib.suppress(InputError, OSError):  # the row of images.csv reports it
            fingerprint = fingerprint or plan.scan.compute_fingerprint()
            return RunImage.from_scan(plan.name, plan.scan, fingerprint)
    return RunImage(plan.name, str((plan.scan and plan.scan.file) or ""))


def _encode_unreadable_mask(scan: Scan | None, blocks: Array) -> dict[str, Any] | None:
    if not scan or not len(blocks):
        return None
    mask = np.zeros((*scan.grid_size[::-1], 4), np.uint8)
    mask[blocks[:, 1], blocks[:, 0]] = _UNREADABLE_COLOR
    return {
        "png": review_page.encode_base64(cv2.imencode(".png", mask)[1].tobytes()),
        "size": (np.multiply(scan.grid_size, scan.file_scale) * scan.block_size).tolist(),
    }


def _render_overview(image: ImageResult, max_pixels: int) -> bytes:
    """An input that was refused before its pixels were read is read here, so that it shows."""
    scan = image.input.scan
    is_refused_slide = image.input.tiles and image.row["status"] == "unsuitable"
    overview = b"" if is_refused_slide else image.render_overview(max_pixels)
    if scan and not overview:
        with contextlib.suppress(InputError, OSError):
            pixels = RegionReader(scan).read_overview(min(max_pixels, _MAX_REFUSED_OVERVIEW_PIXELS))
            return thumbnails.encode_overview(pixels, max_pixels)
    return overview


def _shrink_overview(overview: bytes, max_bytes: int) -> bytes:
    if len(overview) <= max_bytes:
        return overview
    pixels = thumbnails.decode_image(overview)
    max_pixels = int(0.8 * pixels.size / 3 * max_bytes / len(overview)) + 1
    smaller = thumbnails.encode_overview(pixels, max_pixels)
    return smaller if len(smaller) <= 1.2 * max_bytes else b""


class ReviewBuilder:
    """Reads the existing decisions on creation, so that a wrong corrections file fails early."""

    def __init__(
        self,
        bundle: ModelBundle,
        store: TileStore,
        plans: Sequence[InputPlan],
        output_directory: Path | None,
        corrections_path: Path | None,
        preparation: str | None,
    ) -> None:
        self._bundle, self._schema, self._preparation = bundle, bundle.schema, preparation
        self._output_directory, self._image_count = output_directory, len(plans)
        self._label_set = review_page.name_label_set(self._schema.grades)
        self._cells = ReportCellSelector(self._schema, store, len(plans))
        self._images: list[RunImage] = []
        self._page_entries: list[dict[str, Any]] = []
        self._corrections: list[Decision] = []
        self._incomplete_cases: set[str] = set()
        self._unreviewed_adequacy: dict[str, dict[str, str]] = {"images": {}, "cases": {}}
        self._decisions = self._read_decisions(plans, corrections_path)

    def _read_decisions(
        self, plans: Sequence[InputPlan], corrections_path: Path | None
    ) -> dict[str, list[Decision]]:
        """Return one decision per reviewed cell, by image name."""
        identify_inputs = cache(lambda: list(map(_identify_input, plans)))
        if corrections_path:
            parse_label = partial(review_page.parse_review_label, self._schema.grades)
            rows = read_corrections(
                corrections_path, identify_inputs(), parse_label, self._label_set
            )
            # The file counts as a further reviewer, so a conflict with the database is reported.
            self._corrections = [
                replace(row, reviewer=f"{row.reviewer} ({corrections_path.name})")
                if row.reviewer
                else replace(row, reviewer=corrections_path.name)
                for row in rows
            ]
        directory = self._output_directory
        stored = ReviewDatabase(directory).read_decisions() if directory else []
        if not (decisions := stored + self._corrections):
            return {}
        resolved = resolve_decisions(decisions, identify_inputs(), self._label_set)
        return {image.name: resolved.get(image.fingerprint, []) for image in identify_inputs()}

    def has_confirmed_abnormal(self, image_name: str) -> bool:
        normal_grades = set(self._schema.normal_grades)
        abnormal_grades = set(self._schema.grades) - normal_grades if normal_grades else set()
        return any(d.label in abnormal_grades for d in self._decisions.get(image_name, ()))

    def _record_unreviewed_adequacy(
        self, level: str, name: str, row: Mapping[str, Any], is_complete: bool
    ) -> None:
        """Keep what the adequacy becomes again if the confirming decision is cleared."""
        if row["adequacy"] == CONFIRMED_ADEQUACY:
            adequacy = assess_cellularity(row["n_cells"], self._preparation, False, is_complete)
            self._unreviewed_adequacy[level][name] = adequacy

    def add_image(self, image: ImageResult) -> None:
        assert self._output_directory
        scan = image.input.scan
        run_image = replace(
            add_relative_path(
                _identify_input(image.input, image.fingerprint), self._output_directory
            ),
            case=image.row.get("case") or "",
            needs_review=(image.row["unreadable_fraction"] or 0)
            >= MIN_REPORTED_UNREADABLE_FRACTION,
            unreadable_mask=_encode_unreadable_mask(scan, image.unreadable_blocks),
        )
        is_complete = image.coverage.is_complete
        if not is_complete:
            self._incomplete_cases.add(run_image.case)
        self._record_unreviewed_adequacy("images", run_image.name, image.row, is_complete)
        positions = get_positions(self._decisions.get(run_image.name, ()))
        matches = match_points(
            positions, image.cell_records["center"], run_image.pixel_size or (1, 1)
        )
        self._cells.add_image(image, list(matches.values()))
        options = thumbnails.ThumbnailOptions.from_image_count(self._image_count, True)
        overview = _render_overview(image, options.overview_pixels)
        if overview and image.input.tiles:  # the server could not render this one fast enough
            path = cell_index.get_overview_path(self._output_directory, run_image.fingerprint)
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(overview)
        overview = _shrink_overview(overview, _TOTAL_OVERVIEW_BYTES // max(self._image_count, 2))
        self._images.append(run_image)
        self._page_entries.append(
            review_page.describe_image(
                run_image, image.row, self._schema.grades, self._unreviewed_adequacy["images"]
            )
            | {
                "file_scale": scan and scan.file_scale,
                "overview": review_page.encode_base64(overview),
                "overview_width": PIL.Image.open(io.BytesIO(overview)).width if overview else 0,
            }
        )

    def render_page(self, model_name: str, case_rows: Sequence[Mapping[str, Any]] = ()) -> bytes:
        """Return the content of report.html."""
        for row in case_rows:
            is_complete = row["case"] not in self._incomplete_cases
            self._record_unreviewed_adequacy("cases", row["case"], row, is_complete)
        ranges, range_indices = self._cells.describe_ranges()
        # Duplicate files share their decisions, which are embedded once.
        decisions = dict.fromkeys(d for decisions in self._decisions.values() for d in decisions)
        data = review_page.describe_model(
            model_name, self._bundle.sha256, self._schema, self._label_set
        ) | {
            "reviewer": "",
            "flags": FLAG_NAMES,
            "outline_units": thumbnails.OUTLINE_UNITS,
            "images": self._page_entries,
            "cases": review_page.describe_cases(case_rows, self._unreviewed_adequacy["cases"]),
            "ranges": ranges,
            "decisions": list(decisions),
        }
        remaining_bytes = max(MAX_PAGE_BYTES - len(orjson.dumps(data)), MAX_PAGE_BYTES // 2)
        cells = self._cells.describe_cells(remaining_bytes)
        data["images"] = [
            entry | image_cells | {"ranges_index": index}
            for entry, image_cells, index in zip(
                self._page_entries, cells, range_indices, strict=True
            )
        ]
        return review_page.render_review_page(data)

    def describe_run(self) -> dict[str, Any]:
        """Return the `review` entry of run.json. Call it after `render_page`."""
        return {
            "grades": self._schema.grades,
            "normal_grades": self._schema.normal_grades,
            "label_set": self._label_set,
            "unreviewed_adequacy": self._unreviewed_adequacy,
            "images": [
                {name: value for name, value in asdict(image).items() if value and name != "path"}
                for image in self._images
            ],
            "corrections": list(map(asdict, self._corrections)),
        }

    def finish(self) -> None:
        """Prepare the published results for `cytograde review`."""
        directory = self._output_directory
        assert directory
        register_recent_run(directory)
        tables = RunTables.from_directory(directory)
        current_paths = [
            cell_index.get_overview_path(directory, i.fingerprint) for i in self._images
        ]
        current_paths.append(cell_index.get_index_directory(directory, tables.record))
        cell_index.delete_stale_cache(directory, current_paths)
        if sum(row["n_cells"] for row in tables.image_rows) >= MIN_INDEXED_CELLS:
            tables.open_cell_index()
