"""Small seeded estimators and data, for the tests of the API."""

import numpy as np
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier, RandomForestRegressor

DEFAULTS = {"n_estimators": 15, "random_state": 0, "n_jobs": 1, "device": "cpu"}
# One tree that sees every row and every column: no sampling noise to allow for.
EXACT = {"n_estimators": 1, "bootstrap": False, "max_features": None}


def classifier(**parameters):
    return RandomForestClassifier(**(DEFAULTS | parameters))


def regressor(**parameters):
    return RandomForestRegressor(**(DEFAULTS | parameters))


def column(values):
    return np.asarray(values).reshape(-1, 1)


def noisy_data(rows=120, features=4, seed=0):
    """X, and whole numbers 0 to 2 that follow its first column and suit either task."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, np.digitize(X[:, 0] + 0.5 * rng.normal(size=rows), [-0.5, 0.5])


def assert_same_trees(model, other):
    for name, array in model._forest.arrays().items():
        assert_array_equal(array, getattr(other._forest, name), err_msg=name)
