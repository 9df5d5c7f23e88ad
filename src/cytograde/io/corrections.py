"""Reviewed labels from a results directory or an exported `corrections.csv`."""

import logging
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING, Any

from cytograde.core.errors import InputError
from cytograde.io.consensus import find_consensus, get_positions, group_by_cell, match_points
from cytograde.io.review_database import BETHESDA_LABEL_SET, Decision, ReviewDatabase
from cytograde.io.run_directory import read_run_record
from cytograde.io.run_images import (
    RunImage,
    inspect_image,
    iterate_known_runs,
    locate_image,
    parse_run_images,
    read_screen_record,
)
from cytograde.io.scenes import get_container_file

if TYPE_CHECKING:  # pandas is slow to import, and `screen` and `review` rarely need it
    import pandas as pd

REVIEWED_COLUMNS = ("reviewed_label", "reviewed_category", "reviewer")
_logger = logging.getLogger(__name__)


def get_label_set(record: Mapping[str, Any]) -> str:
    return record.get("review", {}).get("label_set", BETHESDA_LABEL_SET)


def get_recorded_corrections(record: Mapping[str, Any]) -> list[Decision]:
    """Return the decisions that `screen --corrections` stored in run.json."""
    return [Decision(**entry) for entry in record.get("review", {}).get("corrections", ())]


def iterate_reviewed_cells(
    decisions: Iterable[Decision], images: Iterable[RunImage], label_set: str
) -> Iterator[tuple[RunImage, list[Decision]]]:
    """Yield each reviewed cell's image and decisions. Duplicate files count as one image."""
    by_fingerprint = defaultdict(list)
    for decision in decisions:
        if decision.label_set == label_set:
            by_fingerprint[decision.fingerprint].append(decision)
    for image in images:
        if image.pixel_size:
            for group in group_by_cell(by_fingerprint.pop(image.fingerprint, ()), image.pixel_size):
                yield image, group


def resolve_decisions(
    decisions: Sequence[Decision], images: Iterable[RunImage], label_set: str
) -> dict[str, list[Decision]]:
    """Return one decision per reviewed cell, by fingerprint. Log those that cannot be used."""
    resolved, used_count, disputed_count = defaultdict(list), 0, 0
    for image, group in iterate_reviewed_cells(decisions, images, label_set):
        used_count += len(group)
        if consensus := find_consensus(group):
            resolved[image.fingerprint].append(consensus)
        else:
            disputed_count += 1
    if disputed_count:
        _logger.warning(
            f"Reviewers disagree on {disputed_count:,} of the cells. These stay unlabelled until "
            "they are settled in `cytograde review`."
        )
    if unused_count := len(decisions) - used_count:
        _logger.warning(
            f"{unused_count:,} of {len(decisions):,} decisions were made on other images or with "
            "other classes than those of this run. They are kept, but not used."
        )
    return dict(resolved)


def _read_resolved_decisions(
    results_directory: Path,
) -> tuple[list[RunImage], dict[str, list[Decision]]]:
    record = read_screen_record(results_directory)
    decisions = ReviewDatabase(results_directory).read_decisions()
    decisions += get_recorded_corrections(record)
    images = parse_run_images(record) if decisions else []
    return images, resolve_decisions(decisions, images, get_label_set(record))


def read_review_manifest(results_directory: Path) -> pd.DataFrame:
    """Return the reviewed cells of a results directory as a manifest with absolute paths."""
    import pandas as pd

    images, resolved = _read_resolved_decisions(results_directory)
    if not resolved:
        raise InputError(f"{results_directory} has no reviewed cells: run `cytograde review` on it")
    rows = []
    for image in images:
        if not (decisions := resolved.pop(image.fingerprint, None)):
            continue
        if not (path := locate_image(results_directory, image)):
            raise InputError(f"{image.path} has moved or changed: relink it in `cytograde review`")
        group = image.case or image.name
        rows += [(str(path), d.label, group, image.mpp, d.x, d.y, d.category) for d in decisions]
    columns = ["image", "label", "group", "mpp", "x", "y", "category"]
    return pd.DataFrame(rows, columns=columns, index=range(1, len(rows) + 1))


def add_reviewed_columns(cells: pd.DataFrame, results_directory: Path) -> pd.DataFrame:
    """Return the table of cells.csv with `REVIEWED_COLUMNS`, which are empty if not reviewed."""
    images, resolved = _read_resolved_decisions(results_directory)
    columns = {name: [""] * len(cells) for name in REVIEWED_COLUMNS}
    rows_by_image = cells.groupby("image").indices if resolved else {}
    centers = cells[["x", "y"]].to_numpy()
    for image in images:
        decisions, rows = resolved.get(image.fingerprint), rows_by_image.get(image.name)
        if not decisions or rows is None or not image.pixel_size:
            continue
        matches = match_points(get_positions(decisions), centers[rows], image.pixel_size)
        for index, target in matches.items():
            decision = decisions[index]
            values = decision.label, decision.category, decision.reviewer
            for column, value in zip(columns.values(), values, strict=True):
                column[rows[target]] = value
    return cells.assign(**columns)


def _report_matches(file_name: str, row_count: int, failures: Counter[str]) -> None:
    matched_count = row_count - failures.total()
    summary = f"{file_name}: {matched_count:,} of {row_count:,} rows matched the run's images"
    reasons = "".join(f"; {count:,} {reason}" for reason, count in failures.most_common(3))
    if not matched_count:
        raise InputError(summary + reasons)
    _logger.log(logging.WARNING if failures else logging.INFO, f"{summary}{reasons}.")


def resolve_exported_paths(table: pd.DataFrame, file: Path) -> pd.DataFrame:
    """Replace the image names of a review page's export with the images' current paths.

    An export identifies images by fingerprint, and the runs that screened them know their paths.
    Any other manifest is returned unchanged.
    """
    if "fingerprint" not in table or "image" not in table:
        return table
    fingerprints = table["fingerprint"].fillna("").astype(str)
    pending, paths = set(fingerprints) - {""}, {}
    for results_directory in iterate_known_runs(file.parent):
        if not pending:
            break
        record = read_run_record(results_directory)
        for image in parse_run_images(record) if "review" in record else ():
            if image.fingerprint in pending and (path := locate_image(results_directory, image)):
                paths[image.fingerprint] = str(path)
                pending.remove(image.fingerprint)
    images = table["image"].mask(fingerprints.isin(paths), fingerprints.replace(paths))
    is_found = ~fingerprints.isin(pending) | images.map(lambda name: (file.parent / name).is_file())
    advice = "which was not found (copy the file into the output directory of `screen`)"
    failures = Counter(f"refer to {name}, {advice}" for name in images[~is_found])
    _report_matches(file.name, len(table), failures)
    return table.assign(image=images)[is_found]


def _split_path(path: str) -> tuple[str, ...]:
    return PureWindowsPath(unicodedata.normalize("NFC", path)).parts


class _ImageMatcher:
    """Finds the image of a row by fingerprint, or else by the longest common end of the paths."""

    def __init__(self, images: Iterable[RunImage], base_directory: Path) -> None:
        self._base_directory = base_directory
        self._by_fingerprint, self._by_path = {}, {}
        self._by_suffix: dict[tuple[str, ...], dict[str, RunImage]] = defaultdict(dict)
        for image in filter(lambda image: image.fingerprint, images):
            self._by_fingerprint[image.fingerprint] = image
            self._by_path[Path(image.path).resolve()] = image
            parts = _split_path(image.path)
            for start in range(len(parts)):
                self._by_suffix[parts[start:]][image.fingerprint] = image
        self._name_lengths = {i.name: len(_split_path(i.name)) for i in self._by_path.values()}

    def find_image(self, path: str, fingerprint: str) -> RunImage | None:
        if fingerprint:
            return self._by_fingerprint.get(fingerprint)
        file = (self._base_directory / path).resolve()
        if file in self._by_path:
            return self._by_path[file]
        if get_container_file(file).is_file():  # an existing file must match by content
            return self._by_fingerprint.get(inspect_image(path, str(file)).fingerprint)
        parts = _split_path(path)
        for start in range(len(parts)):
            if candidates := self._by_suffix.get(parts[start:]):
                image, *others = candidates.values()
                # `a/1.png` of another patient must not match `b/1.png`.
                is_whole_name = len(parts) - start >= self._name_lengths[image.name]
                return image if is_whole_name and not others else None
        return None


def read_corrections(
    file: Path,
    images: Iterable[RunImage],
    parse_label: Callable[[str], tuple[str, str] | None],
    label_set: str,
) -> list[Decision]:
    """Match the rows of a corrections file to `images`, and log how many matched.

    `parse_label` returns the class name and category for a label, or None if it is unknown.
    """
    from cytograde.io.tables import read_table

    table = read_table(file)
    if missing := [name for name in ("image", "x", "y") if name not in table]:
        raise InputError(f"{file.name} is not a corrections file: it has no {missing[0]} column")
    find_image = cache(_ImageMatcher(images, file.parent).find_image)
    decisions: dict[tuple[str, float, float, str], Decision] = {}
    failures = Counter[str]()
    for values in table.to_dict("records"):
        row = {name: value for name, value in values.items() if value == value}  # drops NaN
        text = defaultdict(str, {name: str(value) for name, value in row.items()})
        image, x, y = find_image(text["image"], text["fingerprint"]), row.get("x"), row.get("y")
        label, refined = parse_label(text["label"]), parse_label(text["category"])
        if not image:
            failures[f"refer to {text['image']}, which is not an input"] += 1
        elif x is None or y is None or not image.contains_point(x, y):
            failures[f"have no position inside {image.name}"] += 1
        elif not label:
            failures[f"have the unknown label {text['label']!r}"] += 1
        else:
            decision = Decision(
                image.fingerprint,
                x,
                y,
                *(refined if refined and refined[0] == label[0] else label),
                reviewer=text["reviewer"],
                label_set=label_set,
                image=image.name,
                model_grade=text["model_grade"],
                comment=text["comment"],
                time=text["time"],
            )
            earlier = decisions.setdefault((image.fingerprint, x, y, decision.reviewer), decision)
            if earlier.label != decision.label:
                failures[f"contradict an earlier row for {image.name}"] += 1
    _report_matches(file.name, len(table), failures)
    return list(decisions.values())
