"""RandomForestQuantileRegressor, as users call it."""

import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse, stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuforest
from gpuforest import RandomForestQuantileRegressor
from gpuforest.analysis import neighbours
from gpuforest.analysis import quantiles as analysis
from tests import neighbours_oracle as oracle
from tests.estimators.helpers import DEFAULTS, assert_same_trees, regressor
from tests.estimators.test_scikit_learn import excused

LEVELS = [0.9, 0, 0.1, 0.5, 1]


def forest(**parameters):
    return RandomForestQuantileRegressor(**(DEFAULTS | parameters))


def truth(X):
    """The distribution of each row's y. The second column sets the noise."""
    return stats.norm(np.sin(6 * X[:, 0]), 0.05 + 2 * X[:, 1] ** 2)


def unequal_noise(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 3))
    return X, truth(X).rvs(random_state=rng)


def true_coverage(X, bounds):
    """Free of the noise of a test sample."""
    return np.diff(truth(X).cdf(bounds.T), axis=0).mean()


def covered(bounds, y):
    return (bounds[:, 0] <= y) & (y <= bounds[:, 1])


@parametrize_with_checks([forest(n_estimators=5)], expected_failed_checks=excused)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("weighted", [False, True])
def test_quantiles_are_meinshausens(device, weighted, monkeypatch):
    monkeypatch.setattr(neighbours, "PAIRS_PER_PIECE", 16)
    (X, y), new = unequal_noise(90), unequal_noise(9, seed=1)[0]
    X[::7, 0], y = np.nan, y.round(1)
    weight = np.arange(90) % 4 if weighted else np.ones(90)
    model = forest(n_estimators=4, device=device).fit(X, y, weight)
    kept = weight > 0
    sample = model.apply(X[kept]), y[kept], weight[kept]
    expected = [oracle.quantiles(*sample, query, LEVELS) for query in model.apply(new)]
    assert_array_equal(model.predict(new, LEVELS), expected)
    assert_array_equal(model.predict(new), np.array(expected)[:, 3])
    assert_array_equal(model.predict(sparse.csc_array(new), pd.Series(LEVELS)), expected)


def test_one_leaf_gives_the_weighted_quantiles_of_y():
    y, levels = np.array([4.0, 1, 3, 2]), [0, 0.1, 0.11, 0.3, 0.31, 0.6, 0.61, 1]
    model = forest(n_estimators=7).fit(np.zeros((4, 1)), y, sample_weight=y)
    assert_array_equal(model.predict([[0]], levels), [[1, 1, 2, 2, 3, 3, 4, 4]])


def test_quantiles_never_cross_and_the_trees_are_the_regressors():
    X, y = unequal_noise(300)
    model, plain = forest().fit(X, y), regressor(min_samples_leaf=3).fit(X, y)
    assert (np.diff(model.predict(X, np.linspace(0, 1, 41))) >= 0).all()
    assert_same_trees(model, plain)
    assert_array_equal(model.predict_mean(X), plain.predict(X))


@pytest.fixture(scope="module")
def large():
    return forest(n_estimators=100).fit(*unequal_noise(4000)), unequal_noise(3000, seed=1)[0]


@pytest.mark.parametrize("coverage", [0.5, 0.8, 0.9, 0.99])
def test_intervals_cover_new_rows_as_asked_and_follow_the_noise(large, coverage):
    model, X = large
    bounds = model.predict_interval(X, coverage)
    assert true_coverage(X, bounds) == pytest.approx(coverage, abs=0.02)
    width = bounds[:, 1] - bounds[:, 0]
    assert np.median(width[X[:, 1] < 0.2]) < np.median(width[X[:, 1] > 0.8]) / 3


def test_intervals_allow_for_the_few_trees_in_which_a_row_is_out_of_bag():
    X = unequal_noise(3000, seed=1)[0]
    bounds = forest(n_estimators=15).fit(*unequal_noise(8000)).predict_interval(X, 0.8)
    assert true_coverage(X, bounds) == pytest.approx(0.8, abs=0.02)


def test_intervals_cover_whole_numbers_and_stay_among_them():
    rng = np.random.default_rng(0)
    X = rng.random((8000, 2))
    y = rng.poisson(6 * X[:, 0])
    bounds = forest(n_estimators=100).fit(X[:3000], y[:3000]).predict_interval(X[3000:], 0.8)
    assert covered(bounds, y[3000:]).mean() == pytest.approx(0.8, abs=0.02)
    assert np.isin(bounds, y).all()


def test_intervals_stretch_beyond_too_few_neighbours():
    X, y = unequal_noise(3000)
    model = forest(n_estimators=1, min_samples_leaf=1).fit(X, y)
    new = unequal_noise(3000, seed=1)[0]
    assert true_coverage(new, model.predict(new, [0, 1])) < 0.4
    assert true_coverage(new, model.predict_interval(new)) == pytest.approx(0.9, abs=0.03)


def test_coverage_is_weighted_and_may_be_calibrated_on_a_part(monkeypatch):
    monkeypatch.setattr(analysis, "CALIBRATION_ROWS", 2000)
    y = np.random.default_rng(0).permutation(5000).astype(float)
    weight = np.where(y < 2500, 9.0, 1.0)
    model = forest(n_estimators=5).fit(np.zeros((5000, 1)), y, weight)
    inside = covered(model.predict_interval([[0]], 0.8), y)
    assert np.average(inside, weights=weight) == pytest.approx(0.8, abs=0.002)


def test_a_constant_target_has_an_interval_of_no_width():
    X = unequal_noise(50)[0]
    assert (forest().fit(X, np.full(50, 2.5)).predict_interval(X) == 2.5).all()


@pytest.mark.parametrize("coverage", [0.3, 0.95])
def test_intervals_are_the_same_on_the_gpu_and_stay_with_x(cupy, coverage):
    X, y = unequal_noise(80)
    weight = np.random.default_rng(0).random(80).round(1)
    expected = forest(n_estimators=6).fit(X, y, weight).predict_interval(X[:9], coverage)
    model = forest(n_estimators=6, device="cuda").fit(cupy.asarray(X), y, weight)
    for device in ("cuda", "cpu"):
        model.set_params(device=device)
        assert_array_equal(model.predict_interval(cupy.asarray(X[:9]), coverage).get(), expected)


def test_a_plain_forest_compiles_no_neighbour_kernel(emulate):
    emulate()
    X, y = unequal_noise(30)
    model = regressor(n_estimators=2, device="cuda").fit(X, y)
    model.predict(X)
    device = model._resident.place("cuda", 1).backend.device
    assert not any("neighbours" in stages for stages, _ in device._modules)


def test_a_refit_and_a_warm_start_answer_as_a_fresh_fit():
    X, y = unequal_noise(100)
    expected = forest().fit(X, y).predict_interval(X)
    model = forest(n_estimators=5).fit(X[:50], -y[:50])
    model.predict_interval(X, 0.9)
    model.fit(X, y).predict_interval(X, 0.9)
    model.set_params(n_estimators=15, warm_start=True).fit(X, y)
    with pytest.raises(ValueError, match="needs the same data"):
        model.fit(X, -y)
    y[:] = 0
    assert_array_equal(model.predict_interval(X), expected)


def test_it_saves_loads_and_pickles(tmp_path):
    X, y = unequal_noise(200)
    table = pd.DataFrame({"x": X[:, 0], "place": [f"p{int(40 * x)}" for x in X[:, 1]]})
    model = forest(oob_score=True, n_estimators=30).fit(table, y, np.arange(200) % 3)
    unused = len(pickle.dumps(model))
    expected = model.predict(table, LEVELS), model.predict_interval(table)
    assert len(pickle.dumps(model)) == unused
    model.save(tmp_path / "model")
    for copy in gpuforest.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert type(copy) is RandomForestQuantileRegressor
        assert_array_equal(copy.predict(table, LEVELS), expected[0])
        assert_array_equal(copy.predict_interval(table), expected[1])


@pytest.mark.parametrize(
    ("field", "damage", "complaint"),
    [
        ("y", lambda y: y[1:], "y has shape"),
        ("y", lambda y: y * np.nan, "y is out of range"),
        ("y", np.float32, "wrong type"),
        ("leaves", lambda leaves: leaves[:, 1:], "leaves has shape"),
        ("leaves", lambda leaves: leaves + 1, "leaves are out of range"),
        ("leaves", lambda leaves: leaves - 1, "leaves are out of range"),
        ("leaves", np.zeros_like, "holds none"),
    ],
)
def test_a_file_with_a_wrong_sample_is_refused(tmp_path, field, damage, complaint):
    model = forest().fit(*unequal_noise(40))
    sample = model._state.sample
    sample = replace(sample, **{field: damage(getattr(sample, field))})
    model._adopt(replace(model._state, sample=sample), model._forest).save(tmp_path / "model")
    with pytest.raises(gpuforest.ModelFileError, match=complaint):
        gpuforest.load(tmp_path / "model")


def test_what_cannot_be_answered_is_refused_by_name():
    X, y = unequal_noise(40)
    model = forest().fit(X, y)
    for levels in (5, -0.1, np.nan, [], [[0.5]], "mean", None, True, [0.5, 95]):
        with pytest.raises(ValueError, match="quantiles must be"):
            model.predict(X, levels)
    for coverage in (0, 1, 90, np.nan):
        with pytest.raises(ValueError, match="coverage must be between"):
            model.predict_interval(X, coverage)
    with pytest.raises(ValueError, match="needs about 99 out-of-bag rows"):
        model.predict_interval(X, 0.99)
    with pytest.raises(ValueError, match="bootstrap=True"):
        forest(bootstrap=False).fit(X, y).predict_interval(X)
    with pytest.raises(ValueError, match="takes one"):
        forest().fit(X, X)
    with pytest.raises(TypeError, match="no quantile forest"):
        model.to_sklearn()


def test_the_guide_runs(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib").use("agg")
    guide = (Path(__file__).parents[2] / "docs" / "quantiles.md").read_text(encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", guide, re.DOTALL)), names)
    assert (tmp_path / "intervals.png").stat().st_size > 5000
    assert names["bands"].shape == (200, 3)
    assert names["rows"].shape == (3, 5)
    assert names["suspects"][0] == 7
