"""The catalog as the text of `cytograde features` and as the manual's Markdown tables."""

from cytograde.features.catalog import FAMILIES, FEATURE_SETS, Feature


def _format_symbol(feature: Feature) -> str:
    return f"{feature.symbol} {'R' * feature.is_reconstructed}".strip()


def format_catalog_text() -> str:
    lines = []
    for family, features in FAMILIES.items():
        lines += [f"{family.upper():30}{'SYMBOL':16}{'UNIT':7}MEANING"]
        for feature in features:
            nan_note = feature.nan_condition and f" (NaN if {feature.nan_condition})"
            lines += [
                f"{feature.name:30}{_format_symbol(feature):16}{feature.get_unit():7}{feature.description}{nan_note}"
            ]
        lines += [""]
    sets = ", ".join(f"{name} ({len(columns)})" for name, columns in FEATURE_SETS.items())
    lines += [
        f"Sets: {sets}",
        "R: cytograde's reconstruction, correction or addition, not the paper's own definition.",
        "Lengths are in pixels when the pixel size is unknown. An empty mask gives NaN.",
    ]
    return "\n".join(lines)


def format_family_markdown(family: str) -> str:
    rows = [
        ["Column", "Symbol", "Unit", "Meaning", "NaN if"],
        ["---"] * 5,
        *(
            [
                f"`{feature.name}`",
                _format_symbol(feature),
                feature.get_unit(),
                feature.description,
                feature.nan_condition,
            ]
            for feature in FAMILIES[family]
        ),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
