"""Selection of the cells that report.html embeds, within a size that opens fast and can be mailed.

There are three tiers: records (position, grade, flags), measurements, and thumbnails.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson

from cytograde.core.classes import ClassSchema
from cytograde.core.types import Array
from cytograde.features.catalog import FEATURES
from cytograde.reporting import reference_ranges
from cytograde.reporting.cell_index import CATEGORIES, get_review_record_dtype
from cytograde.reporting.review_page import encode_base64
from cytograde.reporting.thumbnails import select_reference_cell
from cytograde.screening.merging import ImageResult
from cytograde.screening.tile_store import TileStore

MAX_RECORDS = 150_000
MAX_MEASURED_CELLS = 4_000  # besides those with a thumbnail
_MIN_RECORDS_PER_IMAGE = 30
_MAX_IMAGES_WITH_OWN_RANGES = 1000
_MEASUREMENT_BYTES = 40 + 16 * len(FEATURES) // 3  # as base64 float32 in JSON
_REVIEWED_PRIORITY = 10.0  # above any risk score


@dataclass(frozen=True)
class _Candidates:
    """One image's cells by descending priority."""

    records: Array
    store_ids: Array
    thumbnail_sizes: Array  # in bytes; 0 without a thumbnail
    priorities: Array
    grid_mpp: float | None
    own_ranges: reference_ranges.Ranges | None


def _compute_priorities(records: Array, schema: ClassSchema, reviewed: Sequence[int]) -> Array:
    risks = schema.compute_risk_scores(records["probabilities"]) + 1e-4
    order = np.argsort(-risks, kind="stable")
    priorities = np.empty(len(records))
    # One image's first cells rank above another image's hundredth.
    priorities[order] = risks[order] / np.sqrt(1 + np.arange(len(order)))
    highest = priorities.max(initial=0)
    for grade in np.flatnonzero(~schema.is_normal_grade):  # no abnormal grade displaces another
        members = order[records["grade"][order] == grade]
        priorities[members] = np.maximum(
            priorities[members], highest / (2 + np.arange(len(members)))
        )
    with_thumbnail = order[records["thumbnail_size"][order] > 0]
    is_normal = schema.is_normal_grade[records["grade"]]
    reference = select_reference_cell(with_thumbnail, is_normal, records["flags"])
    priorities[reference] = np.maximum(priorities[reference], highest / 2)
    priorities[list(reviewed)] = _REVIEWED_PRIORITY
    return priorities


def _get_record_limit(counts: Array) -> int:
    """Return the largest number of records per image that keeps the total within the limit."""
    counts = np.sort(counts)
    remaining = MAX_RECORDS - (np.cumsum(counts) - counts)
    shares = remaining // np.arange(len(counts), 0, -1)
    return int(max(shares.max(), _MIN_RECORDS_PER_IMAGE))


class ReportCellSelector:
    def __init__(self, schema: ClassSchema, store: TileStore, image_count: int) -> None:
        self._schema, self._store, self._image_count = schema, store, image_count
        self._images: list[_Candidates] = []
        self._normal_pools: dict[float | None, list[Array]] = {}  # by pixel size

    def _sample_normal_cells(self, image: ImageResult, grid_mpp: float | None) -> Array:
        """Return measurements of the image's normal cells, and add some to the run's pool."""
        normal = np.flatnonzero(self._schema.is_normal_grade[image.cell_records["grade"]])
        indices = reference_ranges.sample_evenly(normal)
        content = b"".join(image.read_details(index, "measurements")[0] for index in indices)
        values = np.frombuffer(content).reshape(-1, len(FEATURES))
        pool_share = 8 * reference_ranges.REFERENCE_SAMPLE_SIZE // self._image_count + 1
        pool = self._normal_pools.setdefault(grid_mpp, [])
        pool.append(reference_ranges.sample_evenly(values, pool_share).copy())
        return values

    def add_image(self, image: ImageResult, reviewed_indices: Sequence[int]) -> None:
        priorities = _compute_priorities(image.cell_records, self._schema, reviewed_indices)
        # The final limit depends on the other images, so this one only bounds the memory.
        indices = np.argsort(-priorities, kind="stable")
        indices = indices[: 4 * MAX_RECORDS // self._image_count + 1000]
        source = image.cell_records[indices]
        records = np.zeros(len(indices), get_review_record_dtype(len(self._schema.grades)))
        records["cell_id"], records["center"] = indices + 1, source["center"]
        for name in ("grade", "flags", "probabilities"):
            records[name] = source[name]
        category_indices = np.array(list(map(CATEGORIES.index, self._schema.categories)))
        records["category"] = category_indices[source["class_index"]]
        grid_mpp = image.input.scan.grid_mpp if image.input.scan else None
        normal_values = self._sample_normal_cells(image, grid_mpp)
        own_ranges = (
            reference_ranges.compute_image_ranges(normal_values)
            if self._image_count <= _MAX_IMAGES_WITH_OWN_RANGES
            else None
        )
        self._images.append(
            _Candidates(
                records,
                image.store_ids[indices],
                source["thumbnail_size"].copy(),
                priorities[indices],
                grid_mpp,
                own_ranges,
            )
        )

    def describe_ranges(self) -> tuple[list[reference_ranges.Ranges], list[int]]:
        """Return the distinct reference ranges, and each image's index into them."""
        ranges: list[reference_ranges.Ranges] = []
        indices = []
        pooled_indices: dict[float | None, int] = {}
        for image in self._images:
            if image.own_ranges:
                indices.append(len(ranges))
                ranges.append(image.own_ranges)
                continue
            if image.grid_mpp not in pooled_indices:
                pooled_indices[image.grid_mpp] = len(ranges)
                pool = np.concatenate(self._normal_pools[image.grid_mpp])
                ranges.append(reference_ranges.compute_run_ranges(pool))
            indices.append(pooled_indices[image.grid_mpp])
        return ranges, indices

    def _read_details(self, image: _Candidates, index: int, with_thumbnail: bool) -> dict[str, Any]:
        store_id = int(image.store_ids[index])
        values, thumbnail = self._store.read_details(store_id, "measurements", "thumbnail")
        return {
            "cell_id": int(image.records["cell_id"][index]),
            "measurements": encode_base64(np.frombuffer(values).astype("<f4").tobytes()),
            "thumbnail": orjson.Fragment(thumbnail) if with_thumbnail else None,
        }

    def describe_cells(self, max_bytes: int) -> list[dict[str, Any]]:
        """Return each image's records and details, which take about `max_bytes` at most."""
        limit = _get_record_limit(np.array([len(image.records) for image in self._images]))
        entries: list[dict[str, Any]] = []
        for image in self._images:
            records = np.sort(image.records[:limit], order="cell_id")
            encoded = encode_base64(records.tobytes())
            entries.append(
                {"record_count": len(records), "encoded_records": encoded, "details": []}
            )
            max_bytes -= len(encoded)
        counts = [entry["record_count"] for entry in entries]
        owners = np.repeat(np.arange(len(counts)), counts)
        indices = np.concatenate([np.arange(count) for count in counts])
        sizes = np.concatenate([image.thumbnail_sizes[:limit] for image in self._images])
        priorities = np.concatenate([image.priorities[:limit] for image in self._images])
        order = np.argsort(-priorities, kind="stable")
        measured_count = min(MAX_MEASURED_CELLS, max(max_bytes, 0) // 8 // _MEASUREMENT_BYTES)
        pictured = order[sizes[order] > 0]
        costs = np.cumsum(sizes[pictured] + _MEASUREMENT_BYTES)
        pictured = pictured[costs <= max_bytes - measured_count * _MEASUREMENT_BYTES]
        measured = order[~np.isin(order, pictured)][:measured_count]
        for rows, with_thumbnail in ((pictured, True), (measured, False)):
            for owner, index in zip(owners[rows].tolist(), indices[rows].tolist(), strict=True):
                details = self._read_details(self._images[owner], index, with_thumbnail)
                entries[owner]["details"].append(details)
        return entries
