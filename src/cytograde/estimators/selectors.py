"""Jeleń's feature selectors. Each keeps at least its best feature, so a pipeline always runs."""

import warnings
from itertools import combinations
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted

from cytograde.core.types import Array
from cytograde.estimators.validation import draw_seed, validate_training_data


class _Selector(SelectorMixin, BaseEstimator):  # type: ignore[misc]
    support_: Array

    def _get_support_mask(self) -> Array:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags


class _UnivariateSelector(_Selector):
    """Keeps the features whose `pvalues_` are below `alpha`."""

    def __init__(self, alpha: float = 0.05) -> None:
        self.alpha = alpha

    def _compute_pvalues(self, class_values: list[Array]) -> Array:
        raise NotImplementedError

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select features of `X`, of shape (n_samples, n_features), for the class labels `y`."""
        values, labels, _ = validate_training_data(self, X, y)
        is_variable = np.ptp(values, axis=0) > 0
        self.pvalues_ = np.ones(values.shape[1])
        if is_variable.any():
            class_values = [
                values[labels == label][:, is_variable] for label in range(labels.max() + 1)
            ]
            with warnings.catch_warnings():  # a single sample or equal samples give NaN
                warnings.simplefilter("ignore", RuntimeWarning)
                self.pvalues_[is_variable] = np.nan_to_num(
                    self._compute_pvalues(class_values), nan=1
                )
        self.support_ = self.pvalues_ < self.alpha
        self.support_[self.pvalues_.argmin()] = True
        return self


def _combine_pairwise_pvalues(pvalues: list[Array]) -> Array:
    """Return the Bonferroni-corrected p-value that any pair of classes differs."""
    return np.minimum(np.fmin.reduce(pvalues) * len(pvalues), 1)


class KruskalWallisSelector(_UnivariateSelector):
    """Select features by the Kruskal-Wallis test across all classes.

    Parameters
    ----------
    alpha : float, default 0.05
        A feature is kept if its p-value is below `alpha`. The best feature is always kept.

    Attributes
    ----------
    pvalues_ : ndarray of shape (n_features,)
        The p-value of each feature.
    """

    def _compute_pvalues(self, class_values: list[Array]) -> Array:
        return stats.kruskal(*class_values).pvalue


class KolmogorovSmirnovSelector(_UnivariateSelector):
    """Select features by Kolmogorov-Smirnov tests between all pairs of classes.

    Parameters
    ----------
    alpha : float, default 0.05
        A feature is kept if its p-value is below `alpha`. The best feature is always kept.

    Attributes
    ----------
    pvalues_ : ndarray of shape (n_features,)
        The p-value of each feature, with Bonferroni correction over the pairs.
    """

    def _compute_pvalues(self, class_values: list[Array]) -> Array:
        return _combine_pairwise_pvalues(
            [stats.ks_2samp(a, b).pvalue for a, b in combinations(class_values, 2)]
        )


class WelchSelector(_UnivariateSelector):
    """Select features by Welch's t-tests between all pairs of classes.

    Jeleń et al. (2025) call this "significant feature selection".

    Parameters
    ----------
    alpha : float, default 0.05
        A feature is kept if its p-value is below `alpha`. The best feature is always kept.

    Attributes
    ----------
    pvalues_ : ndarray of shape (n_features,)
        The p-value of each feature, with Bonferroni correction over the pairs.
    """

    def _compute_pvalues(self, class_values: list[Array]) -> Array:
        pairs = combinations(class_values, 2)
        return _combine_pairwise_pvalues(
            [stats.ttest_ind(a, b, equal_var=False).pvalue for a, b in pairs]
        )


class FriedmanSelector(_UnivariateSelector):
    """Select features by the Friedman test across all classes.

    Samples are unpaired, so each block has one random sample per class. Such blocks are
    exchangeable under the null hypothesis, which is the test's only assumption.

    Parameters
    ----------
    alpha : float, default 0.05
        A feature is kept if its p-value is below `alpha`. The best feature is always kept.
    random_state : int, RandomState or None, default 0
        The seed for forming the blocks.

    Attributes
    ----------
    pvalues_ : ndarray of shape (n_features,)
        The p-value of each feature.
    """

    def __init__(self, alpha: float = 0.05, random_state: Any = 0) -> None:
        self.alpha = alpha
        self.random_state = random_state

    def _compute_pvalues(self, class_values: list[Array]) -> Array:
        rng, count = (
            np.random.default_rng(draw_seed(self.random_state)),
            min(map(len, class_values)),
        )
        ranks = stats.rankdata(
            [rng.permutation(samples)[:count] for samples in class_values], axis=0
        )
        # The tie-corrected statistic. SciPy's function rejects two classes.
        ranks = ranks - (len(class_values) + 1) / 2
        statistic = (ranks.sum(axis=1) ** 2).sum(axis=0) / (ranks**2).sum(axis=(0, 1))
        return stats.chi2.sf((len(class_values) - 1) * statistic, len(class_values) - 1)


class StepwiseFSelector(_Selector):
    """Select features by stepwise discriminant analysis.

    Each step adds or removes one feature, by its partial F-test between classes given the
    selected features.

    Parameters
    ----------
    direction : {"forward", "backward"}, default "forward"
        Whether the search starts from no feature or from all features.
    enter : float, default 0.05
        A feature is added if its p-value is below `enter`.
    remove : float, default 0.1
        A feature is removed if its p-value is above `remove`, which must be at least `enter`.

    Attributes
    ----------
    pvalues_ : ndarray of shape (n_features,)
        The p-value of each feature, given the other selected features.
    """

    def __init__(
        self, direction: str = "forward", enter: float = 0.05, remove: float = 0.1
    ) -> None:
        self.direction = direction
        self.enter = enter
        self.remove = remove

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Select features of `X`, of shape (n_samples, n_features), for the class labels `y`."""
        values, labels, _ = validate_training_data(self, X, y)
        if self.direction not in ("forward", "backward") or self.enter > self.remove:
            raise ValueError("direction must be 'forward' or 'backward', and enter at most remove.")
        tests = PartialFTests(values, labels)
        if self.direction == "backward":
            for feature in range(values.shape[1]):
                if tests.get_eligible_mask()[feature]:
                    tests.toggle_feature(feature)
        for _ in range(4 * values.shape[1]):
            f_values, pvalues = tests.compute_statistics()
            weakest = int(np.where(tests.is_selected, f_values, np.inf).argmin())
            strongest = int(np.where(tests.get_eligible_mask(), f_values, -1).argmax())
            if tests.is_selected.sum() > 1 and pvalues[weakest] > self.remove:
                tests.toggle_feature(weakest)
            elif tests.get_eligible_mask()[strongest] and (
                pvalues[strongest] < self.enter or not tests.is_selected.any()
            ):
                tests.toggle_feature(strongest)
            else:
                break
        self.support_, self.pvalues_ = tests.is_selected, tests.compute_statistics()[1]
        self.support_[0] |= not self.support_.any()
        return self


class PartialFTests:
    """Within-class and total scatter matrices, swept on the selected features."""

    def __init__(self, values: Array, labels: Array) -> None:
        centered = (values - values.mean(axis=0)) * (np.ptp(values, axis=0) > 0)
        centered /= np.maximum(np.linalg.norm(centered, axis=0), 1e-300)
        means = np.array([centered[labels == c].mean(axis=0) for c in range(labels.max() + 1)])
        within = centered - means[labels]
        # The ridge prevents division by zero if a feature separates the classes perfectly.
        ridge = 1e-12 * np.eye(values.shape[1])
        self._scatters = np.array([within.T @ within + ridge, centered.T @ centered + ridge])
        self._between_dof, self._within_dof = len(means) - 1, len(labels) - len(means)
        self.is_selected = np.zeros(values.shape[1], bool)

    def get_eligible_mask(self) -> Array:
        """Mark features that are linearly independent of the selection, if samples suffice."""
        is_independent = self._scatters[1].diagonal() > 1e-6
        return is_independent & ~self.is_selected & (self.is_selected.sum() < self._within_dof)

    def toggle_feature(self, feature: int) -> None:
        """Add `feature` to the selection or remove it, by sweeping both matrices on it."""
        for scatter in self._scatters:
            pivot, column = scatter[feature, feature], scatter[feature].copy()
            scatter -= np.outer(column, column) / pivot
            scatter[feature] = scatter[:, feature] = column / abs(pivot)
            scatter[feature, feature] = -1 / pivot
        self.is_selected[feature] ^= True

    def compute_statistics(self) -> tuple[Array, Array]:
        """Return each feature's F and p-value: to remove if selected, and otherwise to enter."""
        within, total = np.maximum(np.abs(np.diagonal(self._scatters, axis1=1, axis2=2)), 1e-300)
        gain = np.where(self.is_selected, within / total, total / within) - 1
        residual_dof = np.maximum(self._within_dof - self.is_selected.sum() + self.is_selected, 1)
        f_values = np.maximum(gain, 0) * residual_dof / self._between_dof
        return f_values, stats.f.sf(f_values, self._between_dof, residual_dof)
