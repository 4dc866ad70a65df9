"""Small fitted models that between them use every part of the file."""

import numpy as np
import pandas as pd
from numpy.testing import assert_equal

import gpuforest


def table(rows=120, seed=0):
    """A frame of every kind of column, and a number that depends on them."""
    random = np.random.RandomState(seed)
    days, shop = random.randint(300, size=rows), random.randint(40, size=rows)
    X = pd.DataFrame(
        {
            "size": np.where(random.rand(rows) < 0.1, np.nan, random.randint(30, size=rows) / 7),
            "colour": random.choice(["red", "grün", "blue", None], rows),
            "shop": pd.Categorical([f"shop {number}" for number in shop]),
            "day": np.datetime64("2020-01-01") + days.astype("m8[D]"),
            "serial": 2**60 + random.randint(50, size=rows, dtype=np.int64),
        }
    )
    y = X["size"].fillna(0) + (X["colour"] == "red") + shop % 2 + days / 100 + random.rand(rows)
    return X, y.to_numpy()


def fit_model(name):
    X, y = table()
    labels = np.array(["low", "middle", "high"])[np.digitize(y, [3, 5])]
    common = {"n_estimators": 3, "random_state": 0, "device": "cpu"}
    if name == "classifier":
        model = gpuforest.RandomForestClassifier(min_samples_leaf=2, oob_score=True, **common)
        return model.set_params(class_weight={"low": 2.0}).fit(X, labels, np.arange(len(y)) % 4)
    if name == "regressor":
        return gpuforest.RandomForestRegressor(oob_score=True, max_depth=5, **common).fit(X, y)
    if name == "two_labels":
        model = gpuforest.ExtraTreesClassifier(max_depth=4, voting="hard", **common)
        return model.fit(X, np.stack([np.digitize(y, [3, 5]), y > 4], axis=1))
    model = gpuforest.ExtraTreesRegressor(criterion="poisson", max_depth=4, **common)
    return model.fit(X, np.stack([y, y**2], axis=1))


MODELS = ["classifier", "regressor", "two_labels", "two_targets"]


def answers(model, X):
    """(rows, channels) from any forest."""
    if not hasattr(model, "predict_proba"):
        return model.predict(X).reshape(X.shape[0], -1)
    shares = model.predict_proba(X)
    return np.hstack(shares) if isinstance(shares, list) else shares


def assert_same_model(model, expected, X):
    assert type(model) is type(expected)
    assert_equal(model.get_params(), expected.get_params())
    assert vars(model).keys() == vars(expected).keys()
    for name in vars(expected):
        if name.endswith("_"):
            assert_equal(getattr(model, name), getattr(expected, name))
    for name, array in expected._forest.arrays().items():
        np.testing.assert_array_equal(getattr(model._forest, name), array, strict=True)
    np.testing.assert_array_equal(model.predict(X), expected.predict(X), strict=True)
    assert_equal(answers(model, X), answers(expected, X))
