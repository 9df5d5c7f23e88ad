"""Komagata's floating search for one pair of classes: features, kernel and cost together."""

from dataclasses import dataclass

import numpy as np

from cytograde.core.types import Array
from cytograde.estimators.smo import EXACT_TOLERANCE, cross_validate_svm
from cytograde.runtime.jit import jit_kernel

_SCREENING_TOLERANCE = 0.1


@dataclass(frozen=True)
class PairConfiguration:
    features: tuple[int, ...]
    kernel: str
    cost: float
    errors: int  # in the cross-validation that selected it, so optimistic


@jit_kernel
def _add_column(sums: Array, column: Array, sign: float, is_rbf: bool) -> None:
    """Add `sign` × the column's squared distances, or its products for the linear kernel."""
    for i in range(len(column)):
        value, row = column[i], sums[i]
        for j in range(len(column)):
            row[j] += sign * ((value - column[j]) ** 2 if is_rbf else value * column[j])


@jit_kernel
def _compute_gram(sums: Array, column: Array, sign: float, gamma: float, gram: Array) -> None:
    """Compute the kernel matrix with `column` added (sign 1), removed (-1) or ignored (0).

    `sums` holds the selected columns' inner products, or squared distances if `gamma` is not 0.
    """
    for i in range(len(column)):
        value, row, out = column[i], sums[i], gram[i]
        if gamma == 0:
            for j in range(len(column)):
                out[j] = row[j] + sign * value * column[j]
            continue
        for j in range(len(column)):
            # exp(x) as exp(x / 256)^256, to 1e-9: unlike the library's exp, this vectorizes.
            x = (row[j] + sign * (value - column[j]) ** 2) * (-gamma / 256)
            x = x if x > -0.125 else -0.125
            y = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120)))))
            for _ in range(8):
                y *= y
            out[j] = y


def compute_rbf_gamma(values: Array) -> float:
    """Return scikit-learn's "scale" gamma, with each variance about the feature's own mean."""
    return 1 / max(float(values.var(axis=0).sum()), 1e-9)


class PairSearch:
    """The search for one pair. `values` are scaled features, and `signs` the labels as ±1."""

    def __init__(self, values: Array, signs: Array, folds: Array) -> None:
        self._columns = np.ascontiguousarray(values.T, float)
        self._variances = self._columns.var(axis=1)
        self._signs, self._folds = signs.astype(float), folds.astype(np.int64)
        self._gram_matrix = np.empty((len(signs), len(signs)), np.float32)
        self._solutions = np.zeros((folds.max() + 1, len(signs) + 1))
        self._best = PairConfiguration((), "", 0, len(signs) + 1)
        self._initial_weights = np.zeros(len(signs))
        # For each kernel, by is_rbf: the sums, and the features that they currently include.
        self._sums = np.zeros((2, len(signs), len(signs)))
        self._summed_features: list[set[int]] = [set(), set()]

    def _update_sums(self, is_rbf: bool) -> Array:
        """Bring one kernel's sums up to date with the best features, and return them."""
        sums, summed = self._sums[int(is_rbf)], self._summed_features[is_rbf]
        for feature in summed.symmetric_difference(self._best.features):
            _add_column(sums, self._columns[feature], -1.0 if feature in summed else 1.0, is_rbf)
        self._summed_features[is_rbf] = set(self._best.features)
        return sums

    def _accept_configuration(self, configuration: PairConfiguration) -> None:
        self._best, self._initial_weights = configuration, self._solutions[0, :-1].copy()

    def _try_configuration(self, setting: tuple[str, float], toggled: int | None = None) -> bool:
        """Accept a change that lowers the error count, or keeps it with one feature fewer."""
        name, cost = setting
        features = tuple(
            sorted({*self._best.features} ^ ({toggled} if toggled is not None else set()))
        )
        sign = len(features) - len(self._best.features)
        max_errors = self._best.errors - (sign >= 0)
        if not features or max_errors < 0:
            return False
        is_rbf = name == "rbf"
        gamma = is_rbf / max(self._variances[list(features)].sum(), 1e-9)
        _compute_gram(
            self._update_sums(is_rbf),
            self._columns[toggled or 0],
            float(sign),
            gamma,
            self._gram_matrix,
        )
        initial_weights = self._initial_weights * (cost / self._best.cost)
        # Most changes fail, so a cheap approximate solution screens each before the exact one.
        for tolerance in (_SCREENING_TOLERANCE, EXACT_TOLERANCE):
            errors = cross_validate_svm(
                self._gram_matrix,
                self._signs,
                self._folds,
                cost,
                initial_weights,
                max_errors,
                self._solutions,
                tolerance,
            )
            if errors > max_errors:
                return False
            initial_weights = self._solutions[0, :-1].copy()
        self._accept_configuration(PairConfiguration(features, name, cost, errors))
        return True

    def run_search(self, order: Array, settings: list[tuple[str, float]]) -> PairConfiguration:
        """Cycle through additions, removals and `settings` until none is accepted."""
        self._solutions[:] = 0
        self._accept_configuration(PairConfiguration((), *settings[0], len(self._signs) + 1))
        usable = [int(feature) for feature in order if self._variances[feature] > 0] or [0]
        # None is the move that varies the kernel and cost. A pass with no change ends the search.
        moves = [(f, True) for f in usable] + [(f, False) for f in usable] + [(None, False)]
        unchanged_count = 0
        while True:
            for feature, is_addition in moves:
                current = self._best.kernel, self._best.cost
                if feature is None:
                    changed = sum(self._try_configuration(s) for s in settings if s != current) > 0
                else:
                    is_applicable = (feature in self._best.features) != is_addition
                    changed = is_applicable and self._try_configuration(current, feature)
                unchanged_count = 0 if changed else unchanged_count + 1
                if unchanged_count == len(moves):
                    return self._best
