"""Herlev's conventions: class directories, color-coded masks, and groups in file names."""

from dataclasses import replace

from cytograde.datasets.sample import Sample

MPP = 0.201
CLASSES = frozenset(
    {
        "normal_superficiel",
        "normal_intermediate",
        "normal_columnar",
        "light_dysplastic",
        "moderate_dysplastic",
        "severe_dysplastic",
        "carcinoma_in_situ",
    }
)


def add_metadata(sample: Sample) -> Sample:
    """Add the group and the pixel size, if the sample is in one of Herlev's class directories."""
    if CLASSES.isdisjoint(sample.name.split("/")):
        return sample
    return replace(sample, group=sample.file.name.split("-")[0], mpp=MPP, level="cell")
