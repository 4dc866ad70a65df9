"""The estimators inside scikit-learn's own checks and tools."""

import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_param_validation,
    parametrize_with_checks,
)

import gpuforest
from tests.estimators.helpers import EXACT, classifier, noisy_data, regressor

NAMES = [
    "RandomForestClassifier",
    "RandomForestRegressor",
    "ExtraTreesClassifier",
    "ExtraTreesRegressor",
]
ESTIMATORS = [getattr(gpuforest, name)(n_estimators=5, n_jobs=1, device="cpu") for name in NAMES]


def excused(estimator):
    """scikit-learn excuses its own random forests from the same two."""
    reason = "a bootstrap sample of repeated rows is not one of weighted rows"
    checks = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    return dict.fromkeys(checks, reason) if estimator.bootstrap else {}


@parametrize_with_checks(ESTIMATORS, expected_failed_checks=excused)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS[:2], ids=NAMES[:2])
@pytest.mark.parametrize(
    "check", [check_dataframe_column_names_consistency, check_param_validation]
)
def test_further_checks_that_scikit_learn_applies_to_itself(estimator, check):
    check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("name", NAMES)
def test_every_parameter_has_scikit_learns_default_and_is_documented(name):
    ours = getattr(gpuforest, name)
    assert getattr(ensemble, name)().get_params().items() <= ours().get_params().items()
    assert ours(7).n_estimators == 7
    for parameter in inspect.signature(ours).parameters:
        assert f"\n{parameter} : " in ours.__doc__


@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
@pytest.mark.parametrize(
    "limit",
    [
        {"max_depth": 3},
        {"min_samples_leaf": 0.07},
        {"min_samples_split": 0.31},
        {"min_weight_fraction_leaf": 0.08},
        {"min_impurity_decrease": 0.01},
        {"max_leaf_nodes": 7},
        {"ccp_alpha": 0.01},
    ],
    ids=str,
)
def test_one_tree_is_scikit_learns(limit, criterion):
    rng = np.random.default_rng(1)
    X = rng.integers(0, 12, (300, 3)).astype(float)
    y, weight = X[:, 0] + X[:, 1] * rng.random(300) + 1, rng.uniform(0.5, 2, 300)
    parameters = EXACT | {"min_samples_leaf": 12, "criterion": criterion} | limit
    ours = regressor(**parameters).fit(X, y, weight)
    theirs = ensemble.RandomForestRegressor(**parameters).fit(X, y, weight)
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert_allclose(ours.feature_importances_, theirs.feature_importances_)
    assert_array_equal(ours.decision_path(X)[1], theirs.decision_path(X)[1])
    # scikit-learn numbers the nodes of a tree grown best first in the order that they were made.
    if "max_leaf_nodes" not in limit:
        assert_array_equal(ours.apply(X), theirs.apply(X))
        assert (ours.decision_path(X)[0] != theirs.decision_path(X)[0]).nnz == 0


def test_grid_search_over_a_pipeline_gives_the_same_in_processes():
    X, y = noisy_data()
    pipeline = make_pipeline(StandardScaler(), classifier(n_estimators=5))
    search = GridSearchCV(pipeline, {"randomforestclassifier__max_depth": [1, 3]}, cv=2)
    here, there = (clone(search).set_params(n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    assert_array_equal(here.cv_results_["mean_test_score"], there.cv_results_["mean_test_score"])
    assert here.best_score_ > 0.5


def test_calibration():
    X, y = noisy_data()
    calibrated = CalibratedClassifierCV(classifier(n_estimators=5), cv=2).fit(X, y)
    assert calibrated.score(X, y) > 0.6


@pytest.mark.parametrize("make", [classifier, regressor])
def test_partial_dependence_rises_with_the_signal(make):
    X, y = noisy_data()
    curve = partial_dependence(make().fit(X, y), X, [0], grid_resolution=3)["average"][-1]
    assert curve[0] < curve[1] < curve[2]


def test_feature_selectors_find_the_signal():
    X, y = noisy_data()
    for selector in (SelectFromModel(classifier()), RFE(regressor(), n_features_to_select=1)):
        assert_array_equal(selector.fit(X, y).get_support(indices=True), [0])


def test_a_fitted_model_has_a_notebook_representation():
    assert "RandomForestClassifier" in classifier().fit(*noisy_data())._repr_html_()
