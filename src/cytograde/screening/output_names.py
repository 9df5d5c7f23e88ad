"""The names of a run's output files, which must be valid and distinct on every file system."""

import hashlib
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from cytograde.imaging.rasterization import LABEL_PARTS
from cytograde.io.run_directory import MAX_NAME_BYTES, append_to_name

CELLS_NAME, IMAGES_NAME, CASES_NAME = "cells.csv", "images.csv", "cases.csv"
REPORT_NAME = "report.html"


def _fold_name(name: str) -> str:
    """Windows and macOS ignore case in file names, and macOS also ignores normalization."""
    return unicodedata.normalize("NFD", name).casefold()


def format_default_outline_name(image_name: str) -> str:
    return f"outlines/{image_name}.geojson"


@dataclass(frozen=True)
class OutputNames:
    image_names: Sequence[str]
    ambiguous_names: frozenset[str]

    @classmethod
    def from_image_names(cls, names: Sequence[str]) -> OutputNames:
        counts = Counter(map(_fold_name, names))
        return cls(names, frozenset(name for name in names if counts[_fold_name(name)] > 1))

    def _format_name(self, image_name: str, ending: str) -> str:
        directory, separator, stem = image_name.rpartition("/")
        if image_name in self.ambiguous_names or len((stem + ending).encode()) > MAX_NAME_BYTES:
            ending = f"~{hashlib.sha256(image_name.encode()).hexdigest()[:8]}{ending}"
        return directory + separator + append_to_name(stem, ending)

    def get_outline_name(self, image_name: str) -> str:
        return f"outlines/{self._format_name(image_name, '.geojson')}"

    def get_label_names(self, image_name: str) -> dict[str, str]:
        return {p: f"labels/{self._format_name(image_name, f'_{p}.tif')}" for p in LABEL_PARTS}

    def list_renamed_outlines(self) -> dict[str, str]:
        names = {image: self.get_outline_name(image) for image in self.image_names}
        return {i: name for i, name in names.items() if name != format_default_outline_name(i)}

    def list_files(self, has_labels: bool, has_cases: bool) -> list[str]:
        names = [CELLS_NAME, IMAGES_NAME, REPORT_NAME, *[CASES_NAME] * has_cases]
        for image_name in self.image_names:
            names.append(self.get_outline_name(image_name))
            names += self.get_label_names(image_name).values() if has_labels else ()
        return names
