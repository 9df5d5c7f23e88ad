"""Discovery of the images, slides and masks in a directory."""

import logging
from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from cytograde.core.errors import InputError
from cytograde.io import dicom, images, slides
from cytograde.io.header import FilePath
from cytograde.io.run_directory import read_run_record

HERLEV_MASK_SUFFIX = "-d"
MASK_SUFFIXES = ("_nucleus", "_cell", HERLEV_MASK_SUFFIX)
# A file with one of these suffixes is an input even if it is unreadable, so that it is reported.
IMAGE_SUFFIXES = images.SUFFIXES | images.UNSUPPORTED_SUFFIXES | slides.SUFFIXES
_IGNORED_NAMES = ("__macosx", "thumbs.db", "desktop.ini")
_MAX_SAMPLED_SIDE = 128  # pixels
_MAX_BLACK_LEVEL = 16
_logger = logging.getLogger(__name__)


@dataclass
class ImageEntry:
    file: FilePath
    name: str  # the path relative to the directory that was searched
    masks: dict[str, FilePath] = field(default_factory=dict)  # by member of MASK_SUFFIXES


@dataclass
class DirectoryListing:
    entries: list[ImageEntry] = field(default_factory=list)
    skipped_names: list[str] = field(default_factory=list)  # of files that are not images
    errors: dict[str, str] = field(default_factory=dict)  # by name of an unreadable subdirectory


def is_image_file(file: FilePath) -> bool:
    """Return whether `file` has an image's suffix, or content that a reader recognizes."""
    if file.suffix.lower() in IMAGE_SUFFIXES:
        return not file.is_dir()
    return file.is_file() and (
        images.has_image_content(file) or (isinstance(file, Path) and slides.is_slide_file(file))
    )


def _has_mask_content(file: FilePath) -> bool:
    """Return whether the pixels are labels, as opposed to a photograph with a mask's name."""
    if file.suffix.lower() in slides.SUFFIXES:
        return False
    try:
        pixels = images.read_image(file).pixels
    except InputError:  # Labels can exceed the range of any photograph.
        return True
    step = max(pixels.shape[:2]) // _MAX_SAMPLED_SIDE + 1
    red, green, blue = pixels[::step, ::step].reshape(-1, 3).T.astype(np.int32)
    # Soft edges, compression and many labels add colors, but leave the background black.
    has_black_background = ((red | green | blue) < _MAX_BLACK_LEVEL).mean() > 0.01
    color_count = np.count_nonzero(np.diff(np.sort(red << 16 | green << 8 | blue))) + 1
    return bool(color_count <= (512 if has_black_background else 16))


def _attach_masks(files: Iterable[FilePath], prefix: str) -> list[ImageEntry]:
    """Attach each mask, such as NAME_nucleus.png, to the entry of NAME.* in its directory."""
    entries = [ImageEntry(file, prefix + file.name) for file in files]
    entries_by_stem: dict[str, list[ImageEntry]] = {}
    for entry in entries:
        entries_by_stem.setdefault(entry.file.stem.lower(), []).append(entry)
    image_entries = []
    for entry in entries:
        stem = entry.file.stem.lower()
        suffix = next((suffix for suffix in MASK_SUFFIXES if stem.endswith(suffix)), "")
        owners = entries_by_stem.get(stem.removesuffix(suffix), []) if suffix else []
        if owners and _has_mask_content(entry.file):
            for owner in owners:
                owner.masks[suffix] = entry.file
        else:
            image_entries.append(entry)
    return image_entries


def _list_excluded_paths(directory: FilePath, children: list[FilePath]) -> set[FilePath]:
    """Return cytograde's output files, the data files of slides, and cyclic links."""
    if not isinstance(directory, Path):
        return set()
    excluded: set[FilePath] = {directory / n for n in read_run_record(directory).get("files", ())}
    for path in children:
        assert isinstance(path, Path)
        with suppress(OSError):
            if path.suffix.lower() == ".mrxs":
                excluded.add(path.with_suffix(""))
            elif path.suffix.lower() in (".vms", ".vmu"):
                excluded.update(slides.list_slide_files(path)[1:])
            elif path.is_symlink() and directory.resolve().is_relative_to(path.resolve()):
                excluded.add(path)
    return excluded


def _search_recursively(
    directory: FilePath, prefix: str, excluded: Set[FilePath], listing: DirectoryListing
) -> None:
    children: list[FilePath] = sorted(directory.iterdir(), key=lambda child: child.name)
    if newly_excluded := _list_excluded_paths(directory, children):
        excluded = excluded | newly_excluded
    image_files, subdirectories = [], []
    for child in children:
        is_hidden = child.name.startswith(".") or child.name.lower() in _IGNORED_NAMES
        if is_hidden or (excluded and child in excluded):
            continue
        if child.is_dir():
            subdirectories.append(child)
        elif is_image_file(child):
            image_files.append(child)
        else:
            listing.skipped_names.append(prefix + child.name)
    listing.entries += _attach_masks(image_files, prefix)
    for child in subdirectories:
        try:
            _search_recursively(child, f"{prefix}{child.name}/", excluded, listing)
        except OSError as error:
            listing.errors[prefix + child.name] = f"the directory cannot be read: {error.strerror}"


def search_directory(directory: FilePath, prefix: str = "") -> DirectoryListing:
    """List everything below `directory` in order of name, except hidden and output files."""
    listing = DirectoryListing()
    _search_recursively(directory, prefix, frozenset(), listing)
    return listing


def find_images(directory: FilePath, prefix: str = "") -> list[ImageEntry]:
    """Return the entries of `search_directory`, and log its errors."""
    listing = search_directory(directory, prefix)
    for name, message in listing.errors.items():
        _logger.warning("%s: %s", name, message)
    return listing.entries


def select_one_file_per_slide(files: Iterable[Path]) -> Iterator[Path]:
    """Yield `files`, but only the first file of each DICOM slide. Any of them opens the slide."""
    slide_keys = set()
    for file in files:
        series_id = dicom.read_series_id(file)
        if series_id is None or (file.parent, series_id) not in slide_keys:
            slide_keys.add((file.parent, series_id))
            yield file
