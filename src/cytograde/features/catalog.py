"""The feature catalog. Each family's function returns its values in the order declared here."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from cytograde.core.errors import InputError


@dataclass(frozen=True)
class Feature:
    name: str
    description: str
    komagata: int | None = None  # the paper's f-number
    jelen: str | None = None  # the paper's symbol
    length_power: int = 0  # 1 for a length, 2 for an area
    scale: str = ""  # the unit, if length_power is 0
    nan_condition: str = ""  # in addition to an empty mask
    is_reconstructed: bool = False  # the definition is cytograde's, not the paper's
    is_rotation_dependent: bool = False  # such a feature is excluded from models
    review_template: str = ""  # review page text; {} is the ratio to a normal cell's value

    @property
    def symbol(self) -> str:
        return " = ".join(
            filter(None, [f"f{self.komagata}" if self.komagata else None, self.jelen])
        )

    def get_unit(self, length_unit: str = "µm") -> str:
        return (self.scale, length_unit, f"{length_unit}²")[self.length_power]


_NAN_IF_LINE = "the mask is one pixel or a straight line"
_NAN_IF_ONE_PIXEL = "the nucleus is one pixel"
_NAN_IF_UNIFORM = "the nucleus has a single grey level"
_NAN_IF_NO_PAIR = "the nucleus has no pair of pixels"
_NAN_IF_NO_CELL = "there is no cell mask"

# fmt: off
# `jelen` holds the stem of the symbol, and `komagata` the nucleus's number.
_REGION = (
    Feature("area", "pixel count", 1, "", 2),
    Feature("perimeter", "length of the outline", 2, "p", 1),
    Feature("max_diameter", "largest Feret diameter", 3, "MaxA", 1),
    Feature("min_diameter", "smallest Feret diameter", 4, "MinA", 1),
    Feature("solidity", "outline area / hull area", 9, "Sol",
            nan_condition=_NAN_IF_LINE, is_reconstructed=True),
    Feature("aspect", "bounding box width / height", None, "Ar", is_rotation_dependent=True),
    Feature("extent", "area / bounding box area", None, "Ext", is_rotation_dependent=True),
    Feature("equivalent_diameter", "diameter of the disc of equal area", None, "eq", 1),
    Feature("orientation", "tan 2θ of the long axis, θ anticlockwise from x as displayed",
            None, "Or", nan_condition="the second moments in x and y are equal",
            is_rotation_dependent=True),
)
_RATIO_SYMBOLS = ("NCr", "NCp", "MaxAr", "MinAr", "NCs", "NCar", "NCExt", "NCEq", "NCOr")

_SHAPE = (
    *(replace(f, name=f"nucleus_{f.name}", description=f"nucleus: {f.description}",
              jelen=f"N{f.jelen}")
      for f in _REGION),
    *(replace(f, name=f"cell_{f.name}", description=f"whole cell: {f.description}",
              jelen=f"C{f.jelen}", komagata=None,
              nan_condition=", or ".join(filter(None, [_NAN_IF_NO_CELL, f.nan_condition])))
      for f in _REGION),
    *(Feature(f"nc_{f.name}", f"nucleus_{f.name} / cell_{f.name}", None, symbol,
              is_rotation_dependent=f.is_rotation_dependent,
              nan_condition="either is NaN, or the cell's is 0",
              is_reconstructed=f.is_reconstructed)
      for f, symbol in zip(_REGION, _RATIO_SYMBOLS, strict=True)),
    Feature("nucleus_hull_area", "area of the convex hull", 5, length_power=2),
    Feature("nucleus_hull_perimeter", "perimeter of the convex hull", 6, length_power=1),
    Feature("nucleus_circularity", "4π · outline area / perimeter²", 7,
            nan_condition=_NAN_IF_ONE_PIXEL, is_reconstructed=True),
    Feature("nucleus_elongation", "largest / smallest diameter", 8,
            nan_condition=_NAN_IF_LINE, is_reconstructed=True),
    Feature("nucleus_hull_ratio", "perimeter / hull perimeter", 10,
            nan_condition=_NAN_IF_ONE_PIXEL, is_reconstructed=True),
)

_INTENSITY = (
    Feature("intensity_mean", "mean grey of the nucleus", 11, scale="grey"),
    Feature("intensity_maxima", "pixels brighter than all their neighbours in the nucleus", 12,
            scale="count", is_reconstructed=True),
    Feature("intensity_minima", "pixels darker than all their neighbours in the nucleus", 13,
            scale="count", is_reconstructed=True),
    Feature("intensity_radial_difference", "mean of the outer half minus that of the inner half",
            14, scale="grey", nan_condition="every pixel is on the edge", is_reconstructed=True),
    Feature("intensity_skewness", "population skewness", 15, nan_condition=_NAN_IF_UNIFORM),
    Feature("intensity_kurtosis", "population excess kurtosis", 16, nan_condition=_NAN_IF_UNIFORM),
    Feature("intensity_variation", "standard deviation / mean", 17, nan_condition="the mean is 0"),
    Feature("intensity_upper_fifth", "mean of the brightest fifth (rounded up) / 255", 18,
            is_reconstructed=True),
)

_COOCCURRENCE = tuple(
    Feature(f"glcm_{name}", description, number, scale=scale, nan_condition=nan_condition)
    for name, description, number, scale, nan_condition in (
        ("contrast", "mean of (i - j)²", 19, "grey²", _NAN_IF_NO_PAIR),
        ("energy", "Σp²", 20, "", _NAN_IF_NO_PAIR),
        ("correlation", "correlation of i and j", 21, "", _NAN_IF_UNIFORM),
        ("variance", "variance of i", 22, "grey²", _NAN_IF_NO_PAIR),
        ("entropy", "entropy of (i, j)", 23, "bit", _NAN_IF_NO_PAIR),
        ("sum_variance", "variance of i + j", 24, "grey²", _NAN_IF_NO_PAIR),
        ("sum_entropy", "entropy of i + j", 25, "bit", _NAN_IF_NO_PAIR),
        ("difference_variance", "variance of abs(i - j)", 26, "grey²", _NAN_IF_NO_PAIR),
        ("difference_entropy", "entropy of abs(i - j)", 27, "bit", _NAN_IF_NO_PAIR),
        ("homogeneity", "mean of 1 / (1 + (i - j)²)", 28, "", _NAN_IF_NO_PAIR),
        ("sum_average", "mean of i + j", 36, "grey", _NAN_IF_NO_PAIR),
        ("imc1", "minus the mutual information of i and j, over the entropy of i", 37, "",
         _NAN_IF_UNIFORM),
        ("imc2", "√(1 - exp(-2 · mutual information))", 38, "", _NAN_IF_NO_PAIR),
        ("max_correlation", "root of the second eigenvalue of Haralick's Q", 39, "",
         _NAN_IF_UNIFORM),
    )
)

_RUN_LENGTH = (
    Feature("run_level_nonuniformity", "Σ (runs of each level)² / runs", 29),
    Feature("run_percentage", "runs / pixels", 30),
    Feature("run_short_emphasis", "mean of 1 / length²", 31),
    Feature("run_long_emphasis", "mean of length²", 32),
    Feature("run_length_nonuniformity", "Σ (runs of each length)² / runs", 33),
)

_NAN_IF_EMPTY_QUADRANT = "a quarter is empty"
_CHROMATIN = (
    Feature("chromatin_contour_complexity", "Σ max(L(i) / perimeter - 1, 0)", 34,
            nan_condition=_NAN_IF_ONE_PIXEL, is_reconstructed=True),
    Feature("chromatin_fractal_dimension", "largest box-counting slope over the thresholds", 35,
            nan_condition="no threshold splits a box of every size", is_reconstructed=True),
    Feature("chromatin_hull_complexity", "Σ max(Lr(i) - 1, 0)", 40,
            nan_condition=_NAN_IF_ONE_PIXEL, is_reconstructed=True),
    *(Feature(f"chromatin_hull_width_1{n}", f"thresholds with Lr(i) ≥ 1.{n}", 40 + n,
              scale="count", nan_condition=_NAN_IF_ONE_PIXEL) for n in (1, 2, 3)),
    Feature("chromatin_spread", "spread of the chromatin darker than Otsu's threshold", 44,
            nan_condition=_NAN_IF_UNIFORM, is_reconstructed=True),
    Feature("chromatin_intensity_bias", "SD of the four quarters' mean darkness", 45,
            scale="grey", nan_condition=_NAN_IF_EMPTY_QUADRANT, is_reconstructed=True),
    Feature("chromatin_texture_bias", "SD of the four quarters' Σ Lq(i) / (perimeter / 4)", 46,
            nan_condition=_NAN_IF_EMPTY_QUADRANT, is_reconstructed=True),
)

_NAN_IF_NO_CYTOPLASM = "there is no cytoplasm"
_NAN_IF_NO_RING = "there is no cytoplasm in the ring, or none beyond it"
_STAIN = (
    Feature("stain_density", "optical density of the nucleus over that of its cytoplasm",
            scale="OD", nan_condition=_NAN_IF_NO_CYTOPLASM, is_reconstructed=True),
    Feature("stain_integrated", "stain_density × nucleus area: the nucleus's total stain",
            length_power=2, nan_condition=_NAN_IF_NO_CYTOPLASM, is_reconstructed=True),
    Feature("halo_contrast", "optical density of the outer cytoplasm minus that of the ring",
            scale="OD", nan_condition=_NAN_IF_NO_RING, is_reconstructed=True),
    Feature("halo_fraction", "share of the ring that is 10% brighter than the outer cytoplasm",
            nan_condition=_NAN_IF_NO_RING, is_reconstructed=True),
)

_NAN_IF_NO_SQUARE = "the nucleus contains no 5 × 5 square"
_LOCAL_BINARY_PATTERNS = (
    *(Feature(f"lbp_{count}", f"fraction of pixels with a uniform pattern of {count} set bits",
              nan_condition=_NAN_IF_NO_SQUARE, is_reconstructed=True) for count in range(9)),
    Feature("lbp_nonuniform", "fraction of pixels with a non-uniform pattern",
            nan_condition=_NAN_IF_NO_SQUARE, is_reconstructed=True),
)
# fmt: on

FAMILIES = {
    "shape": _SHAPE,
    "intensity": _INTENSITY,
    "glcm": _COOCCURRENCE,
    "run": _RUN_LENGTH,
    "chromatin": _CHROMATIN,
    "stain": _STAIN,
    "lbp": _LOCAL_BINARY_PATTERNS,
}
_REVIEW_TEMPLATES = {
    "nucleus_area": "nucleus {}× a normal one's area",
    "cell_area": "cell {}× a normal one's area",
    "nc_area": "nucleus fills {}× the usual share of its cell",
    "nucleus_elongation": "nucleus {}× as elongated as a normal one",
    "intensity_mean": "nucleus {}× as bright as a normal one",
    "intensity_variation": "chromatin {}× as uneven in darkness",
    "chromatin_hull_complexity": "chromatin pattern {}× as intricate",
    "chromatin_spread": "dark chromatin {}× as widely spread",
    "stain_density": "nucleus stands out from its cytoplasm {}× as much",
}
FEATURES = {
    feature.name: replace(feature, review_template=_REVIEW_TEMPLATES.get(feature.name, ""))
    for family in FAMILIES.values()
    for feature in family
}


def _get_komagata_range(first: int, last: int) -> tuple[str, ...]:
    names = {feature.komagata: name for name, feature in FEATURES.items()}
    return tuple(names[number] for number in range(first, last + 1))


FEATURE_SETS = {
    "all": tuple(FEATURES),
    "papers": tuple(name for name, feature in FEATURES.items() if feature.symbol),
    "jelen": tuple(name for name, feature in FEATURES.items() if feature.jelen),
    "komagata": _get_komagata_range(1, 46),
    "conventional": _get_komagata_range(1, 39),
    "pf1": _get_komagata_range(40, 43),
    "pf2": _get_komagata_range(44, 44),
    "pf3": _get_komagata_range(45, 46),
    **{name: tuple(feature.name for feature in family) for name, family in FAMILIES.items()},
}


# Models use only these, so that a prediction is independent of the slide's orientation.
ROTATION_INVARIANT_FEATURES = [
    name for name, feature in FEATURES.items() if not feature.is_rotation_dependent
]
# Contour lengths and all texture features depend on the pixel size, so they are excluded.
RESOLUTION_INVARIANT_FEATURES = frozenset(
    {"nucleus_area", "cell_area", "nc_area", "nucleus_elongation", *FEATURE_SETS["stain"]}
)


def resolve_columns(selection: str | Iterable[str]) -> tuple[str, ...]:
    """Expand names of feature sets, families and columns into distinct column names."""
    columns: list[str] = []
    for name in [selection] if isinstance(selection, str) else selection:
        if name not in FEATURE_SETS and name not in FEATURES:
            raise InputError(
                f"{name!r} is neither a feature nor a feature set ({', '.join(FEATURE_SETS)})"
            )
        columns += FEATURE_SETS.get(name, [name])
    return tuple(dict.fromkeys(columns))


def get_log_transform_mask(columns: Iterable[str]) -> list[bool]:
    """Return True for each size feature, which is log-transformed before classification."""
    sizes = {name for name in FEATURE_SETS["shape"] if FEATURES[name].length_power} | {"nc_area"}
    return [name in sizes for name in columns]
