"""Reader of the Mendeley liquid-based set: DIAGNOSIS/DIAGNOSIS-SLIDE/FIELD.jpg."""

import re
from pathlib import Path

from cytograde.datasets.sample import Sample
from cytograde.io.discovery import find_images

MPP = 0.44  # estimated from the size of normal cells
_SLIDE_DIRECTORY = re.compile(r"(NILM|LSIL|HSIL|SCC)-\d+")


def read_samples(directory: Path) -> list[Sample]:
    """Return a sample per field, or an empty list if `directory` is not part of this data set.

    The path must name the set, because a lab's own images can have the same layout at another
    pixel size.
    """
    directory = directory.absolute()
    if not any("mendeley" in part.casefold() for part in directory.parts[-3:]):
        return []
    samples = []
    for entry in find_images(directory):
        slide = _SLIDE_DIRECTORY.fullmatch((directory / entry.name).parent.name)
        if slide is None:
            return []
        samples.append(Sample(entry.name, entry.file, slide[1], slide[0], MPP, level="image"))
    return samples
