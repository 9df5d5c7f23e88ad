"""Cases: the grouping of images, and the rows of cases.csv."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from cytograde.core.classes import ClassSchema
from cytograde.core.errors import InputError
from cytograde.core.names import unify_spellings
from cytograde.core.types import Array
from cytograde.inference.scoring import compute_score
from cytograde.screening.coverage import assess_cellularity
from cytograde.screening.inputs import Input, assign_unique_names
from cytograde.screening.merging import ImageResult


def _group_by_directory(inputs: Sequence[Input]) -> list[str]:
    directories = [item.file.parent for item in inputs if item.file]
    if len(directories) < len(inputs):
        raise InputError("`group_by` folder needs files: for arrays, use a regular expression")
    # Directories of one name, such as a/images and b/images, are different patients.
    names = assign_unique_names(dict.fromkeys(directories, 1))
    return [names[directory] for directory in directories]


def _group_by_pattern(inputs: Sequence[Input], pattern: str) -> list[str]:
    import pandas as pd  # slow to import

    from cytograde.datasets.cohort import parse_groups_from_paths

    try:
        groups = parse_groups_from_paths(pd.Series([item.name for item in inputs]), pattern)
    except InputError:  # an image's name omits the directory that was given as an input
        paths = pd.Series([item.given_path or item.name for item in inputs])
        groups = parse_groups_from_paths(paths, pattern)
    if "" in groups:
        name = inputs[groups.index("")].name
        raise InputError(f"`group_by` {pattern!r} gives an empty case name for {name}")
    return unify_spellings(groups)


def assign_cases(inputs: Sequence[Input], group_by: str) -> list[Input]:
    """Set each input's `case`. `group_by` is "folder" or a regular expression."""
    is_directory = group_by == "folder"
    cases = _group_by_directory(inputs) if is_directory else _group_by_pattern(inputs, group_by)
    return [replace(item, case=case) for item, case in zip(inputs, cases, strict=True)]


@dataclass
class _CaseTotals:
    counts: Counter[str] = field(default_factory=Counter)
    region_risks: list[Array] = field(default_factory=list)
    fingerprints: set[str] = field(default_factory=set)
    incomplete_count: int = 0
    duplicate_count: int = 0
    has_confirmed_abnormal: bool = False


class CaseAggregator:
    def __init__(self, schema: ClassSchema, preparation: str | None) -> None:
        self._schema, self._preparation = schema, preparation
        self._count_columns = ["n_cells", *(f"n_{grade}" for grade in schema.grades)]
        self._cases: dict[str, _CaseTotals] = defaultdict(_CaseTotals)

    def add_image(self, image: ImageResult, has_confirmed_abnormal: bool) -> None:
        case = self._cases[image.input.case]
        case.counts["n_images"] += 1
        case.has_confirmed_abnormal |= has_confirmed_abnormal
        if image.fingerprint and image.fingerprint in case.fingerprints:
            case.duplicate_count += 1
            return
        case.fingerprints.add(image.fingerprint)
        case.counts.update({column: image.row[column] for column in self._count_columns})
        case.region_risks.append(image.region_risks)
        case.incomplete_count += not image.coverage.is_complete

    def _create_row(self, name: str, case: _CaseTotals) -> dict[str, Any]:
        image_count, cell_count, score = case.counts["n_images"], case.counts["n_cells"], None
        if cell_count and self._schema.normal_grades:
            score = compute_score(np.concatenate(case.region_risks), cell_count)
        problems = {
            "refused, failed or partly unreadable": case.incomplete_count,
            "duplicates, whose cells count once": case.duplicate_count,
        }
        return {
            "case": name,
            "n_images": image_count,
            **{column: case.counts[column] for column in self._count_columns},
            "score": score,
            "adequacy": assess_cellularity(
                cell_count,
                self._preparation,
                case.has_confirmed_abnormal,
                not case.incomplete_count,
            ),
            "message": "; ".join(
                f"{count} of {image_count} images: {problem}"
                for problem, count in problems.items()
                if count
            ),
        }

    def create_rows(self) -> list[dict[str, Any]]:
        return [self._create_row(name, case) for name, case in self._cases.items()]
