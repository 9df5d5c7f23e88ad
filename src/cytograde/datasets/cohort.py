"""The labelled cells of a study, and the groups that cross-validation must not split."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cytograde.core.errors import InputError
from cytograde.core.names import index_by_normalized_name, normalize_name, unify_spellings
from cytograde.core.types import Array
from cytograde.datasets.measurement import SampleLocation

NO_GROUPS_WARNING = (
    "These cells have no groups, so cells of one patient or slide may be on both sides of a split "
    "and every score may be too high. Add a group column, or set `group_by`."
)
_logger = logging.getLogger(__name__)


@dataclass
class Cohort:
    features: pd.DataFrame
    image_names: list[str]  # one per cell
    classes: tuple[str, ...]
    labels: Array  # indices into `classes`
    groups: Array  # integer identifiers
    mpps: Array  # NaN where unknown
    image_hashes: list[str]
    segmenter: str  # "" for a feature table without an `outlined_by` column
    locations: list[SampleLocation]  # empty for a feature table
    has_training_overlap: bool  # whether the shipped networks were trained on any of the images
    metadata: pd.DataFrame = field(default_factory=pd.DataFrame)  # image, x, y, group and site
    warnings: list[str] = field(default_factory=list)  # stored in reports and model files
    errors: list[str] = field(default_factory=list)  # one per sample that could not be measured

    def resolve_classes(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the members of `classes` that match `names`, ignoring letter case."""
        classes_by_key = index_by_normalized_name(self.classes)
        for name in names:
            if normalize_name(name) not in classes_by_key:
                raise InputError(f"{name!r} is none of the classes: {', '.join(self.classes)}")
        return tuple(classes_by_key[normalize_name(name)] for name in names)

    def get_class_mask(self, names: Sequence[str]) -> Array:
        return np.isin(self.classes, self.resolve_classes(names))[self.labels]


def parse_groups_from_paths(images: pd.Series, rule: str) -> list[str]:
    """Return each image's group. `rule` is "folder" or a regular expression.

    The group is the expression's first capture group or, if it has none, its whole match.
    """
    paths = [image.replace("\\", "/") for image in images]
    if rule == "folder":
        # Only the last component, so that a patient with cells in several classes is one group.
        return [PurePosixPath(path).parent.name for path in paths]
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise InputError(f"`group_by` {rule!r} is not a regular expression: {error}") from None
    matches = [pattern.search(path) for path in paths]
    if not all(matches):
        raise InputError(f"`group_by` {rule!r} matches nothing in {paths[matches.index(None)]}")
    return [match[min(pattern.groups, 1)] or "" for match in matches if match]


def resolve_groups(table: pd.DataFrame, rule: str | None) -> pd.Series:
    """Return each row's group name, from `rule` or else from the `group` column."""
    if rule and (table["image"] == "").any():
        raise InputError("`group_by` needs each cell's path in an image column")
    groups = pd.Series(
        unify_spellings(parse_groups_from_paths(table["image"], rule) if rule else table["group"])
    )
    if (groups == "").all():
        _logger.warning(NO_GROUPS_WARNING)
    elif ungrouped_count := (groups == "").sum():
        _logger.warning(
            "Cells without a group, each treated as its own group: %d.", ungrouped_count
        )
    return groups


def merge_groups(*keys: pd.Series) -> Array:
    """Return group identifiers that are equal for rows that share any non-empty key."""
    row_count, edges = len(keys[0]), []
    for key in keys:
        rows = np.flatnonzero(key != "")
        codes = pd.factorize(key.iloc[rows])[0]
        edges.append((rows, rows[np.unique(codes, return_index=True)[1]][codes]))
    sources, targets = np.hstack(edges)
    graph = coo_array((np.ones(len(sources)), (sources, targets)), shape=(row_count, row_count))
    return connected_components(graph, directed=False)[1]


def hash_duplicate_rows(features: pd.DataFrame) -> pd.Series:
    """Return a key that is equal for duplicates of one cell.

    The keys are empty if the features have so few distinct values that rows can match by chance.
    """
    high_cardinality_count = sum(features[name].nunique() > len(features) / 4 for name in features)
    if high_cardinality_count < 2:
        return pd.Series([""] * len(features))
    return pd.util.hash_pandas_object(features, index=False).astype(str)
