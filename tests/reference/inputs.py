"""Synthetic inputs of the reference cases."""

import numpy as np
import PIL.Image
import tifffile

from cytograde.synthetic import draw_field

MPP = 0.25
GRADES = ("NILM", "low-grade", "high-grade")


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    PIL.Image.fromarray(pixels).save(path, compress_level=1)
    return path


def draw_sparse_field(seed):
    """Return a field with two cells per grade, and its true cells.

    The cells barely overlap, which keeps detection scores away from their threshold.
    """
    return draw_field(seed, GRADES * 2, (768, 1024), neutrophils=2)


def write_tiled_slide(path):
    """Write a slide of 33 million pixels, with a field across the corner of four 4096 px tiles."""
    field, _ = draw_sparse_field(seed=3)
    pixels = np.tile(np.array([243, 243, 246], np.uint8), (5376, 6144, 1))
    pixels[3712:4480, 3584:4608] = field
    options = {
        "tile": (256, 256),
        "photometric": "rgb",
        "compression": "zlib",
        "compressionargs": {"level": 1},
        "description": f"Aperio Image Library\nsynthetic|MPP = {MPP}",
        "metadata": None,
    }
    with tifffile.TiffWriter(path) as writer:
        for downsample in (1, 16):
            writer.write(pixels[::downsample, ::downsample], **options)
    return path


def draw_elliptical_cell(rng, grade_index):
    """Return pixels, nucleus mask and cell mask.

    Integer arithmetic makes them identical on every processor, unlike those of `draw_field`.
    The size ranges of the grades overlap, so that classifiers make errors.
    """
    y, x = np.mgrid[-64:64, -64:64]

    def draw_ellipse(min_radius, max_radius):
        width, height = rng.integers(min_radius, max_radius, 2)
        sheared_x = x + y * rng.integers(-2, 3) // 8
        return (sheared_x * height) ** 2 + (y * width) ** 2 <= (width * height) ** 2

    nucleus = draw_ellipse(10 + 5 * grade_index, 22 + 5 * grade_index)
    cell = draw_ellipse(44 - 4 * grade_index, 58 - 4 * grade_index) | nucleus
    contrast = 10 + 4 * grade_index + rng.integers(10)
    chromatin = rng.integers(-contrast, contrast, (32, 32)).repeat(4, axis=0).repeat(4, axis=1)
    pixels = np.where(cell[..., None], (160, 195, 200), (243, 243, 246))
    pixels[nucleus] = np.add((75, 70, 115), chromatin[nucleus, None] + rng.integers(-20, 20))
    return (pixels + rng.integers(-3, 4, pixels.shape)).astype(np.uint8), nucleus, cell


def write_masked_dataset(directory, group_count, cells_per_class=2):
    """Write CLASS/GROUP/NAME.png with masks, and `cells_per_class` in each group."""
    rng = np.random.default_rng(0)
    for group in range(group_count):
        for index in range(cells_per_class * len(GRADES)):
            grade_index = index % len(GRADES)
            pixels, nucleus, cell = draw_elliptical_cell(rng, grade_index)
            parent = directory / GRADES[grade_index] / f"patient{group}"
            for suffix, array in (("", pixels), ("_nucleus", nucleus), ("_cell", cell)):
                write_image(parent / f"{index}{suffix}.png", array)
    return directory
