"""How much of an image was read, and the status and message that follow from its tiles."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product

import numpy as np

from cytograde.core.types import Array
from cytograde.imaging.grid import BLOCK_SIZE_UM
from cytograde.inference.quality_control import BLANK_MESSAGE, NO_CELLS_MESSAGE
from cytograde.inference.scoring import assess_adequacy
from cytograde.screening.planning import InputPlan
from cytograde.screening.records import TileSummary

# Almost every slide has a few unreadable blocks, so a smaller fraction gets no message.
MIN_REPORTED_UNREADABLE_FRACTION = 0.02
UNDETERMINED_ADEQUACY = "undetermined: partly read"
NO_QUALITY_CONTROL_NOTE = "screened without quality control"


@dataclass(frozen=True)
class Coverage:
    unreadable_blocks: Array  # the (column, row) of each blurred, obscured, corrupt or failed block
    unreadable_fraction: float | None  # of the blocks with material; None if nothing was analyzed
    is_complete: bool

    @classmethod
    def from_tiles(cls, plan: InputPlan, tiles: Mapping[int, TileSummary]) -> Coverage:
        unreadable = {(x, y) for tile in tiles.values() for x, y in tile.unreadable_blocks}
        lost = _find_lost_blocks(plan, tiles) - unreadable  # they may hold material
        block_count = len(lost) + sum(tile.material_block_count for tile in tiles.values())
        blocks = np.array(sorted(unreadable | lost), int).reshape(-1, 2)
        fraction = len(blocks) / max(block_count, len(blocks), 1)
        is_ok = [tile.status == "ok" for tile in tiles.values()]
        is_complete = all(is_ok) and not lost and fraction < MIN_REPORTED_UNREADABLE_FRACTION
        return cls(blocks, fraction if any(is_ok) else None, is_complete)


def _find_lost_blocks(plan: InputPlan, tiles: Mapping[int, TileSummary]) -> set[tuple[int, int]]:
    """Return the blocks that are corrupt, or that belong to a failed tile."""
    blocks: set[tuple[int, int]] = set()
    for index, tile in tiles.items():
        if plan.scan and tile.damaged_blocks:
            offsets = np.subtract(tile.damaged_blocks, plan.scan.header.origin)
            indices = np.round(offsets / plan.scan.file_scale / plan.scan.block_size).astype(int)
            blocks.update(map(tuple, indices.tolist()))
        if tile.status == "failed" and index in range(len(plan.tiles)):
            column, row, column_count, row_count = plan.tiles[index]
            blocks.update(
                product(range(column, column + column_count), range(row, row + row_count))
            )
    return blocks


def _list_errors(plan: InputPlan, tiles: Mapping[int, TileSummary]) -> list[str]:
    failures = Counter(tile.message for tile in tiles.values() if tile.status == "failed")
    errors = [
        f"{count} of {len(plan.tiles)} tiles failed: {message}" if len(tiles) > 1 else message
        for message, count in failures.items()
    ]
    if damaged := sorted({(y, x) for tile in tiles.values() for x, y in tile.damaged_blocks}):
        errors.append(
            f"part of it is corrupt: {len(damaged)} squares of {BLOCK_SIZE_UM:g} µm could not be "
            f"read, the first at x {damaged[0][1]:.0f}, y {damaged[0][0]:.0f}"
        )
    return errors


def determine_status(
    plan: InputPlan,
    tiles: Mapping[int, TileSummary],
    coverage: Coverage,
    cell_count: int,
    has_quality_control: bool,
) -> tuple[str, str]:
    """Return the status and message. An image with a lost part fails, but keeps its other cells."""
    if errors := _list_errors(plan, tiles):
        status, messages = "failed", errors + ["the cells elsewhere are listed"] * bool(cell_count)
    elif cell_count:
        status, messages = "ok", []
    else:
        refusals = [tile.message for tile in tiles.values() if tile.status == "unsuitable"]
        is_blank = plan.tiles and not any(tile.material_block_count for tile in tiles.values())
        status = "unsuitable"
        messages = refusals or [BLANK_MESSAGE if is_blank else NO_CELLS_MESSAGE]
    if (fraction := coverage.unreadable_fraction or 0) >= MIN_REPORTED_UNREADABLE_FRACTION:
        messages.append(
            f"{fraction:.0%} of the area with material is unreadable and could hide abnormal "
            "cells: review it whatever its score"
        )
    if not has_quality_control and not plan.rejection:
        messages.append(NO_QUALITY_CONTROL_NOTE)
    messages += [tile.message for tile in tiles.values() if tile.status == "ok"]
    messages += [*plan.notes, plan.scan.header.note if plan.scan else ""]
    if plan.scan and plan.scan.level:
        messages.append(f"measured on level {plan.scan.level}, at {plan.scan.grid_mpp:.3g} µm")
    return status, "; ".join(dict.fromkeys(filter(None, messages)))


def assess_cellularity(
    cell_count: int, preparation: str | None, has_confirmed_abnormal: bool, is_complete: bool
) -> str:
    """Return the adequacy. If part of the sample was not read, the count is a lower bound."""
    adequacy = assess_adequacy(cell_count, preparation, has_confirmed_abnormal)
    is_too_few = adequacy == assess_adequacy(0, preparation, False)
    return UNDETERMINED_ADEQUACY if is_too_few and not is_complete else adequacy
