import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.backends.cpu import predicting
from tests.estimators.helpers import classifier, noisy_data, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")


@pytest.mark.parametrize("voting", ["soft", "hard"])
@pytest.mark.parametrize("outputs", [1, 2])
def test_each_point_is_the_oob_score_of_a_smaller_forest(voting, outputs):
    X, y = noisy_data()
    y = np.column_stack([y, X[:, 1] > 0]) if outputs == 2 else y
    weight = np.arange(len(y)) % 4
    models = [
        classifier(n_estimators=trees, voting=voting, min_samples_leaf=4, oob_score=True)
        for trees in range(1, 9)
    ]
    expected = [1 - model.fit(X, y, weight).oob_score_ for model in models]
    assert_allclose(models[-1].oob_curve(X, y), expected, rtol=1e-14)


@pytest.mark.parametrize("kind", ["plain", "outputs", "offset", "last bit", "two scales"])
def test_each_point_is_the_squared_error_of_a_smaller_forest(kind):
    X, steps = noisy_data()
    y = {
        "plain": X[:, 0],
        "outputs": X[:, :2] * [1, 100],
        "offset": X[:, 0] + 1e10,
        "last bit": 0.1 + steps * np.spacing(0.1),
        "two scales": np.where(X[:, 1] > 0, 2.0**60, X[:, 0]),
    }[kind]
    X[:, 1] = X[:, 1] > 0
    models = [regressor(n_estimators=trees, oob_score=True).fit(X, y) for trees in range(1, 9)]
    expected = [np.nanmean((model.oob_prediction_ - y) ** 2) for model in models]
    assert_allclose(models[-1].oob_curve(X, y), expected, rtol=1e-10)


def test_the_curve_tracks_the_held_out_error():
    X, y = noisy_data(6000)
    model = classifier(n_estimators=40).fit(X[:2000], y[:2000])
    curve = model.oob_curve(X[:2000], y[:2000])
    assert curve[-1] < curve[0] - 0.03
    assert curve[-1] == pytest.approx(1 - model.score(X[2000:], y[2000:]), abs=0.03)


def test_coin_flips_give_chance():
    X, _ = noisy_data(2000)
    y = np.random.default_rng(1).random(2000) < 0.5
    model = classifier(n_estimators=25).fit(X, y)
    assert model.oob_curve(X, y)[-1] == pytest.approx(0.5, abs=0.04)
    assert_allclose(model.oob_permutation_importance(X, y).importances_mean, 0, atol=0.02)


def test_the_curve_is_nan_until_a_row_is_out_of_bag():
    X, y = noisy_data(1)
    assert np.isnan(regressor().fit(X, y).oob_curve(X, y)).all()


def test_threads_and_batches_do_not_change_a_bit(monkeypatch):
    X, _ = noisy_data(300)
    model = regressor().fit(X, X[:, 0])
    whole = model.oob_curve(X, X[:, 0])
    for name in ("ROWS_PER_CHUNK", "WALKERS_PER_THREAD", "WALKERS_PER_CALL"):
        monkeypatch.setattr(predicting, name, 50)
    assert_array_equal(model.set_params(n_jobs=3).oob_curve(X, X[:, 0]), whole)
