import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.exceptions import NotFittedError

import gpuforest
from gpuforest.backends.cpu import cells, permuting
from tests import importance_oracle as oracle
from tests.estimators.helpers import classifier, noisy_data, regressor

METRICS = ["misclassification", "brier", "squared_error"]


def model_for(metric, **parameters):
    return (regressor if metric == "squared_error" else classifier)(**parameters)


def assert_same_result(result, other):
    assert result.keys() == other.keys()
    for name in result:
        np.testing.assert_equal(result[name], other[name], err_msg=name)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("case", ["plain", "weights", "outputs", "groups", "mixed leaves"])
def test_equals_permuting_a_copy_of_the_rows(metric, case):
    X, y = noisy_data(90, 5)
    rng = np.random.default_rng(1)
    X[rng.random(X.shape) < 0.1] = np.nan
    weight = 2.0 ** rng.uniform(-30, 30, 90) if case == "weights" else None
    groups = [[3, 0], [1], [1, 2, 0], [0]] if case == "groups" else None
    y = np.column_stack([y, X[:, 1] > 0]) if case == "outputs" else y
    y = y + rng.normal(size=y.shape) if metric == "squared_error" else y
    leaf = 5 if case in ("mixed leaves", "outputs") else 1
    model = model_for(metric, n_estimators=3, min_samples_leaf=leaf).fit(X, y, weight)

    result = model.oob_permutation_importance(X, y, groups=groups, metric=metric)

    by_tree, by_class = oracle.importances(model, X, y, metric, groups, weight)
    assert by_tree.any()
    close = {"rtol": 1e-9, "atol": 1e-11}
    assert_allclose(result.importances, by_tree, **close)
    assert_allclose(result.importances_mean, by_tree.mean(axis=1), **close)
    assert_allclose(result.importances_std, by_tree.std(axis=1), **close)
    found = result.get("class_importances_mean", [])
    for means, expected in zip(
        found if isinstance(found, list) else [found], by_class, strict=True
    ):
        assert_allclose(means, expected, **close)


@pytest.mark.parametrize("outlier", [1e10, 1e20])
def test_a_wild_target_does_not_round_other_errors_away(outlier):
    X, _ = noisy_data(80, 3)
    y = X[:, 0] + X[:, 1]
    X[0], y[0] = 50, outlier
    model = regressor(n_estimators=6).fit(X, y)
    expected, _ = oracle.importances(model, X, y, "squared_error")
    assert ((np.abs(expected) > 0) & (np.abs(expected) < 10)).any()
    assert_allclose(model.oob_permutation_importance(X, y).importances, expected, rtol=1e-7)


@pytest.mark.parametrize("power", [-400, 490])
def test_the_unit_of_y_only_scales_the_result(power):
    X, y = noisy_data()
    plain = regressor().fit(X, y).oob_permutation_importance(X, y)
    y = y * 2.0**power
    scaled = regressor().fit(X, y).oob_permutation_importance(X, y)
    for name in ("importances", "importances_mean", "importances_std"):
        assert_array_equal(scaled[name], np.ldexp(plain[name], 2 * power))


@pytest.mark.parametrize("count", [0, 1, 2, 3, 16, 17, 1000])
def test_the_shuffle_gives_each_rank_its_own_place(count):
    places = permuting.shuffled(np.array([7], dtype=np.uint64), count)
    assert sorted(places) == list(range(count))
    assert places.tolist() == [oracle.place_of(7, count, rank) for rank in range(count)]


def test_donors_are_unrelated_to_the_order_of_the_rows():
    count, ranks = 2000, np.arange(2000)
    for key in np.arange(5, dtype=np.uint64)[:, None]:
        places = permuting.shuffled(key, count)
        for shift in (1, 45, 1000):
            donors = np.argsort(places)[(places + shift) % count]
            assert abs(np.corrcoef(ranks, donors)[0, 1]) < 0.08


@pytest.mark.parametrize("metric", METRICS)
def test_planted_signal_ranks_first(metric):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 20))
    y = 2 * X[:, 13] + X[:, 4] + 0.3 * rng.normal(size=800)
    y = y if metric == "squared_error" else y > 0
    result = model_for(metric).fit(X, y).oob_permutation_importance(X, y, metric=metric)
    assert np.argsort(-result.importances_mean)[:2].tolist() == [13, 4]


def test_continuous_noise_gets_about_zero_although_impurity_favours_it():
    rng = np.random.default_rng(0)
    signal = rng.random(3000) < 0.5
    X, y = np.column_stack([signal, rng.normal(size=3000)]), signal ^ (rng.random(3000) < 0.25)
    model = classifier().fit(X, y)
    assert model.feature_importances_[1] > 2 * model.feature_importances_[0]
    of_signal, of_noise = model.oob_permutation_importance(X, y).importances_mean
    assert of_signal > 0.1
    assert abs(of_noise) < 0.02


def test_class_means_show_which_class_a_feature_finds():
    X = np.random.default_rng(0).normal(size=(900, 2))
    y = np.where(X[:, 0] > 0.5, "c", np.where(X[:, 1] > 0, "a", "b"))
    result = classifier(max_features=None).fit(X, y).oob_permutation_importance(X, y)
    assert_allclose(result.class_importances_mean, [[0.3, 0.3, 0.7], [0.5, 0.5, 0]], atol=0.06)


def test_a_group_reveals_what_its_copies_hide():
    X, y = noisy_data(500, 8)
    X[:, 1:5] = X[:, :1]
    model = classifier().fit(X, y)
    alone = model.oob_permutation_importance(X, y)
    grouped = model.oob_permutation_importance(X, y, groups=[range(5), [6]])
    assert grouped.importances_mean[0] > 2 * alone.importances_mean.max()
    assert_array_equal(grouped.importances[1], alone.importances[6])
    assert grouped.feature_names.tolist() == ["x0 + x1 + x2 + x3 + x4", "x6"]


def test_a_table_gets_one_named_entry_for_each_column():
    rng = np.random.default_rng(0)
    town = rng.integers(60, size=1500)
    ids = np.strings.add("c", rng.integers(700, size=1500).astype(str))
    X = pd.DataFrame({"id": ids, "town": pd.Categorical(town), "age": rng.normal(size=1500)})
    y = town % 2 ^ (rng.random(1500) < 0.1)
    model = classifier().fit(X, y)
    result = model.oob_permutation_importance(X, y)
    assert result.feature_names.tolist() == ["id", "town", "age"]
    assert_allclose(result.importances_mean, [0, 0.3, 0], atol=0.04)
    grouped = model.oob_permutation_importance(X, y, groups={"who": ["id", 2], "where": "town"})
    assert grouped.feature_names.tolist() == ["who", "where"]
    assert_array_equal(grouped.importances[1], result.importances[1])


def test_rows_of_weight_zero_change_nothing():
    X, y = noisy_data()
    weight = np.arange(len(y)) % 3
    kept = weight > 0
    result = classifier().fit(X, y, weight).oob_permutation_importance(X, y)
    without = classifier().fit(X[kept], y[kept], weight[kept])
    assert_same_result(result, without.oob_permutation_importance(X[kept], y[kept]))


def unaligned(X):
    return np.frombuffer(b"?" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "Fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "backwards": lambda X: X[::-1].copy()[::-1],
    "unaligned": unaligned,
    "int8": lambda X: X.astype(np.int8),
    "float16": lambda X: X.astype(np.float16),
    "csr": sparse.csr_array,
    "csc": sparse.csc_matrix,
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("stays_sparse", [False, True])
def test_any_layout_gives_the_same_result(layout, stays_sparse, monkeypatch):
    if stays_sparse:
        monkeypatch.setattr(cells, "FEW_CELLS", 0)
        monkeypatch.setattr(cells, "CELLS_PER_STORED_CELL", 0)
    X, y = noisy_data()
    X = X.round()
    model = classifier(n_estimators=4).fit(X, y, np.arange(len(y)) % 5)
    result = model.oob_permutation_importance(LAYOUTS[layout](X), y)
    assert_same_result(result, model.oob_permutation_importance(X, y))


@pytest.mark.parametrize("metric", METRICS)
def test_threads_and_batches_do_not_change_a_bit(metric, monkeypatch):
    X, y = noisy_data(300)
    model = model_for(metric, min_samples_leaf=2).fit(X, y, 1 + X[:, 1] ** 2)
    whole = model.oob_permutation_importance(X, y, metric=metric)
    for name, size in {"ROWS_PER_BATCH": 700, "WALKERS_PER_PIECE": 50}.items():
        monkeypatch.setattr(permuting, name, size)
    monkeypatch.setattr(permuting, "VALUES_PER_PIECE", 40)
    model.set_params(n_jobs=3)
    assert_same_result(model.oob_permutation_importance(X, y, metric=metric), whole)


def test_a_loaded_model_gives_the_same_result(tmp_path):
    X, y = noisy_data()
    model = classifier(class_weight="balanced").fit(X, y, 1 + y)
    model.save(tmp_path / "model")
    result = gpuforest.load(tmp_path / "model").oob_permutation_importance(X, y)
    assert_same_result(result, model.oob_permutation_importance(X, y))


def test_a_tree_without_out_of_bag_rows_is_left_out():
    X, y = noisy_data(3)
    model = regressor(n_estimators=30).fit(X, X[:, 0])
    result = model.oob_permutation_importance(X, X[:, 0])
    drew_all = [len(set(rows)) == 3 for rows in model.estimators_samples_]
    assert any(drew_all)
    assert np.isnan(result.importances).all(axis=0).tolist() == drew_all
    assert np.isfinite(result.importances_mean).all()
    with pytest.raises(ValueError, match="No tree has an out-of-bag row"):
        regressor().fit(X[:1], y[:1]).oob_permutation_importance(X[:1], y[:1])


@pytest.mark.parametrize("method", ["oob_permutation_importance", "oob_curve"])
def test_other_data_and_forests_without_bags_are_refused(method):
    X, y = noisy_data()
    measure = getattr(classifier().fit(X, y), method)
    for other in ((X[::-1], y[::-1]), (X[:-1], y[:-1]), (X + 1, y), (X, y[::-1])):
        with pytest.raises(ValueError, match="not the training data"):
            measure(*other)
    with pytest.raises(ValueError, match="bootstrap"):
        getattr(classifier(bootstrap=False).fit(X, y), method)(X, y)
    with pytest.raises(NotFittedError):
        getattr(classifier(), method)(X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"metric": "squared_error"}, "metric must be one of"),
        ({"groups": "x0"}, "must be a dict or a list"),
        ({"groups": []}, "at least one group"),
        ({"groups": {"empty": []}}, "at least one column"),
        ({"groups": [[4]]}, "holds 4"),
        ({"groups": [[-1]]}, "holds -1"),
        ({"groups": [["age"]]}, "holds 'age'"),
        ({"groups": [[True, False, True, False]]}, "holds True"),
        ({"groups": [0, 0, 1, 1]}, "not a label for each column"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    X, y = noisy_data()
    with pytest.raises(ValueError, match=message):
        classifier(n_estimators=1).fit(X, y).oob_permutation_importance(X, y, **arguments)


def test_verbose_shows_a_progress_bar(capsys):
    X, y = noisy_data()
    model = classifier().fit(X, y)
    model.oob_permutation_importance(X, y)
    assert capsys.readouterr().err == ""
    model.set_params(verbose=1).oob_permutation_importance(X, y, groups=[[0], [0, 1]])
    assert "30/30" in capsys.readouterr().err
