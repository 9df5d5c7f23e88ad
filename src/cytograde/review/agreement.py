"""Agreement between each pair of reviewers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import combinations
from typing import Any

from cytograde.io.review_database import Decision


def compute_kappa(pairs: Sequence[tuple[str, str]]) -> float | None:
    """Return Cohen's unweighted kappa, or None if chance alone predicts complete agreement."""
    count = len(pairs)
    first, second = Counter(a for a, _ in pairs), Counter(b for _, b in pairs)
    expected = sum(first[label] * second[label] for label in first)
    observed = count * sum(a == b for a, b in pairs)
    return (observed - expected) / (count**2 - expected) if expected < count**2 else None


def _summarize_pairs(pairs: Sequence[tuple[str, str]]) -> dict[str, Any]:
    return {
        "cell_count": len(pairs),
        "agreement_count": sum(a == b for a, b in pairs),
        "kappa": compute_kappa(pairs),
    }


def compute_agreement(cells: Iterable[Sequence[Decision]]) -> list[dict[str, Any]]:
    """Compare each pair of reviewers on the cells that both decided. Settlements are ignored."""
    shared = defaultdict(list)
    for decisions in cells:
        own = sorted((d for d in decisions if not d.is_final), key=lambda d: d.reviewer)
        for first, second in combinations(own, 2):
            shared[first.reviewer, second.reviewer].append((first, second))
    return [
        {
            "reviewers": reviewers,
            "blind_count": sum(a.is_blind or b.is_blind for a, b in pairs),
            "grades": _summarize_pairs([(a.label, b.label) for a, b in pairs]),
            "categories": _summarize_pairs(
                [(a.category, b.category) for a, b in pairs if a.category and b.category]
            ),
        }
        for reviewers, pairs in sorted(shared.items())
    ]
