"""Reader of a directory, or a zip file, that has a subdirectory per class."""

import zipfile
from dataclasses import replace
from pathlib import Path

from cytograde.core.errors import InputError
from cytograde.datasets import herlev, sipakmed
from cytograde.datasets.sample import Sample
from cytograde.io.discovery import (
    HERLEV_MASK_SUFFIX,
    ImageEntry,
    find_images,
    select_one_file_per_slide,
)
from cytograde.io.header import FilePath
from cytograde.io.scenes import list_scene_paths

_SPLIT_NAMES = {"train", "training", "test", "testing", "val", "valid", "validation", "dev"}
# The crops of Liang et al., Neurocomputing 437, 2021. No other data set has exactly these classes.
_LBC_CLASSES = {"ASC-US", "LSIL", "ASC-H", "HSIL", "SCC", "AGC"}
_LBC_CLASSES |= {"actinomyces", "candida", "clue-cells", "herpes", "trichomonas"}
_LBC_MPP = 0.5  # estimated from the size of normal cells


def _is_wrapper(root: FilePath, directories: list[list[str]]) -> bool:
    """Return whether the only subdirectory of `root` wraps the data set, instead of being a class.

    Archives and unpacked public sets have wrappers. Otherwise a single subdirectory is one class,
    and its own subdirectories are patients.
    """
    if len({parts[0] for parts in directories}) != 1 or min(map(len, directories)) < 2:
        return False
    inner_names = {name for parts in directories for name in parts[1:]}
    is_public = sipakmed.CROP_DIRECTORY in inner_names or bool(herlev.CLASSES & inner_names)
    return is_public or isinstance(root, zipfile.Path)


def _get_label(directory_names: list[str]) -> str:
    """Return the first directory name that is not the name of a split, such as `train`."""
    is_split = len(directory_names) > 1 and directory_names[0].casefold() in _SPLIT_NAMES
    return directory_names[is_split]


def _list_slides_and_scenes(entries: list[ImageEntry]) -> list[ImageEntry]:
    """Return one entry per DICOM slide, and one per scene of an OME-TIFF without masks."""
    files = [entry.file for entry in entries if isinstance(entry.file, Path)]
    selected_files, result = set(select_one_file_per_slide(files)), []
    for entry in entries:
        if not isinstance(entry.file, Path) or entry.masks:
            result.append(entry)
        elif entry.file in selected_files:
            prefix = entry.name.removesuffix(entry.file.name)
            result += [
                ImageEntry(path, prefix + path.name) for path in list_scene_paths(entry.file)
            ]
    return result


def read_samples(root: FilePath) -> list[Sample]:
    entries = _list_slides_and_scenes(find_images(root))
    if unlabelled := [entry.name for entry in entries if "/" not in entry.name]:
        raise InputError(
            f"{unlabelled[0]} is not in a class directory: a data set has a directory per class"
        )
    directories = [entry.name.split("/")[:-1] for entry in entries]
    while _is_wrapper(root, directories):
        root, directories = root / directories[0][0], [names[1:] for names in directories]
        entries = [replace(entry, name=entry.name.partition("/")[2]) for entry in entries]
    samples = [
        Sample(
            entry.name,
            entry.file,
            _get_label(directory_names),
            nucleus_mask=entry.masks.get("_nucleus"),
            cell_mask=entry.masks.get("_cell"),
            herlev_mask=entry.masks.get(HERLEV_MASK_SUFFIX),
        )
        for entry, directory_names in zip(entries, directories, strict=True)
    ]
    if {sample.label for sample in samples} == _LBC_CLASSES:
        return [replace(sample, mpp=_LBC_MPP, level="clump") for sample in samples]
    return sipakmed.select_contoured_crops(root, samples) or list(map(herlev.add_metadata, samples))
