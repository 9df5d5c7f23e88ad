"""The public data sets as annotated images."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from scipy.io import loadmat

from cytograde import synthetic
from cytograde.core.cell import Cell
from cytograde.core.classes import GRADES
from cytograde.core.image import Image
from cytograde.core.types import Array
from cytograde.datasets.labels import ABNORMAL, parse_label
from cytograde.datasets.readers import read_dataset
from cytograde.datasets.sample import Sample
from cytograde.imaging.dtypes import convert_to_rgb
from cytograde.io.images import read_image
from cytograde.io.scan import open_scan
from network_training import labels
from network_training.labels import Annotation

MPP = {
    "lbc": 0.5,
    "lbc-field": 0.2,
    "bttfa": 0.62,
    # At the quoted 0.185, ISBI's squamous cells would be less than half their usual width.
    "isbi": 0.42,
}
_GRADE_LABELS = dict(
    zip(GRADES, (labels.NILM, labels.LOW_GRADE, labels.SQUAMOUS_HIGH_GRADE), strict=True)
)
_GRADE_LABELS[ABNORMAL] = labels.LOW_GRADE | labels.SQUAMOUS_HIGH_GRADE
# Bundled with scikit-image. The tests of quality control use others.
_PHOTOGRAPHS = (
    "astronaut", "brick", "camera", "checkerboard", "coffee", "colorwheel", "grass", "gravel",
    "hubble_deep_field", "immunohistochemistry", "logo", "moon", "page", "retina", "rocket",
)  # fmt: skip


@dataclass(frozen=True)
class Mark:
    """A labelled object, in image pixels."""

    x: float
    y: float
    label: int
    cell: Cell | None = None
    # Set if (x, y) is the center of the cell's box, in which the detector must locate the nucleus.
    box_size: tuple[float, float] = (0, 0)


@dataclass
class AnnotatedImage:
    name: str  # relative to the data directory
    source: str
    group: str
    stratum: str  # balanced across the folds
    image: Image
    annotation: Annotation
    label: int = 0  # of a bag, or of everything unmarked if that is known
    is_crop: bool = False
    marks: list[Mark] = field(default_factory=list)


def _mark_cell(cell: Cell, label: int) -> Mark:
    return Mark(*cell.centre, label, cell)


def _mark_box(left: float, top: float, right: float, bottom: float, label: int) -> Mark:
    return Mark(
        (left + right) / 2, (top + bottom) / 2, label, box_size=(right - left, bottom - top)
    )


def _mark_nuclei(mask: Array, label: int) -> list[Mark]:
    _, _, stats, centers = cv2.connectedComponentsWithStats((mask > 0).view(np.uint8))
    is_nucleus = stats[1:, cv2.CC_STAT_AREA] > 8
    return [Mark(x, y, label) for x, y in centers[1:][is_nucleus] + 0.5]


def _get_grade_label(sample: Sample) -> int:
    """Only CRIC and `lbc/` label by Bethesda category. Other sets' classes state just a grade."""
    return _GRADE_LABELS[parse_label(sample.label).grade]


def _read_images(path: Path) -> Iterator[tuple[list[Sample], Image]]:
    for _, run in groupby(sorted(read_dataset(path), key=lambda s: s.name), lambda s: s.name):
        samples = list(run)
        yield samples, samples[0].read_image()


def read_cric(root: Path) -> Iterator[AnnotatedImage]:
    for samples, image in _read_images(root / "cric"):
        marks = [Mark(*s.point, labels.CLASS_BITS[parse_label(s.label).category]) for s in samples]
        high_grade_count = sum(mark.label & labels.HIGH_GRADE > 0 for mark in marks)
        identity = f"cric/{samples[0].name}", "cric", samples[0].group
        stratum = str(np.digitize(high_grade_count, [1, 15]))
        yield AnnotatedImage(*identity, stratum, image, Annotation.COMPLETE, marks=marks)


def read_herlev(root: Path) -> Iterator[AnnotatedImage]:
    for (sample,), image in _read_images(root / "herlev.zip"):
        marks = [_mark_cell(*sample.read_annotated_cells(image), _get_grade_label(sample))]
        identity = f"herlev/{sample.name}", "herlev", sample.group, sample.label
        yield AnnotatedImage(*identity, image, Annotation.PARTIAL, is_crop=True, marks=marks)


def read_sipakmed(root: Path) -> Iterator[AnnotatedImage]:
    for part in ("crops", "fields"):
        for samples, image in _read_images(root / "sipakmed" / part):
            first, is_crop = samples[0], part == "crops"
            label, whole_image = _get_grade_label(first), (0, 0, *image.pixels.shape[1::-1])
            marks = [
                _mark_cell(*sample.read_annotated_cells(image), label)
                if sample.outlines
                else _mark_box(*sample.box or whole_image, label)
                for sample in samples
            ]
            identity = f"sipakmed/{part}/{first.name}", "sipakmed", first.group, first.label
            is_benign = label == labels.NILM and not is_crop
            annotation = Annotation.BENIGN if is_benign else Annotation.PARTIAL
            yield AnnotatedImage(*identity, image, annotation, is_crop=is_crop, marks=marks)


def read_mendeley(root: Path) -> Iterator[AnnotatedImage]:
    for (sample,), image in _read_images(root / "mendeley"):
        identity = f"mendeley/{sample.name}", "mendeley", sample.group, sample.label
        if (label := _get_grade_label(sample)) == labels.NILM:
            yield AnnotatedImage(*identity, image, Annotation.BENIGN)
        else:
            yield AnnotatedImage(*identity, image, Annotation.BAG, label)


def read_lbc(root: Path) -> Iterator[AnnotatedImage]:
    for file in sorted(root.glob("lbc/*/*.jpg")):
        name, class_name = file.relative_to(root).as_posix(), file.parent.name
        image = read_image(file, MPP["lbc"])
        item = AnnotatedImage(name, "lbc", name, class_name, image, Annotation.BENIGN, is_crop=True)
        if class_name in labels.CLASS_BITS:
            item.annotation, item.label = Annotation.BAG, labels.CLASS_BITS[class_name]
        elif class_name == "herpes":  # not neoplastic, but it must not be taught as normal
            item.annotation = Annotation.PARTIAL
        elif class_name == "clue-cells":
            item.marks = [_mark_box(0, 0, *image.pixels.shape[1::-1], labels.NILM)]
        elif class_name == "trichomonas":
            item.annotation, item.label = Annotation.COMPLETE, labels.DEBRIS
        yield item
    image = read_image(root / "lbc-field.jpg", MPP["lbc-field"])
    yield AnnotatedImage("lbc-field.jpg", "lbc-field", "0", "", image, Annotation.BENIGN)


def read_bttfa(root: Path) -> Iterator[AnnotatedImage]:
    for file in sorted(root.glob("bttfa/*.jpg")):
        mask = read_image(file.with_name(f"{file.stem}_nucleus.png")).pixels.max(axis=2)
        yield AnnotatedImage(
            f"bttfa/{file.name}",
            "bttfa",
            file.stem,
            "",
            read_image(file, MPP["bttfa"]),
            Annotation.COMPLETE,
            marks=_mark_nuclei(mask, labels.BENIGN),
        )


def read_isbi(root: Path) -> Iterator[AnnotatedImage]:
    for file in sorted(root.glob("isbi2014/fields/EDF???.png")):
        mask = read_image(file.with_stem(f"{file.stem}_GT")).pixels[..., 0]
        yield AnnotatedImage(
            file.relative_to(root).as_posix(),
            "isbi",
            file.stem,
            "",
            read_image(file, MPP["isbi"]),
            Annotation.COMPLETE,
            marks=_mark_nuclei(mask, labels.EPITHELIAL),
        )
    ground_truth = loadmat(root / "isbi2014/overlaps/isbi_train_GT.mat")
    for index, bodies in enumerate(ground_truth["train_Cytoplasm"][:, 0]):
        nuclei = (ground_truth["train_Nuclei"][index, 0] > 0).view(np.uint8)
        _, components, _, centers = cv2.connectedComponentsWithStats(nuclei)
        marks = []
        for body in (mask > 0 for mask in bodies[:, 0]):
            # The file does not pair nuclei with cells, so each cell takes the most central one.
            distances = np.linalg.norm(centers[1:] - Cell(body, None).centre, axis=1)
            nucleus = components == 1 + distances.argmin()
            marks.append(_mark_cell(Cell(nucleus, body | nucleus), labels.EPITHELIAL))
        name = f"isbi2014/overlaps/{index + 1}.png"
        image = read_image(root / name, MPP["isbi"])
        # Cells recur across the composites, so an empty group keeps them out of every test fold.
        yield AnnotatedImage(name, "isbi", "", "", image, Annotation.COMPLETE, marks=marks)


def generate_synthetic_fields(count: int) -> Iterator[AnnotatedImage]:
    """Draw fields like the demo's, so that the demo is graded as it is drawn."""
    for seed in range(1000, 1000 + count):
        grades = np.random.default_rng(seed).choice(GRADES, 7, p=[0.5, 0.25, 0.25]).tolist()
        pixels, cells = synthetic.draw_field(seed, grades, (640, 640), 4)
        marks = [
            _mark_cell(cell, _GRADE_LABELS[grade])
            for cell, grade in zip(cells, grades, strict=True)
        ]
        image = Image(pixels, synthetic.MPP)
        name = f"synthetic/{seed}"
        yield AnnotatedImage(name, "synthetic", "", "", image, Annotation.COMPLETE, marks=marks)


def read_foreign_images(root: Path) -> Iterator[AnnotatedImage]:
    """Yield H&E tissue, photographs and noise. The slide's lower third is left for testing."""
    tissue = open_scan(root / "slides/cmu-1-small-region.svs", None).read_image()[0].pixels
    images = {"tissue": tissue[: 2 * len(tissue) // 3, 600:1700]}
    images |= {
        name: convert_to_rgb(getattr(skimage.data, name)())[:640, :640] for name in _PHOTOGRAPHS
    }
    rng = np.random.default_rng(0)
    for size in (1, 2, 4, 8, 16, 32):
        values = rng.normal(128, 60, (256 // size, 256 // size, 3)).clip(0, 255).astype(np.uint8)
        images[f"noise-{size}"] = cv2.resize(values, (256, 256), interpolation=cv2.INTER_CUBIC)
    for name, pixels in images.items():
        source = "tissue" if name == "tissue" else "photograph"
        image = Image(np.ascontiguousarray(pixels), 0.5)
        yield AnnotatedImage(f"foreign/{name}", source, "", "", image, Annotation.FOREIGN)


def read_all_sources(root: Path) -> Iterator[AnnotatedImage]:
    readers = (
        read_cric, read_herlev, read_sipakmed, read_mendeley, read_lbc, read_bttfa, read_isbi,
        read_foreign_images,
    )  # fmt: skip
    for reader in readers:
        yield from reader(root)
    yield from generate_synthetic_fields(40)
