"""Reader of classified objects that QuPath exported as GeoJSON."""

import gzip
import hashlib
import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import orjson
import shapely

from cytograde.core.errors import InputError
from cytograde.core.names import normalize_name
from cytograde.core.types import Array
from cytograde.datasets.sample import QUPATH_IGNORED_CLASS, CellOutlines, Sample
from cytograde.io.discovery import is_image_file
from cytograde.io.run_directory import read_run_record
from cytograde.io.scan import open_scan
from cytograde.io.scenes import list_scene_paths

MAX_BYTES = 1 << 30
_SUFFIX = re.compile(r"\.geojson(\.gz)?$", re.IGNORECASE)
_MAX_PARENT_DEPTH = 8

# The class name with a nucleus and a cell, or with a marker of the cell and None.
_Annotation = tuple[str, shapely.Geometry, shapely.Geometry | None]


def is_geojson(file: Path) -> bool:
    return bool(_SUFFIX.search(file.name)) and not file.name.startswith(".")


def find_geojson_files(path: Path) -> list[Path]:
    """Return no files for a directory without GeoJSON at its top, such as a directory per class."""
    if path.is_file():
        return [path] if is_geojson(path) else []
    if path.name == "outlines" or any(map(is_geojson, path.iterdir())):
        return sorted(filter(is_geojson, path.rglob("*")))
    return []


def _get_class_name(properties: dict[str, Any]) -> str:
    """Return "" for an object without a class, or with one that QuPath excludes, as `Region*`."""
    value = properties.get("classification") or {}
    name = (
        value if isinstance(value, str) else value.get("name") or ": ".join(value.get("names", []))
    )
    return "" if name.endswith("*") and normalize_name(name) != QUPATH_IGNORED_CLASS else name


def _parse_feature(feature: dict[str, Any]) -> list[_Annotation]:
    """Return the feature's classified children or, if it has none, the feature itself."""
    properties = feature.get("properties") or {}
    children = [a for child in properties.get("childObjects", []) for a in _parse_feature(child)]
    label = _get_class_name(properties)
    if children or not label:
        return children
    geometry = shapely.geometry.shape(feature["geometry"])
    if nucleus := feature.get("nucleusGeometry"):
        return [(label, shapely.geometry.shape(nucleus), geometry)]
    # Points, or an approximate outline, mark cells that were not detected.
    is_points = geometry.geom_type.endswith("Point")
    return [(label, p, None) for p in (shapely.get_parts(geometry) if is_points else [geometry])]


def _read_annotations(file: Path) -> list[_Annotation]:
    is_compressed = file.suffix.lower() == ".gz"
    try:
        with gzip.open(file) if is_compressed else file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1) if file.stat().st_size <= MAX_BYTES else None
        if content is not None and len(content) <= MAX_BYTES:
            root = orjson.loads(content)
            features = root if isinstance(root, list) else root.get("features", [root])
            annotations = [a for feature in features for a in _parse_feature(feature)]
            if any(geometry.is_empty for _, geometry, _ in annotations):
                raise ValueError("an object has an empty geometry")
            return annotations
    except (
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        EOFError,
        gzip.BadGzipFile,
        zlib.error,
        shapely.errors.ShapelyError,
    ) as error:
        raise InputError(f"{file.name} is not GeoJSON as QuPath exports it: {error!r}") from None
    raise InputError(f"{file.name} has over {MAX_BYTES:,} bytes: export only the reviewed cells")


def _generate_export_stems(image_name: str) -> Iterator[str]:
    """Yield the stems that QuPath proposes for the GeoJSON of an image, most specific first."""
    yield image_name
    yield Path(image_name).stem
    yield Path(image_name).stem.removesuffix(".ome")


def _match_image_names(stem: str, names: list[str]) -> list[str]:
    """Return the image paths whose export has that stem."""
    # Bio-Formats appends " - " and the name of the series to the file's name.
    for prefix in [stem, *(stem[: match.start()] for match in re.finditer(" - ", stem))]:
        if matches := [name for name in names if prefix in _generate_export_stems(Path(name).name)]:
            return matches
    return []


def _find_annotated_image(file: Path) -> tuple[str, Path, float | None]:
    """Return the name, file and given pixel size of the image that `file` is named after.

    That is an input of the run whose output directory holds `file`, or else a sibling of `file`.
    """
    file = file.absolute()
    stem = _SUFFIX.sub("", file.name)
    for directory in file.parents[:_MAX_PARENT_DEPTH]:
        record = read_run_record(directory)
        inputs: dict[str, str] = record.get("inputs", {})
        exact = [name for name in inputs if directory / "outlines" / name == file.parent / stem]
        if len(names := exact or _match_image_names(stem, list(inputs))) == 1:
            return names[0], Path(inputs[names[0]]), record["settings"]["mpp"]
    candidates = (f for f in file.parent.iterdir() if f.name.startswith(stem.split(" - ")[0]))
    siblings = [
        path.name for f in filter(is_image_file, candidates) for path in list_scene_paths(f)
    ]
    if len(names := _match_image_names(stem, siblings)) != 1:
        raise InputError(
            f"{file.name} must be named after one image, and be in that image's directory or in "
            "the output directory of its screening run"
        )
    return names[0], file.parent / names[0], None


def _is_in_displayed_frame(file: Path) -> bool:
    """Return whether `file` is unmodified output of version 0.1, which applied EXIF rotation."""
    file = file.absolute()
    for directory in file.parents[:_MAX_PARENT_DEPTH]:
        record = read_run_record(directory)
        recorded_hash = record.get("files", {}).get(file.relative_to(directory).as_posix())
        if recorded_hash and "outline_frame" not in record:
            with file.open("rb") as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest() == recorded_hash
    return False


def read_samples(file: Path) -> list[Sample]:
    """Return a sample for each classified cell or point."""
    name, image_file, mpp = _find_annotated_image(file)
    header = open_scan(image_file).header
    template = Sample(name, image_file, "", name, mpp, level="cell", is_from_qupath=True)
    if _is_in_displayed_frame(file):
        header = replace(header, orientation=1)

    def convert_to_file_coordinates(points: Array) -> Array:
        return header.from_qupath_coordinates(points) + header.origin

    samples = []
    for label, *geometries in _read_annotations(file):
        nucleus, cell = shapely.transform(geometries, convert_to_file_coordinates)
        x, y = nucleus.centroid.coords[0]
        outlines = None if cell is None else CellOutlines(nucleus, cell)
        samples.append(replace(template, label=label, point=(x, y), outlines=outlines))
    return samples
