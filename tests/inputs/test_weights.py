import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.utils.class_weight import compute_sample_weight

from gpuforest import limits
from tests.estimators.helpers import assert_same_trees, classifier, column, noisy_data, regressor


@pytest.mark.parametrize("bootstrap", [True, False])
def test_rows_with_zero_weight_have_no_influence(bootstrap, device):
    X = np.random.default_rng(0).normal(size=(200, 2))
    y, weight = np.full(200, -1000.0), np.zeros(200)
    y[[5, 90, 170]], weight[[5, 90, 170]] = [10, 11, 12], 1
    model = regressor(n_estimators=100, bootstrap=bootstrap, device=device).fit(X, y, weight)
    assert_allclose(model.predict(X), 11, atol=1.001)


def test_zero_weights_are_the_same_as_dropping_the_rows():
    X, y = noisy_data(400, 1)
    table = pd.DataFrame({"x": X[:, 0], "shop": [f"s{row % 70}" for row in range(400)]})
    weight = np.arange(400) % 2 * 1.5
    kept = weight > 0
    weighted = classifier(max_samples=0.5).fit(table, y, weight)
    dropped = classifier(max_samples=0.5).fit(table[kept], y[kept], weight[kept])
    assert_array_equal(weighted.predict_proba(table), dropped.predict_proba(table))


def test_weights_spanning_many_magnitudes_give_finite_results(device):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1000, 3))
    y = np.sign(X[:, 0]) + rng.uniform(-0.2, 0.2, len(X))
    weight = 10.0 ** rng.uniform(-20, 4, len(X))
    model = regressor(n_estimators=5, bootstrap=False, device=device).fit(X, y, weight)
    assert_allclose(model.feature_importances_.sum(), 1, atol=1e-5)
    assert model.feature_importances_[0] > 0.8
    assert np.abs(model.predict(X)).max() <= 1.2001


@pytest.mark.parametrize(
    ("class_weight", "outputs"),
    [({0: 4, 2: 0.5}, 1), ("balanced", 1), ("balanced", 2), ([{0: 3}, {1: 2}], 2)],
    ids=str,
)
def test_class_weights_are_scikit_learns_sample_weights(class_weight, outputs):
    X, y = noisy_data()
    y = y if outputs == 1 else np.c_[y, X[:, 1] > 1]
    targets = classifier(class_weight=class_weight).fit(X, y)._training_data(X, y).targets
    assert_allclose(targets.weight, compute_sample_weight(class_weight, y))


@pytest.mark.parametrize(
    ("class_weight", "bootstrap", "weight"),
    [
        ("balanced", False, np.arange(120)),
        ("balanced_subsample", False, None),
        ("balanced_subsample", True, None),
    ],
)
def test_balancing_gives_each_class_the_same_total(class_weight, bootstrap, weight):
    y = np.repeat(["a", "b", "c"], [90, 20, 10])
    model = classifier(class_weight=class_weight, bootstrap=bootstrap)
    assert_allclose(model.fit(np.zeros((120, 1)), y, weight).predict_proba([[0]]), 1 / 3)


def test_a_class_of_no_weight_is_listed_but_never_predicted():
    X, y = noisy_data()
    for model in (
        classifier(class_weight={1: 0}).fit(X, y),
        classifier(class_weight="balanced").fit(X, y, y != 1),
    ):
        assert_array_equal(model.classes_, [0, 1, 2])
        assert_array_equal(model.predict_proba(X)[:, 1], 0)
        assert not np.isin(model.estimators_samples_, np.flatnonzero(y == 1)).any()


def test_keys_that_look_like_numbers_are_matched_as_they_are():
    model = classifier(class_weight={"0": 1, "1": 3, "spare": 9}, bootstrap=False)
    assert_allclose(model.fit(column([0, 0]), ["0", "1"]).predict_proba([[0]]), [[0.25, 0.75]])


def test_weights_of_one_are_no_weights():
    X, y = noisy_data()
    assert_same_trees(classifier().fit(X, y, np.ones(120)), classifier().fit(X, y))


@pytest.mark.parametrize(
    ("class_weight", "weight", "message"),
    [
        (None, [1, -1], "Negative values in sample_weight"),
        (None, [1, np.nan], "NaN"),
        (None, [1, None], "NaN"),
        (None, [0, 0], "zero"),
        (None, [1, 1, 1], "shape"),
        (None, [1, 10 * limits.MAX_WEIGHT], "limit on sample_weight"),
        ({0: 1e100}, [1e100, 1], "limit on sample_weight times class_weight"),
        ({0: -1}, None, "Negative values in class_weight"),
        ({0: 0}, [1, 0], "zero"),
        ({"1": 5}, None, "not a class"),
        ([{}, {}], None, "one dict for each"),
        ("balanced", [0, 0], "zero"),
    ],
)
def test_bad_weights_are_refused(class_weight, weight, message):
    with pytest.raises(ValueError, match=message):
        classifier(class_weight=class_weight).fit(column([0, 1]), [0, 1], weight)
