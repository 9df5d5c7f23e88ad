"""Selection of the reader for a data set's path."""

import zipfile
from dataclasses import replace
from functools import cache
from pathlib import Path

from cytograde.core.errors import InputError
from cytograde.core.image import validate_mpp
from cytograde.core.names import unify_spellings
from cytograde.datasets import class_directories, cric, mendeley, qupath, sipakmed
from cytograde.datasets.manifest import parse_manifest, read_manifest_table
from cytograde.datasets.sample import Sample
from cytograde.io.corrections import read_review_manifest
from cytograde.io.header import FilePath
from cytograde.io.images import infer_shared_full_scales
from cytograde.io.run_images import is_results_directory
from cytograde.io.scan import Scan, open_scan


def is_table(path: Path) -> bool:
    """Return whether `path` is a manifest or a feature table."""
    has_own_reader = (
        path.name == cric.TABLE_NAME
        or path.suffix.lower() == ".zip"
        or qupath.is_geojson(path)
        or sipakmed.find_indexed_root(path)
    )
    return path.is_file() and not has_own_reader


def _try_open_scan(file: FilePath, mpp: float | None, full_scale: int | None) -> Scan | None:
    try:
        return open_scan(file, mpp, full_scale)
    except InputError, OSError:  # The error is reported when the sample's image is read.
        return None


def complete_samples(samples: list[Sample], path: Path, mpp: float | None) -> list[Sample]:
    """Unify the spellings of labels, and fill missing pixel sizes from the image headers."""
    if not samples:
        raise InputError(f"{path} holds no images with labels")
    open_cached_scan = cache(_try_open_scan)  # A field or slide has many points.
    full_scales = infer_shared_full_scales(sample.file for sample in samples)

    def complete_sample(sample: Sample, label: str) -> Sample:
        full_scale = full_scales.get(sample.file)
        sample = replace(sample, label=label, mpp=mpp or sample.mpp, full_scale=full_scale)
        if sample.mpp and not sample.point:
            return sample
        try_open = open_cached_scan if sample.point else _try_open_scan
        scan = try_open(sample.file, sample.mpp, full_scale)
        return replace(sample, mpp=scan.mpp, scan=scan) if scan else sample

    labels = unify_spellings(sample.label for sample in samples)
    return list(map(complete_sample, samples, labels, strict=True))


def _read_results_directory(directory: Path) -> list[Sample]:
    """Return the reviewed cells and QuPath's exports, but not the predictions in `outlines`."""
    exports = sorted(filter(qupath.is_geojson, directory.iterdir()))
    samples = [sample for file in exports for sample in qupath.read_samples(file)]
    database_file = directory / "review.sqlite"
    if database_file.exists() or not samples:
        samples += parse_manifest(read_review_manifest(directory), database_file)
    return samples


def _read_samples(path: Path) -> list[Sample]:
    if is_results_directory(path):
        return _read_results_directory(path)
    if path.name == cric.TABLE_NAME:
        return cric.read_samples(path.parent)
    if (path / cric.TABLE_NAME).exists():
        return cric.read_samples(path)
    if root := sipakmed.find_indexed_root(path):
        return sipakmed.read_indexed_samples(path, root)
    if is_table(path):
        return parse_manifest(read_manifest_table(path), path)
    if geojson_files := qupath.find_geojson_files(path):
        return [sample for file in geojson_files for sample in qupath.read_samples(file)]
    if path.is_dir():
        return mendeley.read_samples(path) or class_directories.read_samples(path)
    if zipfile.is_zipfile(path):
        return class_directories.read_samples(zipfile.Path(path))
    raise InputError(f"{path} is damaged, or is not a zip file")


def read_dataset(path: Path, mpp: float | None = None) -> list[Sample]:
    """Return the samples of any kind of data set. `mpp` overrides its pixel sizes."""
    validate_mpp(mpp)
    if not path.exists():
        raise InputError(f"{path} does not exist")
    return complete_samples(_read_samples(path), path, mpp)
