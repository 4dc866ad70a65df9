"""The training data is known again, and turned back into exactly what the trees saw."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest.backends.selection import select_backend
from tests.estimators.helpers import classifier, noisy_data, regressor


@pytest.mark.parametrize("make", [classifier, regressor])
def test_the_recovered_data_grows_the_same_trees(make):
    X, y = noisy_data(300, 1)
    table = pd.DataFrame({"x": X[:, 0], "shop": [f"s{row % 50}" for row in range(300)]})
    model = make(n_estimators=2).fit(table, y, sample_weight=np.arange(300) % 3)
    data = model._training_data(table, y)
    assert data.matrix.shape == (200, 2)
    again = model._grow(select_backend("cpu", 1), model._state, data, range(2)).to_host()
    assert_array_equal(again.threshold, model._forest.threshold)
    assert_array_equal(again.values, model._forest.values)


def test_the_container_does_not_matter():
    X, y = noisy_data()
    X = np.where(X > 1, np.nan, np.rint(X))
    model = classifier(n_estimators=1).fit(X, y)
    other_nans = np.where(np.isnan(X), -np.nan, X)
    for same in (
        np.asfortranarray(X, np.float32),
        sparse.coo_array(X),
        pd.DataFrame(X),
        other_nans,
    ):
        assert model._training_data(same, list(y)).bags.rows == len(X)


@pytest.mark.parametrize("make", [classifier, regressor])
@pytest.mark.parametrize("weighted", [False, True])
def test_other_data_is_refused(make, weighted):
    X, y = noisy_data(40_000)
    weight = np.arange(len(y)) % 5 if weighted else None
    model = make(n_estimators=1, max_depth=1).fit(X, y, weight)
    swapped = np.arange(len(y))
    pair = [1, next(row for row in range(2, 99) if y[row] != y[1] and row % 5)]
    swapped[pair] = pair[::-1]
    by_class = np.arange(len(y))
    by_class[y == 0] = by_class[y == 0][::-1]
    for rows in (swapped, by_class, slice(100), slice(None, None, -1)):
        with pytest.raises(ValueError, match="not the training data"):
            model._training_data(X[rows], y[rows])
    for other in (X * 2, X[:, ::-1]):
        with pytest.raises(ValueError, match="not the training data"):
            model._training_data(other, y)


def test_a_fit_without_bootstrap_has_no_out_of_bag_rows():
    X, y = noisy_data()
    model = classifier(bootstrap=False).fit(X, y)
    with pytest.raises(ValueError, match="bootstrap=True"):
        model._training_data(X, y)
    assert not model._training_data(X, y, need_out_of_bag=False).bags.bootstrap


@pytest.mark.parametrize("class_weight", [None, "balanced", "balanced_subsample", {0: 2}])
def test_the_state_holds_nothing_per_row(class_weight):
    state = classifier(class_weight=class_weight).fit(*noisy_data())._state
    assert all(np.size(value) < 10 for value in vars(state).values())
