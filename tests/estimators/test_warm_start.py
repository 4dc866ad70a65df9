import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from tests.estimators.helpers import assert_same_trees, classifier, noisy_data, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


def table_with_categories(rows=200):
    X, y = noisy_data(rows, 2)
    return pd.DataFrame({"x": X[:, 0], "shop": [f"s{row % 40}" for row in range(rows)]}), y


@pytest.mark.parametrize(
    ("make", "parameters"),
    [(classifier, {"class_weight": "balanced_subsample"}), (regressor, {"max_leaf_nodes": 5})],
)
def test_trees_added_later_are_those_grown_at_once(make, parameters, device):
    X, y = table_with_categories(100)
    parameters = parameters | {"oob_score": True, "device": device}
    at_once = make(n_estimators=5, **parameters).fit(X, y)
    model = make(n_estimators=2, warm_start=True, **parameters).fit(X, y)
    model = pickle.loads(pickle.dumps(model)).set_params(n_estimators=5).fit(X, y)
    assert_same_trees(model, at_once)
    assert model.oob_score_ == at_once.oob_score_


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0)])
def test_the_first_seed_is_kept_so_that_out_of_bag_results_hold(random_state):
    X, y = noisy_data()
    model = classifier(n_estimators=3, warm_start=True, random_state=random_state).fit(X, y)
    before = model.estimators_samples_
    model.set_params(n_estimators=6, oob_score=True).fit(X, y)
    assert_array_equal(model.estimators_samples_[:3], before)


def test_no_more_trees_warns_but_can_add_the_out_of_bag_score():
    X, y = noisy_data()
    model = classifier(warm_start=True).fit(X, y)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        model.set_params(oob_score=True).fit(X, y)
    assert model.oob_score_ == classifier(oob_score=True).fit(X, y).oob_score_
    with pytest.raises(ValueError, match="larger or equal"):
        model.set_params(n_estimators=3).fit(X, y)


def test_other_data_is_refused_where_rare_levels_would_give_its_targets_away():
    X, y = table_with_categories()
    model = classifier(n_estimators=3, warm_start=True).fit(X[:190], y[:190])
    with pytest.raises(ValueError, match="40 rare levels of column 'shop'"):
        model.set_params(n_estimators=6).fit(X, y)


def test_other_data_adds_trees_and_keeps_the_classes_and_encodings():
    X, y = table_with_categories(900)
    model = classifier(n_estimators=3, warm_start=True, oob_score=True).fit(X, y)
    leaves = model.apply(X)
    model.set_params(n_estimators=6, oob_score=False).fit(X[y > 0], y[y > 0])
    assert_array_equal(model.classes_, [0, 1, 2])
    assert_array_equal(model.apply(X)[:, :3], leaves)
    assert model.predict_proba(X)[:, 0].max() <= 0.5
    assert not hasattr(model, "oob_score_")
    assert not hasattr(model, "estimators_samples_")


@pytest.mark.parametrize(
    ("change", "rows", "weight"),
    [
        ({}, slice(None, None, -1), None),
        ({}, slice(100), None),
        ({}, slice(None), np.arange(120)),
        ({"max_samples": 0.5}, slice(None), None),
        ({"random_state": 1}, slice(None), None),
    ],
    ids=["reordered", "fewer", "weights", "max_samples", "random_state"],
)
def test_out_of_bag_results_are_refused_once_the_bags_differ(change, rows, weight):
    X, y = noisy_data()
    model = regressor(n_estimators=3, warm_start=True).fit(X, y)
    model.set_params(n_estimators=6, **change)
    with pytest.raises(ValueError, match="warm start"):
        model.set_params(oob_score=True).fit(X[rows], y[rows], weight)
    model.set_params(oob_score=False).fit(X[rows], y[rows], weight)
    with pytest.raises(ValueError, match="warm start"):
        model._training_data(X[rows], y[rows])
    with pytest.raises(ValueError, match="warm start"):
        model.set_params(n_estimators=9, oob_score=True).fit(X[rows], y[rows], weight)


def test_what_the_fitted_trees_cannot_share_is_refused():
    X, y = noisy_data()
    model = classifier(n_estimators=2, warm_start=True).fit(X, y).set_params(n_estimators=4)
    for arguments, message in [
        ((X[:, :2], y), "expecting 4 features"),
        ((X, y + 1), "classes that the fitted trees do not know"),
        ((X, np.c_[y, y]), "2 outputs"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*arguments)
    with pytest.raises(ValueError, match="categorical_features"):
        model.set_params(categorical_features=[0]).fit(X, y)
    with pytest.raises(ValueError, match="criterion"):
        model.set_params(criterion="entropy").fit(X, y)
