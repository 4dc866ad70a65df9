"""Seeded fitting problems that mix every kind of column, target, weight and rule."""

from dataclasses import dataclass

import numpy as np

from gpuforest.backends.interface import Bags, Rules, Targets
from gpuforest.inputs.matrix import Matrix

CRITERIA = ["gini", "entropy", "squared_error", "poisson"]


@dataclass
class Problem:
    X: np.ndarray
    targets: Targets
    bags: Bags
    rules: Rules
    max_bins: int = 65_280
    trees: range = range(1)

    def grow(self, backend):
        binned = backend.bin(Matrix(self.X), self.max_bins)
        return backend.grow(binned, self.targets, self.bags, self.rules, self.trees).to_host()


def random_column(random, rows, kind):
    return [
        random.normal(size=rows),
        random.integers(-2, 3, rows) * 1.0,
        (random.random(rows) < 0.05) * random.integers(1, 4, rows) * 1.0,
        np.full(rows, 7.0),
    ][kind]


def random_problem(seed, rows, trees=2):
    random = np.random.default_rng(seed)

    def pick(*options):
        return options[random.integers(len(options))]

    criterion, outputs = CRITERIA[seed % 4], pick(1, 1, 1, 3)
    shares = pick([0.6, 0.2, 0.1, 0.1], [0.02, 0.03, 0.45, 0.5])
    kinds = random.choice(4, pick(2, 6) if shares[0] > 0.5 else pick(12, 70), p=shares)
    X = np.column_stack([random_column(random, rows, kind) for kind in kinds])
    signal = X[:, :1] + random.normal(size=(rows, outputs))
    X[random.random(X.shape) < pick(0, 0, 0.2) * (random.random(len(kinds)) < 0.5)] = np.nan

    factors = None
    if criterion in ("gini", "entropy"):
        classes = pick(2, 2, 5, 40) if outputs == 1 else pick(2, 6)
        labels = signal.argsort(axis=0).argsort(axis=0) * classes // rows
        y, channels = (labels + classes * np.arange(outputs)).astype(np.int32), classes * outputs
        factors = pick(None, None, None, random.uniform(0.1, 5, (trees, channels)))
    elif criterion == "poisson":
        y, channels = random.poisson(np.exp(signal.clip(-2, 2))) * pick(1.0, 0.3), outputs
    else:
        y, channels = pick(signal, signal.round(), signal + 1e10, signal * 1e-10), outputs
    weight = pick(None, None, None, random.uniform(0.5, 2, rows), random.lognormal(0, 15, rows))

    rules = Rules(
        criterion,
        max_features=pick(1, 2, min(5, len(kinds)), len(kinds)),
        max_depth=pick(3, 1000, 1000),
        min_samples_split=pick(2, 2, 9),
        min_samples_leaf=pick(1, 1, 3),
        min_weight_fraction_leaf=pick(0, 0, 0, 0.05),
        min_impurity_decrease=pick(0, 0, 0, 0.005),
        extra_trees=pick(False, False, True),
    )
    bags = pick(Bags(seed, rows, rows), Bags(seed, rows, 3 * rows), Bags(seed, rows, rows, False))
    targets = Targets(np.ascontiguousarray(y), channels, weight, factors)
    X = X.astype(pick(np.float32, np.float64))
    return Problem(X, targets, bags, rules, pick(65_280, 65_280, 8, 70), range(3, 3 + trees))


def assert_same_forest(actual, expected):
    for name, array in expected.arrays().items():
        np.testing.assert_array_equal(actual.arrays()[name], array, err_msg=name, strict=True)
