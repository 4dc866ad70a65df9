"""Print the table of category encodings in docs/inputs.md."""

import numpy as np
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from gpuforest import RandomForestClassifier, RandomForestRegressor

ROWS = 15_000
# Name, classes (0 for regression), whether they lie along a scale, levels, the column's effect.
CASES = [
    ("regression", 0, True, 1000, 1),
    ("2 classes", 2, True, 1000, 1),
    ("5 classes along a scale", 5, True, 1000, 1),
    ("5 unrelated classes", 5, False, 1000, 2),
    ("20 unrelated classes", 20, False, 1000, 2),
    ("regression, noise ID", 0, True, 10_000, 0),
    ("2 classes, noise ID", 2, True, 10_000, 0),
    ("5 classes, noise ID", 5, False, 10_000, 0),
]


def make_data(classes, scale, levels, effect):
    """Four normal columns, a column of level numbers, and a noisy target that follows both."""
    rng = np.random.default_rng(0)
    x, codes = rng.normal(size=(2 * ROWS, 4)), rng.integers(0, levels, 2 * ROWS)
    width = 1 if scale else classes
    signal = effect * rng.normal(size=(levels, width))[codes] + x @ rng.normal(0, 0.5, (4, width))
    signal += rng.normal(0, 0.5, signal.shape)
    y = signal[:, 0] if scale else signal.argmax(axis=1)
    if scale and classes:
        y = np.digitize(y, np.quantile(y, np.arange(1, classes) / classes))
    return np.c_[x, codes], y


def errors(X, y, **parameters):
    forest = RandomForestRegressor if y.dtype == float else RandomForestClassifier
    model = forest(50, min_samples_leaf=3, oob_score=True, random_state=0, n_jobs=1, **parameters)
    model.fit(X[:ROWS], y[:ROWS])
    return f"{1 - model.score(X[ROWS:], y[ROWS:]):.3f} / {1 - model.oob_score_:.3f}"


def main():
    for name, *case in CASES:
        X, y = make_data(*case)
        encoder = TargetEncoder(cv=KFold(5))
        encoded = encoder.fit_transform(X[:ROWS, 4:], y[:ROWS]), encoder.transform(X[ROWS:, 4:])
        results = [
            errors(X[:, :4], y),
            errors(X, y),
            errors(X, y, categorical_features=[4]),
            errors(np.c_[X[:, :4], np.concatenate(encoded)], y),
        ]
        print("|", " | ".join([name, *results]), "|", flush=True)


if __name__ == "__main__":
    main()
