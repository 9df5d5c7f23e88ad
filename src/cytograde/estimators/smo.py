"""Cross-validation of a binary SVM by sequential minimal optimization (SMO) with warm starts.

A dual weight is label × alpha. A held-out sample's weight is bounded to 0, so its decision value
is always available, and each fold starts from the previous fold's solution.
"""

import numpy as np

from cytograde.core.types import Array
from cytograde.runtime.jit import jit_kernel

MAX_CELLS = 2048
EXACT_TOLERANCE = 1e-3  # LIBSVM's default
_MAX_STEPS_PER_SAMPLE = 500
_RESIDUAL_OFFSET = 2.0**24  # exceeds any residual, so the sum is positive
_AT_BOUND = -1e30


@jit_kernel
def _pack_score(score: float, index: int) -> int:
    """Pack `index` into the low bits of a positive `score`, so that argmax vectorizes."""
    return (np.float64(score).view(np.int64) & -MAX_CELLS) | index  # type: ignore[return-value]


@jit_kernel
def _update_bound_penalties(i: int, weights: Array, bounds: Array, penalties: Array) -> None:
    """Set `penalties` to 0 if weight i may decrease (row 0) or increase (row 1), else _AT_BOUND."""
    penalties[0, i] = 0.0 if weights[i] > bounds[0, i] else _AT_BOUND
    penalties[1, i] = 0.0 if weights[i] < bounds[1, i] else _AT_BOUND


@jit_kernel
def _add_weight(gram: Array, i: int, amount: float, weights: Array, residuals: Array) -> None:
    weights[i] += amount
    row = gram[i]
    for t in range(len(row)):
        residuals[t] -= amount * row[t]


@jit_kernel
def _find_max_violator(residuals: Array, penalties: Array, sign: float) -> int:
    best = -1
    for t in range(len(residuals)):
        best = max(best, _pack_score(sign * residuals[t] + _RESIDUAL_OFFSET + penalties[t], t))
    return best & (MAX_CELLS - 1) if best >= 0 else -1


@jit_kernel
def _restore_feasibility(
    gram: Array, weights: Array, residuals: Array, bounds: Array, penalties: Array
) -> None:
    """Clip the weights to `bounds`, and restore their sum to 0."""
    for i in range(len(weights)):
        clipped = min(max(weights[i], bounds[0, i]), bounds[1, i])
        if clipped != weights[i]:
            _add_weight(gram, i, clipped - weights[i], weights, residuals)
            weights[i] = clipped
        _update_bound_penalties(i, weights, bounds, penalties)
    imbalance = -weights.sum()
    side, sign = (1, 1.0) if imbalance > 0 else (0, -1.0)
    while sign * imbalance > 1e-10:
        i = _find_max_violator(residuals, penalties[side], sign)
        if i < 0:
            break
        slack = bounds[side, i] - weights[i]
        amount = slack if abs(slack) <= abs(imbalance) else imbalance
        _add_weight(gram, i, amount, weights, residuals)
        weights[i] = bounds[side, i] if amount == slack else weights[i]
        imbalance -= amount
        _update_bound_penalties(i, weights, bounds, penalties)


@jit_kernel
def _optimize_weights(
    gram: Array,
    diagonal: Array,
    weights: Array,
    residuals: Array,
    bounds: Array,
    penalties: Array,
    tolerance: float,
) -> None:
    decrease_penalties = penalties[0]
    for _ in range(_MAX_STEPS_PER_SAMPLE * len(weights)):
        i = _find_max_violator(residuals, penalties[1], 1.0)
        if i < 0:
            return
        max_residual, diagonal_i, row_i = residuals[i], diagonal[i], gram[i]
        best, violation_count = np.int32(0), 0
        for t in range(len(weights)):
            gap = max_residual - residuals[t] + decrease_penalties[t]
            # The gain only ranks candidates, so float32 suffices, and its division is faster.
            curvature = abs(diagonal_i + diagonal[t] - row_i[t] - row_i[t]) + np.float32(1e-12)
            short_gap = np.float32(max(gap, 0.0))
            gain_bits = np.float32(short_gap * short_gap / curvature).view(np.int32)
            best = max(best, np.int32((gain_bits & -MAX_CELLS) | t))
            violation_count += gap > tolerance
        if not violation_count:
            return
        j = int(best) & (MAX_CELLS - 1)
        row_j = gram[j]
        max_increase, max_decrease = bounds[1, i] - weights[i], weights[j] - bounds[0, j]
        step = (max_residual - residuals[j]) / max(
            np.float64(diagonal_i) + diagonal[j] - 2.0 * row_i[j], 1e-12
        )
        step = min(step, max_increase, max_decrease)
        weights[i] = bounds[1, i] if step == max_increase else weights[i] + step
        weights[j] = bounds[0, j] if step == max_decrease else weights[j] - step
        for t in range(len(weights)):
            residuals[t] -= step * (np.float64(row_i[t]) - row_j[t])
        _update_bound_penalties(i, weights, bounds, penalties)
        _update_bound_penalties(j, weights, bounds, penalties)


@jit_kernel
def _compute_bias(residuals: Array, penalties: Array) -> float:
    total, count, low, high = 0.0, 0, -np.inf, np.inf
    for t in range(len(residuals)):
        if penalties[0, t] == 0 and penalties[1, t] == 0:
            total += residuals[t]
            count += 1
        elif penalties[1, t] == 0:
            low = max(low, residuals[t])
        elif penalties[0, t] == 0:
            high = min(high, residuals[t])
    # If a fold trains on one class, one limit is infinite, so that class is always predicted.
    return total / count if count else (low + high) / 2 if low > -np.inf else -np.inf


@jit_kernel
def cross_validate_svm(
    gram: Array,
    signs: Array,
    folds: Array,
    cost: float,
    initial_weights: Array,
    max_errors: int,
    solutions: Array,
    tolerance: float,
) -> int:
    """Return the held-out error count, stopping once it exceeds `max_errors`.

    Row f of `solutions` receives fold f's dual weights, followed by its bias.
    """
    n = len(signs)
    weights, residuals = np.zeros(n), signs.copy()
    diagonal, bounds, penalties = np.empty(n, np.float32), np.empty((2, n)), np.empty((2, n))
    for i in range(n):
        diagonal[i] = gram[i, i]
        if initial_weights[i]:
            _add_weight(gram, i, initial_weights[i], weights, residuals)
    errors = 0
    for fold in range(len(solutions)):
        for i in range(n):
            bound = 0.0 if folds[i] == fold else cost * signs[i]
            bounds[0, i], bounds[1, i] = min(bound, 0.0), max(bound, 0.0)
        _restore_feasibility(gram, weights, residuals, bounds, penalties)
        _optimize_weights(gram, diagonal, weights, residuals, bounds, penalties, tolerance)
        solutions[fold, n] = bias = _compute_bias(residuals, penalties)
        for i in range(n):
            solutions[fold, i] = weights[i]
            if folds[i] == fold:
                errors += (signs[i] - residuals[i] + bias > 0) != (signs[i] > 0)
        if errors > max_errors:
            break
    return errors
