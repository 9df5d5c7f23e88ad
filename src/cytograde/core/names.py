"""Name normalization, under which `HSIL`, `hsil ` and `ＨＳＩＬ` are equal."""

import unicodedata
from collections.abc import Iterable


def normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name).strip().casefold()


def index_by_normalized_name(names: Iterable[str]) -> dict[str, str]:
    return {normalize_name(name): name for name in names}


def unify_spellings(names: Iterable[str]) -> list[str]:
    """Replace each name with the first spelling that normalizes to the same."""
    first: dict[str, str] = {}
    return [first.setdefault(normalize_name(name), name.strip()) for name in names]
