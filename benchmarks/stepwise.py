"""One pair's stepwise search against mlxtend's floating selector, in CPU time on one core.

Each of ten generated problems has 400 samples and 46 features. Both contenders use 10 folds, one
kernel, one cost and one restart, and are timed for a whole `fit`. mlxtend selects up to 8 features.
Accuracy is on 4,000 new samples.
"""

import benchmarks.timing  # noqa: F401  # isort: skip (limits threads before NumPy loads)

import statistics
import time

import numpy as np
from mlxtend.feature_selection import SequentialFeatureSelector
from sklearn.base import BaseEstimator
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler
from sklearn.svm import SVC

from cytograde import StepwiseSVM
from cytograde.core.types import Array

SEEDS = range(1000, 1010)  # not used while the search was optimized
KERNELS = ("rbf", "linear")
TRAINING_COUNT = 400


def generate_problem(seed: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(seed)
    return make_classification(
        TRAINING_COUNT + 4000,
        46,
        n_informative=int(rng.integers(3, 16)),
        n_redundant=int(rng.integers(0, 16)),
        class_sep=rng.uniform(0.5, 2),
        flip_y=rng.uniform(0, 0.1),
        random_state=seed,
    )


def measure_fit(model: BaseEstimator, values: Array, labels: Array) -> tuple[float, float]:
    """Return the CPU seconds of the fit, and the accuracy on the remaining samples."""
    start = time.process_time()
    model.fit(values[:TRAINING_COUNT], labels[:TRAINING_COUNT])
    seconds = time.process_time() - start
    return seconds, model.score(values[TRAINING_COUNT:], labels[TRAINING_COUNT:])


def main() -> None:
    StepwiseSVM(restarts=1).fit(*make_classification(40, 4, random_state=0))  # loads the kernels
    print("| Seed | Kernel | cytograde, s | mlxtend, s | Ratio | Accuracy | mlxtend's |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    ratios = []
    for seed in SEEDS:
        problem, kernel = generate_problem(seed), KERNELS[seed % 2]
        stepwise = StepwiseSVM(kernels=(kernel,), costs=(1,), restarts=1)
        floating = SequentialFeatureSelector(SVC(kernel=kernel), (1, 8), floating=True, cv=10)
        peer = make_pipeline(MinMaxScaler(), floating, SVC(kernel=kernel))
        seconds, accuracy = measure_fit(stepwise, *problem)
        peer_seconds, peer_accuracy = measure_fit(peer, *problem)
        ratios.append(peer_seconds / seconds)
        times = f"{seconds:.3f} | {peer_seconds:.1f} | {ratios[-1]:.0f}×"
        print(f"| {seed} | {kernel} | {times} | {accuracy:.3f} | {peer_accuracy:.3f} |", flush=True)
    print(f"Median {statistics.median(ratios):.0f}×, minimum {min(ratios):.0f}×")


if __name__ == "__main__":
    main()
