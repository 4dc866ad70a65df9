from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.analysis.impurity import impurity_importances
from gpuforest.forest import Forest
from tests.sklearn_forests import CASES, chain, fit_case, from_sklearn


@pytest.mark.parametrize(("criterion", "n_outputs"), CASES)
def test_equals_scikit_learn(criterion, n_outputs, monkeypatch):
    monkeypatch.setattr("gpuforest.analysis.nodes.NODES_PER_PART", 700)
    model, X = fit_case(criterion, n_outputs)
    importances = impurity_importances(from_sklearn(model), criterion, n_outputs, X.shape[1])
    assert_allclose(importances, model.feature_importances_, rtol=1e-10)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("criterion", ["squared_error", "poisson"])
@pytest.mark.parametrize("unit", [1e-300, 1e148])
@pytest.mark.parametrize("weight_unit", [1e-300, 1e148])
def test_units_change_nothing(criterion, unit, weight_unit):
    model, X = fit_case(criterion, 1, max_depth=4)
    forest = from_sklearn(model)
    forest = replace(
        forest, values=forest.values * unit, leaf_weight=forest.leaf_weight * weight_unit
    )
    importances = impurity_importances(forest, criterion, 1, X.shape[1])
    assert_allclose(importances, model.feature_importances_)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("criterion", "n_outputs"), CASES)
def test_finite_under_wildly_unequal_weights(criterion, n_outputs):
    model, X = fit_case(criterion, n_outputs)
    forest = from_sklearn(model)
    weight = 10 ** np.random.default_rng(0).uniform(-320, 150, len(forest.leaf_weight))
    forest = replace(forest, leaf_weight=weight)
    importances = impurity_importances(forest, criterion, n_outputs, X.shape[1])
    assert importances.min() >= 0
    assert importances.sum() == pytest.approx(1)


def test_trees_that_gain_nothing_count_for_nothing():
    useless = replace(chain(2), values=np.full((3, 1), 0.1), feature=np.ones(2, dtype=np.int32))
    for trees, expected in ([[chain(0)], 0], [[useless], 0], [[chain(0), useless, chain(5)], 1]):
        importances = impurity_importances(Forest.concatenate(trees), "squared_error", 1, 2)
        assert_array_equal(importances, [expected, 0])
