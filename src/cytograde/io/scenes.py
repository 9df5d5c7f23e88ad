"""Scene paths. `FILE - SCENE`, as QuPath names it, stands for one scene of a multi-scene file."""

import re
from pathlib import Path

from cytograde.core.errors import InputError
from cytograde.io import tiff
from cytograde.io.images import open_image_file

_SEPARATOR = " - "
_MAX_NAME_LENGTH = 60


def _read_scene_names(file: Path) -> list[str]:
    """Return distinct names that are valid in file names, or [] if `file` is not OME-TIFF."""
    with open_image_file(file) as stream:
        if not tiff.has_magic_number(stream) or not (opened := tiff.open_tiff(stream, file)).is_ome:
            return []
        names = [
            re.sub(r'[\x00-\x1f<>:"/\\|?*]', "_", scene.series.name)[:_MAX_NAME_LENGTH].strip(" .")
            for scene in tiff.list_scenes(opened)
        ]
    is_unique = all(names) and len(set(map(str.casefold, names))) == len(names)
    return names if is_unique else [f"Series {index + 1}" for index in range(len(names))]


def list_scene_paths(file: Path) -> list[Path]:
    """Return a path per scene if `file` has several, and otherwise `[file]`."""
    try:
        names = _read_scene_names(file)
    except InputError:  # reported when the file is opened
        return [file]
    return (
        [file.with_name(file.name + _SEPARATOR + name) for name in names] if names[1:] else [file]
    )


def get_container_file(path: Path) -> Path:
    """Return the file that holds a scene. For any other path, return `path`."""
    if _SEPARATOR not in path.name or path.exists():
        return path
    prefixes = (path.name[: match.start()] for match in re.finditer(_SEPARATOR, path.name))
    files = (path.parent / prefix for prefix in prefixes if prefix)
    return next((file for file in files if file.is_file() and list_scene_paths(file)[1:]), path)


def resolve_scene_path(path: Path) -> tuple[Path, int]:
    """Return the file and the scene index. A file's own path stands for its first scene."""
    if (file := get_container_file(path)) == path:
        return path, 0
    if path not in (paths := list_scene_paths(file)):
        raise InputError(f"{path.name} is not a scene: use one of {[p.name for p in paths]}")
    return file, paths.index(path)
