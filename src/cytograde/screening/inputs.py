"""The images that a run covers, each with a unique name."""

import logging
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

import numpy as np

from cytograde.core.errors import InputError
from cytograde.core.types import Array
from cytograde.io.discovery import (
    IMAGE_SUFFIXES,
    MASK_SUFFIXES,
    search_directory,
    select_one_file_per_slide,
)
from cytograde.io.header import FilePath
from cytograde.io.images import infer_shared_full_scales
from cytograde.io.scan import Scan, open_scan
from cytograde.io.scenes import get_container_file, list_scene_paths
from cytograde.screening.given_masks import GivenMasks, MaskFiles
from cytograde.screening.options import PixelSizeOption

_NUCLEUS_SUFFIX, _CELL_SUFFIX = MASK_SUFFIXES[:2]
_MAX_LISTED_NAMES = 3
_logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Input:
    source: Path | Array  # a path is absolute
    source_index: int  # of the argument that it came from
    name: str = ""
    given_path: str = ""  # the argument as given, followed by the path below it
    mpp: PixelSizeOption = None  # requested for this image in particular
    masks: GivenMasks | None = None
    case: str = ""
    scan: Scan | None = None  # set by `open_inputs`, unless there is an `error`
    error: str = ""
    notes: tuple[str, ...] = ()
    scale_problem: str = ""  # why its pixel size is refused

    @property
    def file(self) -> Path | None:
        return self.source if isinstance(self.source, Path) else None


@dataclass
class InputList:
    inputs: list[Input] = field(default_factory=list)
    mask_names: list[str] = field(default_factory=list)
    skipped_names: list[str] = field(default_factory=list)  # of files that are not images


def assign_unique_names(depths: dict[Path, int]) -> dict[Path, str]:
    """Name each path by its last `depth` components, adding parents until the names differ."""
    while True:
        names = {path: "/".join(path.parts[1:][-depth:]) for path, depth in depths.items()}
        # A name that is not valid Unicode could not be written to a table.
        names = {path: name.encode(errors="replace").decode() for path, name in names.items()}
        counts = Counter(names.values())
        if not (duplicates := [path for path, name in names.items() if counts[name] > 1]):
            return names
        if all(depths[path] >= len(path.parts) for path in duplicates):
            raise InputError(
                f"{duplicates[0]} and {duplicates[1]} would share a name: screen them separately"
            )
        depths = depths | {path: depths[path] + 1 for path in duplicates}


def _get_mask_files(masks: Mapping[str, FilePath]) -> MaskFiles | None:
    nuclei, cells = masks.get(_NUCLEUS_SUFFIX), masks.get(_CELL_SUFFIX)
    return MaskFiles(Path(str(nuclei)), Path(str(cells)) if cells else None) if nuclei else None


def find_adjacent_masks(inputs: Iterable[Input]) -> Iterator[Input]:
    """Add masks to the files that were given one by one, and drop the masks among those files."""

    @cache
    def index_directory(directory: Path) -> dict[str, Path]:
        files = (file for file in directory.iterdir() if file.suffix.lower() in IMAGE_SUFFIXES)
        return {file.stem.lower(): file for file in sorted(files)}

    inputs = list(inputs)
    for index, item in enumerate(inputs):
        if item.file and not item.masks and not item.error:
            files, stem = index_directory(item.file.parent), item.file.stem.lower()
            masks = {s: files[stem + s] for s in MASK_SUFFIXES if stem + s in files}
            inputs[index] = replace(item, masks=_get_mask_files(masks))
    pairs = (item.masks for item in inputs if isinstance(item.masks, MaskFiles))
    mask_files = {file for pair in pairs for file in (pair.nuclei, pair.cells) if file}
    return (item for item in inputs if item.file not in mask_files)


def _list_path(given: Path, index: int, result: InputList) -> Iterator[Input]:
    """Yield the inputs at or below `given`, named relative to it. Add the rest to `result`."""
    if not get_container_file(given).exists():
        raise InputError(f"{given} does not exist")
    path = Path(os.path.abspath(given))  # noqa: PTH100 (unlike resolve, it keeps a link's name)
    if not path.is_dir():
        yield Input(path, index, path.name, given.as_posix())
        return
    listing = search_directory(path)
    if not listing.entries and not listing.errors:
        raise InputError(f"{path} holds no images")
    result.skipped_names += listing.skipped_names
    for entry in listing.entries:
        name, masks = entry.name, _get_mask_files(entry.masks)
        result.mask_names += [Path(name).with_name(m.name).as_posix() for m in entry.masks.values()]
        yield Input(path / name, index, name, (given / name).as_posix(), masks=masks)
    for name, error in listing.errors.items():
        yield Input(path / name, index, name, (given / name).as_posix(), error=error)


def list_inputs(sources: Sequence[Path | Array]) -> InputList:
    """Expand directories and multi-scene files, and name each image.

    A file's name is its path below the given directory, or else its own name. An array's name is
    "array", followed by its index if there are several sources.
    """
    result, by_file = InputList(), dict[Path, Input]()
    for index, source in enumerate(sources):
        if isinstance(source, np.ndarray):
            result.inputs.append(Input(source, index, f"array_{index}" if sources[1:] else "array"))
        else:
            for item in _list_path(source, index, result):
                by_file.setdefault(Path(str(item.source)), item)
    by_scene: dict[Path, Input] = {}
    for file in select_one_file_per_slide(by_file):
        for path in [file] if by_file[file].error else list_scene_paths(file):
            by_scene.setdefault(path, by_file[file])
    depths = {Path("/", item.name): 1 for item in result.inputs}  # reserves the arrays' names
    depths |= {path: item.name.count("/") + 1 for path, item in by_scene.items()}
    names = assign_unique_names(depths)
    result.inputs += [replace(item, source=p, name=names[p]) for p, item in by_scene.items()]
    result.inputs.sort(key=lambda item: item.source_index)
    if skipped := result.skipped_names:
        examples = ", ".join(skipped[:_MAX_LISTED_NAMES]) + ", ..." * bool(
            skipped[_MAX_LISTED_NAMES:]
        )
        _logger.info(f"Files skipped because they are not images: {len(skipped):,} ({examples}).")
    return result


def open_inputs(inputs: Sequence[Input]) -> list[Input]:
    """Read each header, and set `scan` or `error`. The pixel sizes are the files' own."""
    full_scales = infer_shared_full_scales(i.file for i in inputs if i.file and not i.error)

    def open_input(item: Input) -> Input:
        try:
            full_scale = full_scales.get(item.file) if item.file else None
            return (
                item if item.error else replace(item, scan=open_scan(item.source, None, full_scale))
            )
        except (InputError, OSError) as error:
            return replace(item, error=str(error))

    return list(map(open_input, inputs))
