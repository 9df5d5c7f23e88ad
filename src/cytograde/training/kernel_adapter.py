"""Kernel logistic regression on top of a classifier's logits.

RBF terms on the network's embedding are added to the logits, so cells unlike every labelled one are
classified as before. A penalty on replay cells keeps the terms from undoing what the model knows.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.spatial.distance import pdist

from cytograde.core.classes import Role
from cytograde.core.types import Array
from cytograde.estimators.folds import subsample_indices
from cytograde.estimators.layers import DenseLayer, RbfLayer
from cytograde.models.cell_classifier import CellClassifier
from cytograde.models.operating_point import DEFAULT_OPERATING_POINT
from cytograde.training.labelled_outputs import LabelledOutputs

_MAX_LABELLED_SUPPORT, _MAX_ANCHOR_SUPPORT = 500, 200
_MIN_EIGENVALUE = 1e-3
_MAX_ITERATIONS = 100
_MIN_ABNORMAL_WEIGHT = 0.25
# With more labelled cells, the anchors' weight grows in proportion, and with fewer, the labels'.
_REFERENCE_CELL_COUNT, _MAX_LABEL_WEIGHT = 100, 5


@dataclass(frozen=True)
class AdapterSettings:
    """The defaults were chosen with benchmarks/fine_tuning.py."""

    bandwidth: float = 0.5  # squared, as a fraction of the median squared distance between anchors
    ridge_penalty: float = 0.5
    # The total weights of the anchors that are normal or no cell, low-grade and high-grade.
    anchor_weights: tuple[float, float, float] = (100.0, 300.0, 3000.0)
    max_margin: float = 10.0  # An anchor's log-odds may fall to this value without a penalty.


def _compute_margins(logits: Array, allowed: Array) -> tuple[Array, Array]:
    """Return the log-odds of the allowed classes against the others, and their gradients."""
    exponentials = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -60))
    inside = exponentials * allowed
    outside = exponentials - inside
    inside_sum, outside_sum = inside.sum(axis=1, keepdims=True), outside.sum(axis=1, keepdims=True)
    return np.log(inside_sum / outside_sum)[:, 0], inside / inside_sum - outside / outside_sum


def _create_kernel(
    classifier: CellClassifier, cells: LabelledOutputs, anchors: LabelledOutputs, bandwidth: float
) -> RbfLayer:
    """Center the terms on labelled cells, and on the anchors that those would affect most."""
    class_count = len(classifier.schema.classes)
    embeddings = anchors.outputs[:: len(anchors) // 500 + 1, class_count:]
    gamma = 1 / (bandwidth * np.median(pdist(embeddings, "sqeuclidean")))
    gammas = np.repeat([0, gamma], [class_count, classifier.embedding_size])[None]
    labels = np.unique(cells.allowed_classes, axis=0, return_inverse=True)[1]
    cells = cells[subsample_indices(labels, _MAX_LABELLED_SUPPORT, 0)]
    support = cells.outputs
    similarities = RbfLayer(support, gammas)(anchors.outputs)[:, gammas.size :]
    conflicts = ~(anchors.allowed_classes @ cells.allowed_classes.T)
    nearest = np.argsort(-(similarities * conflicts).sum(axis=1), kind="stable")
    return RbfLayer(np.vstack([support, anchors.outputs[nearest[:_MAX_ANCHOR_SUPPORT]]]), gammas)


def fit_adapter(
    classifier: CellClassifier,
    cells: LabelledOutputs,
    anchors: LabelledOutputs,
    settings: AdapterSettings | None = None,
) -> CellClassifier:
    """Return `classifier` adapted to `cells`. Its `layers` must be one dense layer."""
    settings, schema, (base,) = settings or AdapterSettings(), classifier.schema, classifier.layers
    assert isinstance(base, DenseLayer)
    kernel = _create_kernel(classifier, cells, anchors, settings.bandwidth)
    input_count, count = cells.outputs.shape[1], len(cells)
    # In this basis, the squared norm of the coefficients is that of the added function.
    eigenvalues, eigenvectors = np.linalg.eigh(kernel(kernel.support_vectors)[:, input_count:])
    is_kept = eigenvalues > _MIN_EIGENVALUE
    projection = eigenvectors[:, is_kept] / np.sqrt(eigenvalues[is_kept])
    rows = LabelledOutputs.concatenate([cells, anchors])
    basis = (kernel(rows.outputs)[:, input_count:] @ projection).astype(np.float32)

    # With the operating point's weights, a margin of 0 is the boundary of an abnormal call.
    weights = classifier.operating_points[DEFAULT_OPERATING_POINT].abnormal_weights
    probabilities = classifier.compute_probabilities(rows.outputs, rows.detection_scores)
    logits = np.log(np.maximum(probabilities * weights, 1e-20))
    # An anchor must stay on its side: abnormal or not.
    is_abnormal_class = schema.get_role_mask(Role.ABNORMAL)
    is_abnormal = anchors.has_label_within(is_abnormal_class)
    allowed = np.vstack([cells.allowed_classes, is_abnormal[:, None] == is_abnormal_class])
    targets = np.minimum(_compute_margins(logits, allowed)[0][count:], settings.max_margin)
    is_most_severe = schema.grade_membership @ (schema.grade_severities == 1)
    kinds = is_abnormal.astype(int) + anchors.has_label_within(is_most_severe)
    anchor_weights = np.array(settings.anchor_weights)[kinds] / np.bincount(kinds)[kinds]
    anchor_weights *= max(count / _REFERENCE_CELL_COUNT, 1)
    # Reviewers pick suspicious cells, and that mix must not shift the boundary for whole slides.
    is_abnormal_label = cells.has_label_within(is_abnormal_class)
    ratio = np.sum(~is_abnormal_label) / max(is_abnormal_label.sum(), 1)
    label_weights = np.where(is_abnormal_label, np.clip(ratio, _MIN_ABNORMAL_WEIGHT, 1), 1)
    label_weights *= np.clip(_REFERENCE_CELL_COUNT / count, 1, _MAX_LABEL_WEIGHT)

    def compute_loss(parameters: Array) -> tuple[float, Array]:
        coefficients = parameters.reshape(basis.shape[1], -1).astype(np.float32)
        margins, gradients = _compute_margins(logits + basis @ coefficients, allowed)
        losses = np.logaddexp(0, -margins[:count])
        shortfalls = np.maximum(targets - margins[count:], 0)
        slopes = np.concatenate([label_weights * np.expm1(-losses), -anchor_weights * shortfalls])
        gradient = basis.T @ (slopes[:, None] * gradients).astype(np.float32)
        penalty = anchor_weights @ shortfalls**2 + settings.ridge_penalty * parameters @ parameters
        loss = label_weights @ losses + penalty / 2
        return loss, gradient.ravel() + settings.ridge_penalty * parameters

    start = np.zeros(basis.shape[1] * len(schema.classes))
    options = {"maxiter": _MAX_ITERATIONS, "ftol": 1e-5}
    solution = minimize(compute_loss, start, jac=True, method="L-BFGS-B", options=options).x
    term_weights = projection @ solution.reshape(basis.shape[1], -1)
    dense = DenseLayer(np.vstack([base.weights, term_weights]), base.bias)
    # The prefilter computes no embedding for the objects that it settles.
    return replace(classifier, layers=(kernel, dense), prefilter=None)
