"""The input images of a results directory: their identity, geometry and current location."""

import contextlib
import hashlib
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any

from cytograde.core.errors import InputError
from cytograde.core.types import XYPair
from cytograde.io.discovery import find_images
from cytograde.io.review_database import ReviewDatabase
from cytograde.io.run_directory import read_run_record
from cytograde.io.scan import Scan, open_scan
from cytograde.io.scenes import get_container_file, list_scene_paths

_MAX_RECENT_RUNS = 200


@dataclass(frozen=True)
class RunImage:
    """An input of `screen`. Only `name` and `path` are set if its header was unreadable."""

    name: str
    path: str = ""  # absolute, at the time of the run
    relative_path: str = ""  # from the results directory, for when both are moved together
    fingerprint: str = ""
    size: Sequence[int] = (0, 0)
    origin: Sequence[int] = (0, 0)
    pixel_size: XYPair | None = None
    full_scale: int | None = None  # the value of white, if it was inferred from several files
    case: str = ""
    needs_review: bool = False  # so much is unreadable that the score cannot be relied on
    # `png` is in base64, with one pixel per block, and covers `size` full-resolution pixels.
    unreadable_mask: Mapping[str, Any] | None = None

    @classmethod
    def from_scan(cls, name: str, scan: Scan, fingerprint: str) -> RunImage:
        header = scan.header
        return cls(
            name,
            str(scan.file or ""),
            "",
            fingerprint,
            header.size,
            header.origin,
            header.pixel_size,
            header.full_scale,
        )

    @property
    def mpp(self) -> float | None:
        x, y = self.pixel_size or (None, None)
        return x and y and (x if x == y else math.sqrt(x * y))

    def contains_point(self, x: float, y: float) -> bool:
        return 0 <= x - self.origin[0] <= self.size[0] and 0 <= y - self.origin[1] <= self.size[1]


def is_results_directory(path: Path) -> bool:
    """Return whether `path` is an output directory of `screen`."""
    return read_run_record(path).get("program") == "cytograde screen"


def read_screen_record(results_directory: Path) -> dict[str, Any]:
    """Return the content of run.json. Raise `InputError` unless `screen` completed it."""
    record = read_run_record(results_directory)
    if record.get("program") != "cytograde screen":
        raise InputError(f"{results_directory} is not an output directory of `cytograde screen`")
    if not record.get("complete"):
        raise InputError(f"the run in {results_directory} is incomplete: run `screen` again")
    return record


def inspect_image(name: str, path: str, mpp: float | None = None) -> RunImage:
    try:
        scan = open_scan(Path(path), mpp)
        return RunImage.from_scan(name, scan, scan.compute_fingerprint())
    except InputError, OSError:
        return RunImage(name, path)


def parse_run_images(record: Mapping[str, Any]) -> list[RunImage]:
    """Return the images that a run.json describes, in the order of images.csv."""
    paths = record["inputs"]
    if "review" not in record:  # cytograde 0.1 recorded only the paths
        return [
            inspect_image(name, path, record["settings"]["mpp"]) for name, path in paths.items()
        ]
    return [
        RunImage(**entry, path=paths.get(entry["name"], "")) for entry in record["review"]["images"]
    ]


def _has_content(path: Path, image: RunImage) -> bool:
    # A fingerprint ends with the file size, which rules out most files without reading them.
    file = get_container_file(path)
    if not file.is_file() or not image.fingerprint.endswith(f"-{file.stat().st_size}"):
        return False
    return inspect_image(image.name, str(path)).fingerprint == image.fingerprint


def _iterate_candidate_paths(results_directory: Path, image: RunImage) -> Iterator[Path]:
    """Yield the paths that `image` may have now, without reading any of them."""
    yield Path(image.path)
    yield Path(os.path.normpath(results_directory.resolve() / image.relative_path))
    if link := ReviewDatabase(results_directory).read_links().get(image.fingerprint):
        yield link


def locate_image(results_directory: Path, image: RunImage) -> Path | None:
    """Return the current path of `image`, or None if no known path has its content."""
    paths = _iterate_candidate_paths(results_directory, image)
    return next((path for path in paths if _has_content(path, image)), None)


def relink_images(results_directory: Path, images: Sequence[RunImage], location: Path) -> int:
    """Search the file or directory `location` for `images` by content, and store their paths.

    Return the number of images found.
    """
    location = location.expanduser().absolute()
    if not location.exists():
        raise InputError(f"{location} does not exist")
    paths = [location / e.name for e in find_images(location)] if location.is_dir() else [location]
    files_by_size: dict[str, list[Path]] = {}
    for file in filter(Path.is_file, dict.fromkeys(map(get_container_file, paths))):
        files_by_size.setdefault(str(file.stat().st_size), []).append(file)
    links = {}
    for image in images:
        files = files_by_size.get(image.fingerprint.rpartition("-")[2], [])
        file_name = PureWindowsPath(image.path).name  # accepts both kinds of separator
        files = sorted(files, key=lambda file: file.name != file_name)
        candidates = (path for file in files for path in list_scene_paths(file))
        if found := next((path for path in candidates if _has_content(path, image)), None):
            links[image.fingerprint] = found
    ReviewDatabase(results_directory).write_links(links)
    return sum(image.fingerprint in links for image in images)


def add_relative_path(image: RunImage, results_directory: Path) -> RunImage:
    try:
        relative_path = os.path.relpath(Path(image.path).resolve(), results_directory.resolve())
    except ValueError:  # another drive on Windows
        return image
    return replace(image, relative_path=Path(relative_path).as_posix() if image.path else "")


def _get_recent_runs_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cytograde", "runs")


def _list_recent_run_entries() -> list[Path]:
    entries = _get_recent_runs_directory().glob("*")
    return sorted(entries, key=lambda entry: entry.stat().st_mtime_ns, reverse=True)


def register_recent_run(results_directory: Path) -> None:
    """Record the directory in the user's cache, so that an export without paths can find it."""
    encoded_path = os.fsencode(results_directory.resolve())
    with contextlib.suppress(OSError):  # a read-only home directory must not fail the run
        directory = _get_recent_runs_directory()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        (directory / hashlib.sha256(encoded_path).hexdigest()[:16]).write_bytes(encoded_path)
        for entry in _list_recent_run_entries()[_MAX_RECENT_RUNS:]:
            entry.unlink()


def iterate_known_runs(start_directory: Path) -> Iterator[Path]:
    """Yield results directories: those near `start_directory`, then the most recently used."""
    nearby = [start_directory, start_directory.resolve().parent, Path.cwd()]
    candidates = [
        path
        for parent in nearby
        for path in (parent, *(p.parent for p in parent.glob("*/run.json")))
    ]
    with contextlib.suppress(OSError):
        candidates += [Path(os.fsdecode(e.read_bytes())) for e in _list_recent_run_entries()]
    yield from filter(is_results_directory, dict.fromkeys(path.resolve() for path in candidates))
