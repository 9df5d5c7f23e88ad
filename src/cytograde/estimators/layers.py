"""Fitted classifiers as NumPy arrays, so that predictions are independent of scikit-learn."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cytograde.core.activations import softmax
from cytograde.core.types import Array

_BATCH_SIZE = 1024  # bounds the size of a kernel matrix


@dataclass(frozen=True)
class FeatureScaler:
    """Log transform of the columns in `log_mask`, median imputation, and standardization."""

    log_mask: Array
    fill_values: Array
    mean: Array
    scale: Array

    @classmethod
    def fit(cls, values: Array, log_mask: Array) -> FeatureScaler:
        values = _apply_log_transform(values, log_mask)
        is_finite = np.isfinite(values)
        fill_values = np.array(
            [
                np.median(c[k]) if k.any() else 0.0
                for c, k in zip(values.T, is_finite.T, strict=True)
            ]
        )
        values = np.where(is_finite, values, fill_values)
        is_variable = np.ptp(values, axis=0) > 0
        return cls(
            log_mask,
            fill_values,
            values.mean(axis=0),
            np.where(is_variable, values.std(axis=0), 1.0),
        )

    def __call__(self, values: Array) -> Array:
        values = _apply_log_transform(values, self.log_mask)
        return (np.where(np.isfinite(values), values, self.fill_values) - self.mean) / self.scale


def _apply_log_transform(values: Array, log_mask: Array) -> Array:
    return np.where(log_mask, np.log(np.maximum(values, 1e-3)), values)


@dataclass(frozen=True)
class DenseLayer:
    weights: Array
    bias: Array

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.weights + self.bias


@dataclass(frozen=True)
class ReluLayer:
    def __call__(self, inputs: Array) -> Array:
        return np.maximum(inputs, 0)


@dataclass(frozen=True)
class RbfLayer:
    """Outputs its inputs, followed by their RBF kernel value with each support vector."""

    support_vectors: Array
    gammas: Array  # shape (support vector count or 1, input count)

    def __call__(self, inputs: Array) -> Array:
        weighted_vectors = self.support_vectors * self.gammas
        exponents = 2 * inputs @ weighted_vectors.T - inputs**2 @ self.gammas.T
        return np.hstack(
            [inputs, np.exp(exponents - (weighted_vectors * self.support_vectors).sum(axis=1))]
        )


@dataclass(frozen=True)
class NearestNeighborsLayer:
    """Outputs the log of each class's neighbor votes, smoothed so that none is 0."""

    training_inputs: Array
    votes: Array  # one-hot training labels
    neighbor_count: Array

    def __call__(self, inputs: Array) -> Array:
        distances = (self.training_inputs**2).sum(axis=1) - 2 * inputs @ self.training_inputs.T
        nearest = np.argpartition(distances, self.neighbor_count.item() - 1)[
            :, : self.neighbor_count.item()
        ]
        return np.log(self.votes[nearest].sum(axis=1) + 0.5 / self.votes.shape[1])


@dataclass(frozen=True)
class TreeEnsembleLayer:
    """Outputs sums of complete binary trees, in which node i has the children 2i + 1 and 2i + 2.

    Each array has the shape (trees per output, outputs, nodes).
    """

    split_features: Array
    thresholds: Array  # an input above its threshold goes to the second child
    leaf_values: Array

    def __post_init__(self) -> None:
        *tree_shape, leaf_count = self.leaf_values.shape
        if not (
            self.split_features.shape == self.thresholds.shape == (*tree_shape, leaf_count - 1)
            and len(tree_shape) == 2
            and leaf_count.bit_count() == 1
        ):
            raise ValueError("its tree arrays have inconsistent shapes")

    def __call__(self, inputs: Array) -> Array:
        if self.split_features.max() >= inputs.shape[1]:
            raise ValueError(f"its trees need more than its {inputs.shape[1]} inputs")
        split_count = self.thresholds.shape[2]
        trees, outputs = np.indices(self.thresholds.shape[:2])
        samples = np.arange(len(inputs))[:, None, None]
        nodes = np.zeros((len(inputs), *trees.shape), np.intp)
        for _ in range(split_count.bit_length()):
            values = inputs[samples, self.split_features[trees, outputs, nodes]]
            nodes = 2 * nodes + 1 + (values > self.thresholds[trees, outputs, nodes])
        return self.leaf_values[trees, outputs, nodes - split_count].sum(axis=1)


Layer = DenseLayer | ReluLayer | RbfLayer | NearestNeighborsLayer | TreeEnsembleLayer


def apply_layers(layers: Sequence[Layer], inputs: Array) -> Array:
    outputs = []
    for batch in np.array_split(inputs, len(inputs) // _BATCH_SIZE + 1):
        for layer in layers:
            batch = layer(batch)
        outputs.append(batch)
    return np.vstack(outputs)


@dataclass(frozen=True)
class LayeredClassifier:
    scaler: FeatureScaler
    layers: tuple[Layer, ...]

    def predict_probabilities(self, values: Array) -> Array:
        return softmax(apply_layers(self.layers, self.scaler(values)))
