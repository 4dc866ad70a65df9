import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.metrics import accuracy_score, mean_absolute_error, r2_score

from tests.estimators.helpers import classifier, column, noisy_data, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


def by_hand(model, X):
    """Average, row by row, the leaves of the trees that did not draw the row."""
    forest, samples = model._forest, model.estimators_samples_
    leaves = model._leaves(model._matrix(X)) + forest.leaf_start[:-1]
    expected = np.full((len(leaves), forest.n_channels), np.nan)
    for row in range(len(leaves)):
        if trees := [tree for tree, drawn in enumerate(samples) if row not in drawn]:
            expected[row] = forest.leaf_values(leaves[row, trees]).mean(axis=0)
    return expected


@pytest.mark.parametrize("container", [np.asarray, sparse.csc_array])
@pytest.mark.parametrize("weight", [None, np.arange(120) % 3], ids=["plain", "some_zero"])
@pytest.mark.parametrize("make", [classifier, regressor])
def test_predictions_and_score_match_a_naive_loop(make, weight, container, device):
    X, y = noisy_data()
    model = make(n_estimators=4, max_depth=3, oob_score=True, device=device)
    with pytest.warns(UserWarning, match="drawn by every tree"):
        model.fit(container(X), y, weight)
    expected = by_hand(model, X)
    scored = ~np.isnan(expected[:, 0]) & (weight is None or weight > 0)
    assert 0 < scored.sum() < len(X)
    if make is classifier:
        assert_allclose(model.oob_decision_function_, expected)
        assert model.oob_score_ == accuracy_score(y[scored], expected[scored].argmax(axis=1))
    else:
        assert_allclose(model.oob_prediction_, expected[:, 0])
        assert model.oob_score_ == pytest.approx(r2_score(y[scored], expected[scored]))


def test_samples_are_the_users_rows_and_never_those_of_weight_zero():
    X, y = noisy_data()
    model = regressor(max_samples=50).fit(X, y, np.arange(120) % 2)
    assert_array_equal(np.array(model.estimators_samples_) % 2, np.ones((15, 50)))
    assert_array_equal(regressor(bootstrap=False).fit(X, y).estimators_samples_[3], np.arange(120))


@pytest.mark.parametrize("make", [classifier, regressor])
def test_a_callable_is_given_the_users_own_targets(make):
    X, y = noisy_data()
    y = np.array([-7, 2, 900])[y]
    model = make(n_estimators=40, oob_score=mean_absolute_error).fit(X, y)
    values = model._state.oob_values
    predicted = model.classes_[values.argmax(axis=1)] if make is classifier else values
    assert model.oob_score_ == mean_absolute_error(y, predicted)


def test_several_outputs_have_scikit_learns_shapes():
    X, y = noisy_data()
    both = np.c_[y > 0, y > 1]
    model = classifier(n_estimators=40, oob_score=True).fit(X, both)
    assert model.oob_decision_function_.shape == (120, 2, 2)
    assert model.oob_score_ == accuracy_score(both, model.oob_decision_function_.argmax(axis=1) > 0)
    ragged = model.fit(X, np.c_[y, y > 1]).oob_decision_function_
    assert [part.shape for part in ragged] == [(120, 3), (120, 2)]
    assert regressor(oob_score=True).fit(X, both).oob_prediction_.shape == (120, 2)


def test_hard_voting_counts_votes():
    model = classifier(n_estimators=2, max_depth=1, voting="hard", oob_score=True)
    shares = model.fit(*noisy_data()).oob_decision_function_
    assert set(shares[~np.isnan(shares)]) <= {0, 0.5, 1}


def test_with_no_row_out_of_bag_the_score_is_nan():
    assert np.isnan(classifier(oob_score=True).fit([[1.0]], [0]).oob_score_)


@pytest.mark.parametrize("make", [classifier, regressor])
def test_few_perfect_trees_score_one(make, device):
    side = np.random.default_rng(0).integers(0, 2, 600)
    model = make(n_estimators=3, oob_score=True, device=device).fit(column(1.0 * side), side + 40)
    assert model.oob_score_ > 0.99


def test_balanced_weights_leave_the_rare_class_a_prediction(device):
    y = np.repeat([0, 1], [1960, 40])
    model = classifier(n_estimators=50, oob_score=True, class_weight="balanced", device=device)
    assert model.fit(column(1.0 * y), y).oob_decision_function_[y == 1, 1].min() > 0.95


def test_the_score_tracks_held_out_accuracy_and_is_chance_on_coin_flips():
    X, y = noisy_data(4000)
    model = classifier(n_estimators=30, oob_score=True).fit(X[:2000], y[:2000])
    assert model.oob_score_ == pytest.approx(model.score(X[2000:], y[2000:]), abs=0.04)
    coins = np.random.default_rng(1).integers(0, 2, 2000)
    assert model.fit(X[:2000], coins).oob_score_ == pytest.approx(0.5, abs=0.04)
