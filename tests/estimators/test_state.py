"""A fitted model is copied, moved, shared and refitted, and nothing else is disturbed."""

import copy
import pickle
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn import ensemble
from sklearn.exceptions import NotFittedError

from tests.estimators.helpers import assert_same_trees, classifier, noisy_data, regressor


def test_a_pickled_model_predicts_the_same_and_can_be_refitted(device):
    X = np.random.default_rng(0).integers(0, 4, (400, 2)).astype(float)
    model = classifier(max_features=None, device=device).fit(X, X[:, 0].astype(int))
    before = model.predict_proba(X)
    loaded = pickle.loads(pickle.dumps(model))
    assert_array_equal(loaded.predict_proba(X), before)
    X_new, y_new = 100 - X[:, 1:], np.where(X[:, 1] > 1, "up", "down")
    assert_array_equal(loaded.fit(X_new, y_new).predict(X_new), y_new)
    assert_array_equal(model.predict_proba(X), before)


def test_copies_keep_every_fitted_attribute(tmp_path):
    X, y = noisy_data()
    table = pd.DataFrame({"x": X[:, 0], "kind": np.where(X[:, 1] > 0, "a", "b")})
    model = classifier(n_estimators=30, oob_score=True).fit(table, y)
    joblib.dump(model, tmp_path / "model")
    for twin in (copy.deepcopy(model), joblib.load(tmp_path / "model", mmap_mode="r")):
        assert vars(twin).keys() == vars(model).keys()
        assert_array_equal(twin.predict_proba(table), model.predict_proba(table))
        assert_array_equal(twin.oob_decision_function_, model.oob_decision_function_)
        assert_array_equal(twin.feature_importances_, model.feature_importances_)


def test_a_model_fitted_on_a_gpu_predicts_where_there_is_no_cupy(cupy, tmp_path):
    X, y = noisy_data(60)
    model = classifier(n_estimators=2, device="cuda").fit(X, y)
    (tmp_path / "model").write_bytes(pickle.dumps((model, X, model.predict_proba(X))))
    script = (
        "import pickle, sys; sys.modules['cupy'] = None\n"
        "model, X, expected = pickle.load(open(sys.argv[1], 'rb'))\n"
        "print((model.predict_proba(X) == expected).all(), model.device_)"
    )
    command = [sys.executable, "-c", script, tmp_path / "model"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["True", "cpu"]
    assert "predicts on cpu here" in result.stderr


@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_setting_the_device_moves_the_predictions(cupy, first, second):
    X, y = noisy_data(60)
    model = regressor(n_estimators=2, device=first).fit(X, y)
    before = model.predict(X)
    assert model.device_.startswith(first)
    assert_array_equal(model.set_params(device=second).predict(X), before)
    assert model.device_.startswith(second)


def test_the_trees_are_loaded_once_and_not_copied_to_the_host_unasked(device):
    X, y = noisy_data(60)
    model = classifier(n_estimators=2, device=device).fit(X, y)
    trees = model._resident.place(device, 1).trees
    model.predict(X)
    assert model._resident.place(device, 1).trees is trees
    assert model._resident._forest is None


def interrupt(y_true, y_pred):
    raise KeyboardInterrupt


@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("warm_start", [False, True])
def test_a_failed_or_interrupted_fit_changes_nothing(fitted, warm_start):
    X, y = noisy_data()
    model = classifier(random_state=np.random.RandomState(0), warm_start=warm_start)
    if fitted:
        model.fit(X, y)
    model.set_params(n_estimators=20, oob_score=interrupt)
    before, attributes = joblib.hash(model), dict(vars(model))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    with pytest.raises(ValueError, match=r"infinity|features"):
        model.fit(np.full((3, 2), np.inf), ["a", "b", "c"])
    assert joblib.hash(model) == before
    assert all(value is attributes[name] for name, value in vars(model).items())


def test_a_refit_drops_attributes_that_no_longer_apply():
    X, y = noisy_data()
    model = regressor(n_estimators=30, oob_score=True).fit(pd.DataFrame(X, columns=[*"abcd"]), y)
    model.set_params(oob_score=False).fit(X, y)
    assert not {"oob_score_", "oob_prediction_", "feature_names_in_"} & set(dir(model))


@pytest.mark.parametrize("name", ["device_", "feature_importances_", "estimators_samples_"])
def test_lazy_attributes_need_a_fit(name):
    with pytest.raises(NotFittedError):
        getattr(classifier(), name)


def test_no_seed_gives_fresh_forests_and_leaves_the_global_generators_alone():
    X, y = noisy_data()
    before = joblib.hash((np.random.get_state(), random.getstate()))  # noqa: NPY002
    first, second = (regressor(random_state=None).fit(X, y).predict(X) for _ in range(2))
    assert not np.array_equal(first, second)
    assert joblib.hash((np.random.get_state(), random.getstate())) == before  # noqa: NPY002


def test_a_generator_is_repeatable_and_advances():
    X, y = noisy_data()
    model, twin = (regressor(random_state=np.random.RandomState(3)).fit(X, y) for _ in range(2))
    assert_same_trees(model, twin)
    assert not np.array_equal(model.fit(X, y).predict(X), twin.predict(X))


def test_many_threads_predict_at_once_on_a_model_not_yet_loaded(device):
    X, y = noisy_data(64)
    model = classifier(n_estimators=3, device=device).fit(X, y)
    fresh = copy.deepcopy(model)
    with ThreadPoolExecutor(8) as pool:
        parts = list(pool.map(fresh.predict_proba, np.split(X, 16)))
    assert_array_equal(np.concatenate(parts), model.predict_proba(X))


def test_the_callers_arrays_are_neither_written_nor_kept():
    X, y = noisy_data()
    y, weight = y.astype(float), np.arange(120.0)
    for array in (X, y, weight):
        array.setflags(write=False)
    model = regressor(n_estimators=30, oob_score=True).fit(X, y, weight)
    assert not np.shares_memory(model._state.sample_weight, weight)


@pytest.mark.parametrize(("make", "ratio"), [(classifier, 4), (regressor, 3)])
def test_a_pickle_is_much_smaller_than_scikit_learns(make, ratio):
    X, y = noisy_data(2000)
    y = y > 0 if make is classifier else y + X[:, 1]
    ours = make(n_estimators=5).fit(X, y)
    theirs = getattr(ensemble, type(ours).__name__)(5, random_state=0).fit(X, y)
    assert len(pickle.dumps(theirs)) > ratio * len(pickle.dumps(ours))


def test_a_fit_keeps_attributes_that_are_not_its_own():
    model = classifier()
    model.set_by_a_subclass_ = 7
    assert model.fit(*noisy_data()).set_by_a_subclass_ == 7
