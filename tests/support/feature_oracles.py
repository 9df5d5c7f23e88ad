"""Slow reference implementations of every feature. They share no code with the package."""

import warnings

import cv2
import mahotas.features.texture
import numpy as np
import shapely
from scipy import ndimage, spatial, stats
from skimage.feature import local_binary_pattern
from skimage.filters import threshold_otsu
from skimage.measure import regionprops

OFFSETS = [(dy * r, dx * r) for r in (1, 2, 4, 8) for dy, dx in ((0, 1), (1, 1), (1, 0), (1, -1))]
HARALICK_ORDER = [
    "energy", "contrast", "correlation", "variance", "homogeneity", "sum_average", "sum_variance",
    "sum_entropy", "entropy", "difference_variance", "difference_entropy", "imc1", "imc2",
]  # fmt: skip


def divide_or_nan(numerator, denominator):
    return numerator / denominator if abs(denominator) > 1e-9 else np.nan


def clean_mask(mask):
    labels, _ = ndimage.label(mask, np.ones((3, 3)))
    return ndimage.binary_fill_holes(labels == 1 + np.bincount(labels.ravel())[1:].argmax())


def find_contours(mask):
    return cv2.findContours(mask.astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)[0]


def compute_closed_length(points):
    points = points.reshape(-1, 2).astype(float)
    return np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1).sum()


def compute_region_properties(mask):
    points = find_contours(mask)[0][:, 0].astype(float)
    hull = shapely.MultiPoint(points).convex_hull
    corners = shapely.get_coordinates(hull)
    edges = np.diff(corners, axis=0)
    widths = [np.ptp(corners @ [-dy, dx]) / np.hypot(dx, dy) for dx, dy in edges]
    properties = regionprops(mask.astype(int))[0]
    top, left, bottom, right = properties.bbox
    mu = properties.moments_central
    enclosed = shapely.Polygon(points).area
    values = {
        "area": properties.area,
        "perimeter": compute_closed_length(points),
        "max_diameter": spatial.distance.pdist(corners).max(),
        "min_diameter": min(widths),
        "solidity": enclosed / hull.area,
        "aspect": (right - left) / (bottom - top),
        "extent": properties.extent,
        "equivalent_diameter": properties.equivalent_diameter_area,
        "orientation": divide_or_nan(-2 * mu[1, 1], mu[0, 2] - mu[2, 0]),
    }
    return values, hull, enclosed


def compute_shape_features(nucleus, cell):
    inner, hull, enclosed = compute_region_properties(nucleus)
    outer, _, _ = compute_region_properties(cell)
    return {
        **{f"nucleus_{name}": value for name, value in inner.items()},
        **{f"cell_{name}": value for name, value in outer.items()},
        **{f"nc_{name}": divide_or_nan(inner[name], outer[name]) for name in inner},
        "nucleus_hull_area": hull.area,
        "nucleus_hull_perimeter": hull.length,
        "nucleus_circularity": 4 * np.pi * enclosed / inner["perimeter"] ** 2,
        "nucleus_elongation": inner["max_diameter"] / inner["min_diameter"],
        "nucleus_hull_ratio": inner["perimeter"] / hull.length,
    }


def compute_intensity_features(gray, mask):
    values = gray[mask].astype(float)
    ring = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], bool)

    def count_maxima(image):
        image = np.where(mask, image, -np.inf)
        neighbor_maxima = ndimage.maximum_filter(
            image, footprint=ring, mode="constant", cval=-np.inf
        )
        return (image > neighbor_maxima).sum()

    depth = ndimage.distance_transform_edt(np.pad(mask, 1))[1:-1, 1:-1][mask]
    middle = np.sort(depth)[(len(depth) - 1) // 2]
    outer = (depth < middle) * 1.0
    outer[depth == middle] = (len(depth) / 2 - outer.sum()) / (depth == middle).sum()
    return {
        "intensity_mean": values.mean(),
        "intensity_maxima": count_maxima(gray * 1.0),
        "intensity_minima": count_maxima(gray * -1.0),
        "intensity_radial_difference": np.average(values, weights=outer)
        - np.average(values, weights=1 - outer),
        "intensity_skewness": stats.skew(values),
        "intensity_kurtosis": stats.kurtosis(values),
        "intensity_variation": stats.variation(values),
        "intensity_upper_fifth": np.sort(values)[-int(np.ceil(len(values) / 5)) :].mean() / 255,
    }


def iterate_cooccurrence_matrices(gray, mask):
    padded = np.pad(np.where(mask, gray.astype(int), -1), 8, constant_values=-1)
    for dy, dx in OFFSETS:
        shifted = np.roll(padded, (-dy, -dx), (0, 1))
        both = (padded >= 0) & (shifted >= 0)
        if both.any():
            counts = np.bincount(padded[both] * 256 + shifted[both], minlength=256**2)
            yield counts.reshape(256, 256) + counts.reshape(256, 256).T


def compute_max_correlation(matrix):
    used = matrix.any(axis=0)
    counts = matrix[used][:, used]
    scaled = counts / np.sqrt(np.outer(counts.sum(0), counts.sum(0)))
    return np.sort(np.abs(np.linalg.eigvalsh(scaled)))[-2] if used.sum() > 1 else 1.0


def compute_glcm_features(gray, mask):
    matrices = list(iterate_cooccurrence_matrices(gray, mask))
    first = mahotas.features.texture.haralick_features(
        matrices, return_mean=True, use_x_minus_y_variance=True
    )
    return {
        **{f"glcm_{name}": value for name, value in zip(HARALICK_ORDER, first, strict=True)},
        "glcm_max_correlation": np.mean([compute_max_correlation(matrix) for matrix in matrices]),
    }


def compute_run_length_features(gray, mask):
    rows = []
    for width in (1, 16, 64, 128):
        levels = np.where(mask, gray // width, np.int64(-1))
        diagonals = range(-len(levels), levels.shape[1])
        for lines in (
            levels,
            levels.T,
            [levels.diagonal(k) for k in diagonals],
            [levels[::-1].diagonal(k) for k in diagonals],
        ):
            joined = np.concatenate([np.append(line, -1) for line in lines])
            starts = np.flatnonzero(np.diff(joined, prepend=-2))
            level, length = joined[starts], np.diff(starts, append=len(joined))
            level, length = level[level >= 0], length[level >= 0]
            rows.append(
                {
                    "run_level_nonuniformity": (np.bincount(level) ** 2).sum() / len(level),
                    "run_percentage": len(level) / mask.sum(),
                    "run_short_emphasis": (1 / length**2).mean(),
                    "run_long_emphasis": (length**2).mean(),
                    "run_length_nonuniformity": (np.bincount(length) ** 2).sum() / len(level),
                }
            )
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]}


def _compute_quadrant_length(foreground, quadrant):
    """Sum the contour steps whose 2 × 2 block on the background side is in `quadrant`."""
    total = 0.0
    quadrant = np.pad(quadrant, 1)
    for contour in find_contours(foreground):
        start = contour[:, 0] + 1
        end = np.roll(start, -1, axis=0)
        dx, dy = (end - start).T
        side = np.column_stack([-dy, dx]) * (dx * dy == 0)[:, None]
        corners = [start + side, end + side, start, end]
        corners += [np.column_stack([a[:, 0], b[:, 1]]) for a, b in ((start, end), (end, start))]
        inside = np.all([quadrant[corner[:, 1], corner[:, 0]] for corner in corners], axis=0)
        total += np.hypot(dx, dy)[inside].sum()
    return total


def _compute_box_counting_slope(foreground, mask):
    counts = []
    for size in (2, 4, 8, 16):
        pad = [(0, -side % size) for side in mask.shape]
        occupied = [
            np.pad(part, pad)
            .reshape(-1, size, (mask.shape[1] + pad[1][1]) // size, size)
            .any((1, 3))
            for part in (foreground, mask & ~foreground)
        ]
        counts.append((occupied[0] & occupied[1]).sum())
    return np.polyfit(-np.log([2, 4, 8, 16]), np.log(counts), 1)[0] if all(counts) else -np.inf


def compute_chromatin_features(gray, mask):
    box = ndimage.find_objects(mask.astype(int))[0]
    gray, mask = gray[box], mask[box]
    geometry, hull, _ = compute_region_properties(mask)
    perimeter = geometry["perimeter"]
    ys, xs = np.nonzero(mask)
    points = np.column_stack([xs, ys]) - [xs.mean(), ys.mean()]
    major_offsets, minor_offsets = (points @ np.linalg.eigh(np.cov(points.T).round(9))[1]).T
    quadrants = np.zeros((4, *mask.shape), bool)
    for quadrant, (a, b) in zip(quadrants, ((1, 1), (1, -1), (-1, 1), (-1, -1)), strict=True):
        quadrant[mask] = (a * major_offsets > 1e-9) & (b * minor_offsets > 1e-9)

    lengths, ratios, slopes, inner = [], [], [], np.zeros(4)
    present = np.unique(gray[mask]).astype(int)
    for level, repeats in zip(present, np.diff(present, append=256), strict=True):
        foreground = mask & (gray <= level)
        hull_length = compute_closed_length(
            cv2.convexHull(cv2.findNonZero(foreground.astype(np.uint8)))
        )
        slopes.append(_compute_box_counting_slope(foreground, mask))
        if hull_length:
            length = sum(compute_closed_length(contour) for contour in find_contours(foreground))
            lengths += [length] * repeats
            ratios += [length / hull_length / (perimeter / hull.length)] * repeats
            inner += [
                repeats * _compute_quadrant_length(foreground, quadrant) for quadrant in quadrants
            ]
    ratios = np.round(ratios, 10)

    inverted = 255 - gray[mask].astype(int)
    weight = np.maximum(inverted - threshold_otsu(inverted), 0)
    distance = np.linalg.norm(points - np.average(points, axis=0, weights=weight), axis=1)
    return {
        "chromatin_contour_complexity": np.maximum(np.array(lengths) / perimeter - 1, 0).sum(),
        "chromatin_fractal_dimension": max(slopes),
        "chromatin_hull_complexity": np.maximum(ratios - 1, 0).sum(),
        "chromatin_hull_width_11": (ratios >= 1.1).sum(),
        "chromatin_hull_width_12": (ratios >= 1.2).sum(),
        "chromatin_hull_width_13": (ratios >= 1.3).sum(),
        "chromatin_spread": np.sqrt(((distance / geometry["max_diameter"]) ** 2 * weight).mean()),
        "chromatin_intensity_bias": np.std(
            [(255 - gray[quadrant]).mean() for quadrant in quadrants]
        ),
        "chromatin_texture_bias": np.std(inner / (perimeter / 4)),
    }


def compute_stain_features(gray, nucleus, cell):
    def compute_mean(mask):
        return gray[mask].mean() if mask.any() else np.nan

    cytoplasm = cell & ~nucleus
    near = ndimage.distance_transform_edt(~nucleus) <= np.sqrt(nucleus.sum() / np.pi)
    ring, outer = cytoplasm & near, compute_mean(cytoplasm & ~near)
    density = np.log10(compute_mean(cytoplasm) / compute_mean(nucleus))
    return {
        "stain_density": density,
        "stain_integrated": density * nucleus.sum(),
        "halo_contrast": np.log10(compute_mean(ring) / outer),
        "halo_fraction": (gray[ring] > 1.1 * outer).mean() if outer > 0 else np.nan,
    }


def compute_lbp_features(gray, mask):
    # scikit-image's interpolation breaks ties by rounding error. Lowering each center pixel by far
    # less than any true difference prevents that. Centers 3 px apart do not sample each other.
    patterns = np.empty(gray.shape, int)
    for top, left in np.ndindex(3, 3):
        lowered = gray.astype(float)
        lowered[top::3, left::3] -= 1e-11
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Applying `local_binary_pattern` to floating-point")
            codes = local_binary_pattern(lowered, 8, 2, "uniform")
        patterns[top::3, left::3] = codes[top::3, left::3]
    counts = np.bincount(patterns[ndimage.binary_erosion(mask, np.ones((5, 5)))], minlength=10)
    names = [*(f"lbp_{count}" for count in range(9)), "lbp_nonuniform"]
    return {name: divide_or_nan(n, counts.sum()) for name, n in zip(names, counts, strict=True)}


def measure(image, nucleus, cell):
    gray = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) if image.ndim == 3 else image
    nucleus = clean_mask(nucleus)
    cell = clean_mask(cell | nucleus)
    return {
        **compute_shape_features(nucleus, cell),
        **compute_intensity_features(gray, nucleus),
        **compute_glcm_features(gray, nucleus),
        **compute_run_length_features(gray, nucleus),
        **compute_chromatin_features(gray, nucleus),
        **compute_stain_features(gray, nucleus, cell),
        **compute_lbp_features(gray, nucleus),
    }
