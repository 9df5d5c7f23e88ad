"""Haralick's maximal correlation by Lanczos iteration, which needs no full decomposition.

With marginals D, Q is similar to the square of S = D^-½ P D^-½. S's first eigenvalue is 1, with the
eigenvector √D, so the root of Q's second is S's largest magnitude orthogonal to √D.
"""

import math

import numpy as np

from cytograde.core.types import Array
from cytograde.runtime.jit import jit_kernel

_RESIDUAL_TOLERANCE = 1e-5  # the eigenvalue's error is about its square
_FIRST_CHECK_STEP = 12
_CHECK_INTERVAL = 4
_MAX_STEPS = 400
# The start vector must not be orthogonal to any eigenvector.
_START_VECTOR = np.random.default_rng(0).normal(size=256)


@jit_kernel
def _multiply_matrix_vector(matrix: Array, vector: Array, product: Array) -> None:
    """Multiply four rows at a time, so that `vector` is loaded once for all four."""
    for i in range(0, len(vector), 4):
        a = b = c = d = 0.0
        row_a, row_b, row_c, row_d = matrix[i], matrix[i + 1], matrix[i + 2], matrix[i + 3]
        for j in range(len(vector)):
            a += row_a[j] * vector[j]
            b += row_b[j] * vector[j]
            c += row_c[j] * vector[j]
            d += row_d[j] * vector[j]
        product[i], product[i + 1], product[i + 2], product[i + 3] = a, b, c, d


@jit_kernel
def _compute_dot_product(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@jit_kernel
def _compute_extreme_eigenvalue(
    diagonal: Array, off_diagonal: Array, size: int, sign: float
) -> tuple[float, float]:
    """Return the largest eigenvalue of `sign` × the tridiagonal matrix, and its error bound.

    Laguerre's method converges from above to the characteristic polynomial's largest root.
    """
    x, previous_value, derivative = 1 + 1e-9, 1.0, 1.0
    for _ in range(100):
        previous_value, value = 0.0, 1.0
        previous_derivative = derivative = previous_second_derivative = second_derivative = 0.0
        for i in range(size):
            shift, coupling = x - sign * diagonal[i], off_diagonal[i] * off_diagonal[i]
            previous_second_derivative, second_derivative = (
                second_derivative,
                shift * second_derivative - coupling * previous_second_derivative + 2 * derivative,
            )
            previous_derivative, derivative = (
                derivative,
                shift * derivative - coupling * previous_derivative + value,
            )
            previous_value, value = value, shift * value - coupling * previous_value
        if value <= 0:
            break
        discriminant = (size - 1) * (
            (size - 1) * (derivative / value) ** 2 - size * second_derivative / value
        )
        step = size / (derivative / value + math.sqrt(max(discriminant, 0.0)))
        x -= step
        if step < 1e-15:
            break
    # previous_value / derivative is the square of the eigenvector's last entry.
    return x, off_diagonal[size] * math.sqrt(abs(previous_value / derivative))


@jit_kernel
def compute_second_eigenvalue(matrix: Array, marginals: Array) -> float:
    """`matrix` holds symmetric counts, padded with zeros to a multiple of four."""
    n = len(marginals)
    first_eigenvector, scale, vector = np.zeros(n), np.zeros(n), np.zeros(n)
    previous, scaled, product = np.zeros(n), np.zeros(n), np.zeros(n)
    total = marginals.sum()
    for i in range(n):
        if marginals[i]:
            first_eigenvector[i], scale[i] = (
                math.sqrt(marginals[i] / total),
                1 / math.sqrt(marginals[i]),
            )
            vector[i] = _START_VECTOR[i]
    projection = _compute_dot_product(vector, first_eigenvector)
    for i in range(n):
        vector[i] -= projection * first_eigenvector[i]
    vector /= math.sqrt(_compute_dot_product(vector, vector))
    diagonal, off_diagonal = np.empty(_MAX_STEPS), np.empty(_MAX_STEPS + 1)
    off_diagonal[0] = largest = 0.0
    for step in range(_MAX_STEPS):
        for i in range(n):
            scaled[i] = scale[i] * vector[i]
        _multiply_matrix_vector(matrix, scaled, product)
        projection, alpha, beta = (
            _compute_dot_product(vector, first_eigenvector),
            0.0,
            off_diagonal[step],
        )
        for i in range(n):
            product[i] = (
                scale[i] * product[i] - projection * first_eigenvector[i] - beta * previous[i]
            )
            alpha += product[i] * vector[i]
        for i in range(n):
            product[i] -= alpha * vector[i]
        size, beta = step + 1, math.sqrt(_compute_dot_product(product, product))
        diagonal[step], off_diagonal[size] = alpha, beta
        if beta < _RESIDUAL_TOLERANCE or (
            size >= _FIRST_CHECK_STEP and size % _CHECK_INTERVAL == 0
        ):
            largest, error = _compute_extreme_eigenvalue(diagonal, off_diagonal, size, 1.0)
            opposite, opposite_error = _compute_extreme_eigenvalue(
                diagonal, off_diagonal, size, -1.0
            )
            if opposite > largest:
                largest, error, opposite, opposite_error = opposite, opposite_error, largest, error
            is_separated = (
                opposite_error < _RESIDUAL_TOLERANCE or opposite + 10 * opposite_error < largest
            )
            if beta < _RESIDUAL_TOLERANCE or (error < _RESIDUAL_TOLERANCE and is_separated):
                break
        for i in range(n):
            previous[i], vector[i] = vector[i], product[i] * (1 / beta)
    return min(max(largest, 0.0), 1.0)
