"""Each parameter does what it says, or is refused by name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from gpuforest import ExtraTreesClassifier, ExtraTreesRegressor, limits
from tests.estimators.helpers import assert_same_trees, classifier, column, noisy_data, regressor


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": [1, 0, 0, 0]}, "monotonic_cst is not supported"),
        ({"criterion": "absolute_error"}, "absolute_error' is not supported"),
        ({"criterion": "gini"}, "criterion"),
        ({"bootstrap": False, "max_samples": 0.5}, "max_samples"),
        ({"bootstrap": False, "oob_score": True}, "bootstrap=True"),
        ({"n_estimators": limits.MAX_TREES + 1}, "n_estimators"),
        ({"max_bins": limits.MAX_BINS + 1}, "max_bins"),
        ({"max_samples": limits.MAX_DRAWS_PER_ROW + 1.0}, "limit on max_samples"),
        ({"max_samples": 1e308}, "limit on max_samples"),
        ({"min_impurity_decrease": np.nan}, "min_impurity_decrease"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"device": "tpu"}, "device"),
    ],
    ids=str,
)
def test_bad_parameters_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        regressor(**parameters).fit(*noisy_data())


@pytest.mark.parametrize(
    ("X", "name"),
    [
        (np.broadcast_to(0.0, (limits.MAX_ROWS + 1, 1)), "rows"),
        (sparse.csr_array((2, limits.MAX_FEATURES + 1)), "features"),
    ],
    ids=["rows", "features"],
)
def test_x_past_a_limit_is_refused_before_it_is_read(X, name):
    with pytest.raises(ValueError, match=f"limit on {name}"):
        regressor().fit(X, [0, 1])


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"max_features": "sqrt"}, {"max_features": 4}),
        ({"max_features": "log2"}, {"max_features": 4}),
        ({"max_features": 0.3}, {"max_features": 6}),
        ({"max_features": 1000}, {"max_features": None}),
        ({"max_samples": 0.5}, {"max_samples": 30}),
        ({"max_samples": 2.0}, {"max_samples": 120}),
        ({"max_depth": 10**12, "max_leaf_nodes": 10**12}, {}),
        ({"min_samples_split": 10**12}, {"min_samples_leaf": 10**12}),
        ({"criterion": "log_loss"}, {"criterion": "entropy"}),
        ({"n_estimators": np.int64(3), "max_depth": np.uint8(2)}, {"max_depth": 2}),
    ],
    ids=str,
)
def test_equivalent_spellings_grow_the_same_trees(given, meant):
    X, y = noisy_data(60, 20)
    models = (classifier(**({"n_estimators": 3} | spelling)) for spelling in (given, meant))
    assert_same_trees(*(model.fit(X, y) for model in models))


def test_max_bins_limits_the_values_told_apart():
    x = np.arange(100.0)
    model = regressor(n_estimators=1, bootstrap=False, max_bins=4).fit(column(x), x)
    assert len(np.unique(model.predict(column(x)))) == 4


def test_extra_trees_draw_thresholds_uniformly_in_the_values():
    x = np.r_[np.linspace(0, 1, 50), 100]
    model = ExtraTreesRegressor(200, max_depth=1, random_state=0, device="cpu").fit(column(x), x)
    assert_allclose(np.quantile(model._forest.threshold, [0.25, 0.75]), [25, 75], atol=10)


def test_hard_voting_gives_each_tree_one_vote(device):
    X, y = noisy_data()
    model = classifier(n_estimators=5, max_depth=2, device=device).fit(X, y)
    leaves = model._leaves(model._matrix(X))
    votes = model._forest.leaf_values((leaves + model._forest.leaf_start[:-1]).ravel()).argmax(1)
    shares = np.eye(3)[votes.reshape(len(X), 5)].mean(axis=1)
    assert not np.allclose(model.predict_proba(X), shares)
    assert_allclose(model.set_params(voting="hard").predict_proba(X), shares)
    assert_array_equal(model.predict(X), shares.argmax(axis=1))
    with pytest.raises(ValueError, match="voting"):
        model.set_params(voting="loud").predict(X)


def test_only_verbose_shows_progress(capsys):
    classifier().fit(*noisy_data())
    assert capsys.readouterr() == ("", "")
    classifier(verbose=1).fit(*noisy_data())
    assert "15/15" in capsys.readouterr().err


@pytest.mark.parametrize(
    "model",
    [
        classifier(class_weight="balanced_subsample", max_leaf_nodes=6, oob_score=True),
        regressor(criterion="poisson", ccp_alpha=0.01, max_samples=0.7),
        ExtraTreesClassifier(criterion="entropy", class_weight="balanced", random_state=0),
        ExtraTreesRegressor(min_weight_fraction_leaf=0.05, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
@pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")
def test_both_back_ends_agree_with_weights_and_two_outputs(model, cupy):
    X, y = noisy_data(80)
    X[::7, 1] = np.nan
    y, weight = np.c_[y, X[:, 2] > 0], np.arange(80) % 4 * 0.3
    on_cpu, on_gpu = (
        type(model)(**model.get_params() | {"n_estimators": 3, "device": device}).fit(X, y, weight)
        for device in ("cpu", "cuda")
    )
    assert on_gpu.device_.startswith("cuda:")
    assert_same_trees(on_cpu, on_gpu)
    assert_array_equal(on_cpu.predict(X), on_gpu.predict(X))
    assert_array_equal(on_cpu.apply(X), on_gpu.apply(X))
    assert_array_equal(on_cpu._state.oob_values, on_gpu._state.oob_values)


def test_narrow_numpy_integers_mean_what_python_integers_do():
    counts = {"n_estimators": 3, "max_leaf_nodes": 5, "max_samples": 100, "max_bins": 100}
    narrow = {name: np.uint8(count) for name, count in counts.items()}
    assert_same_trees(*(classifier(**given).fit(*noisy_data()) for given in (narrow, counts)))


@pytest.mark.parametrize(
    ("name", "value"), [("device", None), ("device", 0), ("n_jobs", 0), ("n_jobs", 1.5)]
)
def test_a_bad_setting_after_the_fit_is_named_when_predicting(name, value):
    model = classifier().fit([[0], [1]], [0, 1]).set_params(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.predict([[0]])
