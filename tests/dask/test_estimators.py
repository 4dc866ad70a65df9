"""Where the codes fit a worker, the model is the one that a single process fits."""

import pickle

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_absolute_error

import gpuforest
from tests.dask.support import assert_same_model, chunked, pair, problem

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores"),
]

X, CLASSES, AMOUNT = problem()
WEIGHT = np.random.default_rng(1).choice([0, 0.5, 2], len(X))
NAMES = np.array(["low", "middle", "high"])[CLASSES]


@pytest.mark.parametrize(
    ("name", "y", "weight", "parameters"),
    [
        ("RandomForestClassifier", CLASSES, None, {}),
        ("RandomForestClassifier", NAMES, WEIGHT, {"class_weight": "balanced", "max_bins": 20}),
        ("RandomForestClassifier", NAMES, None, {"class_weight": {"low": 0}, "voting": "hard"}),
        ("RandomForestClassifier", CLASSES, None, {"class_weight": "balanced_subsample"}),
        ("RandomForestClassifier", np.c_[CLASSES > 1, AMOUNT > 0], None, {"max_depth": 4}),
        ("RandomForestClassifier", CLASSES * 1.0, 2.5, {"criterion": "entropy"}),
        ("RandomForestClassifier", CLASSES, None, {"n_estimators": 1, "max_samples": 0.5}),
        ("ExtraTreesClassifier", CLASSES, None, {"bootstrap": True, "max_bins": 300}),
        ("RandomForestRegressor", AMOUNT, WEIGHT, {"oob_score": mean_absolute_error}),
        ("RandomForestRegressor", np.c_[AMOUNT, CLASSES], None, {"max_leaf_nodes": 9}),
        ("RandomForestRegressor", CLASSES, None, {"criterion": "poisson", "ccp_alpha": 0.01}),
        ("ExtraTreesRegressor", AMOUNT, None, {"oob_score": False, "categorical_features": [3]}),
    ],
)
def test_model_and_predictions_are_those_of_one_process(name, y, weight, parameters):
    model, local = pair(name, **{"oob_score": True} | parameters)
    # Neither y nor the weights are cut as X is.
    collections = chunked(X), chunked(y, 250), chunked(weight, 99) if np.ndim(weight) else weight
    assert_same_model(model.fit(*collections), local.fit(X, y, weight))
    assert model.n_shares_ == 1
    assert_array_equal(model.predict(collections[0]).compute(), local.predict(X), strict=True)
    if np.ndim(weight):
        assert model.score(*collections) == local.score(X, y, weight)
    else:
        assert model.score(*collections[:2]) == local.score(X, y)


@pytest.mark.parametrize("name", gpuforest.dask.__all__)
def test_parameters_are_the_ordinary_ones(name):
    parameters = clone(getattr(gpuforest.dask, name)()).get_params()
    assert parameters == getattr(gpuforest, name)().get_params() | {"max_rows_per_worker": None}


def test_model_converts_saves_exports_and_pickles(tmp_path):
    model, local = pair(oob_score=True)
    model.fit(chunked(X), CLASSES).save(tmp_path / "model")
    local.fit(X, CLASSES)
    assert type(model.to_local()) is type(local)
    unpickled = pickle.loads(pickle.dumps(model))
    for copy in (model.to_local(), gpuforest.load(tmp_path / "model"), unpickled):
        assert_same_model(copy, local)
    assert_array_equal(unpickled.predict(chunked(X)).compute(), local.predict(X))
    exported = zip(model.to_sklearn().estimators_, local.to_sklearn().estimators_, strict=True)
    for tree, expected in exported:
        assert_array_equal(tree.tree_.threshold, expected.tree_.threshold)

    more = {"warm_start": True, "n_estimators": 20}
    extended = model.to_local().set_params(**more).fit(X, CLASSES)
    assert_same_model(extended, local.set_params(**more).fit(X, CLASSES))


def test_generator_advances_as_in_one_process(capsys):
    model, local = pair(n_estimators=2)
    model.set_params(random_state=np.random.RandomState(0), verbose=1)
    local.set_params(random_state=np.random.RandomState(0))
    for _ in range(2):
        assert_same_model(model.fit(chunked(X), CLASSES), local.fit(X, CLASSES))
    assert "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(
    "parameters",
    [
        {"warm_start": True},
        {"n_jobs": 4},
        {"monotonic_cst": [0] * 5},
        {"max_rows_per_worker": 0},
        {"device": "tpu"},
        {"categorical_features": [5]},
    ],
)
def test_options_are_refused_by_name(parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        pair()[0].set_params(**parameters).fit(chunked(X), CLASSES)


@pytest.mark.parametrize(
    ("features", "y", "message"),
    [
        (X, CLASSES[:-1], "X has 600 and y has 599"),
        (X, AMOUNT, "continuous"),
        (X, None, "requires y"),
        (np.where(np.arange(5) == 4, np.inf, X), CLASSES, "infinity in column 4"),
        (X[:0], CLASSES[:0], "0 sample"),
        (X[:, 0], CLASSES, "2D"),
    ],
)
def test_bad_data_is_refused_and_leaves_the_model_unfitted(features, y, message):
    model = pair()[0]
    with pytest.raises(ValueError, match=message):
        model.fit(chunked(features), y)
    with pytest.raises(NotFittedError):
        model.predict(chunked(X))


def test_data_in_the_wrong_place_is_refused():
    model = pair(n_estimators=2)[0]
    with pytest.raises(TypeError, match=r"use gpuforest\.RandomForestClassifier"):
        model.fit(X, CLASSES)
    with pytest.raises(TypeError, match="take Dask collections"):
        model.fit(chunked(X), CLASSES).decision_path(da.from_array(X))
