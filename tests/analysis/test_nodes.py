from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.analysis.nodes import Nodes, decision_path, preorder_ids
from gpuforest.backends.cpu.predicting import CpuTrees
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix
from tests.sklearn_forests import CASES, chain, fit_case, from_sklearn


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr("gpuforest.analysis.nodes.NODES_PER_PART", 700)
    monkeypatch.setattr("gpuforest.analysis.nodes.VALUES_PER_TILE", 3000)


@pytest.mark.parametrize(("criterion", "n_outputs"), CASES)
def test_inner_nodes_equal_scikit_learns(criterion, n_outputs):
    model, _ = fit_case(criterion, n_outputs, min_samples_leaf=2)
    trees = [estimator.tree_ for estimator in model.estimators_]
    nodes = Nodes(from_sklearn(model))

    def expected(name):
        return np.concatenate([getattr(tree, name) for tree in trees])[nodes.preorder]

    assert_array_equal(nodes.rows, expected("n_node_samples"))
    assert_allclose(nodes.weight, expected("weighted_n_node_samples"))
    assert_allclose(nodes.impurity(criterion, n_outputs), expected("impurity"), atol=1e-11)
    values = np.hstack([expected("value")[:, i, :n] for i, n in enumerate(trees[0].n_classes)])
    assert_allclose(nodes.values(np.arange(nodes.n_nodes)), values, atol=1e-12)
    assert nodes.depth.max() == max(tree.max_depth for tree in trees)


def test_an_offset_does_not_change_the_impurity():
    forest = from_sklearn(fit_case("squared_error", 1, max_depth=4)[0])
    shifted = replace(forest, values=forest.values + 1e10)
    expected = Nodes(forest).impurity("squared_error", 1)
    assert_allclose(Nodes(shifted).impurity("squared_error", 1), expected, atol=1e-4)


def test_decision_path_equals_scikit_learns():
    model, X = fit_case("gini", 1)
    forest = from_sklearn(model)
    indicator, starts = decision_path(forest, CpuTrees(forest, 1).apply(Matrix(X)))
    expected, expected_starts = model.decision_path(X)
    assert type(indicator) is type(expected)
    assert indicator.dtype == expected.dtype
    assert_array_equal(indicator.toarray(), expected.toarray())
    assert_array_equal(starts, expected_starts)


def test_deep_trees_and_trees_with_no_split():
    forest = Forest.concatenate([chain(0), chain(3000), chain(0), chain(1)])
    assert_array_equal(preorder_ids(forest), [0, *range(1, 6000, 2), 6000, 0, 1, 2])
    indicator, starts = decision_path(forest, np.array([[0, 3000, 0, 0]]))
    assert_array_equal(starts, [0, 1, 6002, 6003, 6006])
    assert_array_equal(indicator.indices, [0, *range(1, 6002, 2), 6002, 6003, 6004])
    nodes = Nodes(forest)
    impurity = nodes.impurity("squared_error", 1)[nodes.roots]
    assert_allclose(impurity, [0, np.arange(3001).var(), 0, 0.25])
