import heapq
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.analysis.nodes import Nodes
from gpuforest.analysis.pruning import prune
from gpuforest.forest import Forest
from tests.sklearn_forests import CASES, chain, fit_case, from_sklearn

# Every feature is tried and nodes stay large, so scikit-learn's order of growth changes no split.
DETERMINED = {"max_features": None, "min_samples_leaf": 12}


def assert_same(forest, expected):
    for name, array in forest.arrays().items():
        assert array.dtype == getattr(expected, name).dtype, name
        assert_allclose(array, getattr(expected, name), rtol=1e-9, atol=1e-12, err_msg=name)


@pytest.mark.parametrize(("criterion", "n_outputs"), CASES)
@pytest.mark.parametrize(("max_leaf_nodes", "ccp_alpha"), [(2, 0), (7, 0), (None, 0.03), (8, 0.02)])
def test_equals_scikit_learn(criterion, n_outputs, max_leaf_nodes, ccp_alpha, monkeypatch):
    monkeypatch.setattr("gpuforest.analysis.nodes.NODES_PER_PART", 70)
    order = {"max_leaf_nodes": max_leaf_nodes and 1000}
    full = from_sklearn(fit_case(criterion, n_outputs, **DETERMINED, **order)[0])
    expected, _ = fit_case(
        criterion, n_outputs, **DETERMINED, max_leaf_nodes=max_leaf_nodes, ccp_alpha=ccp_alpha
    )
    pruned = prune(full, criterion, n_outputs, max_leaf_nodes, ccp_alpha)
    assert len(pruned.feature) < len(full.feature)
    assert_same(pruned, from_sklearn(expected))


@pytest.mark.parametrize("max_leaf_nodes", [3, 10, 25, 40, 1000])
def test_best_first_equals_a_heap_on_trees_full_of_ties(max_leaf_nodes):
    forest = from_sklearn(fit_case("gini", 1, weighted=False, max_features=1)[0])
    nodes = Nodes(forest)
    decreases = nodes.decreases("gini", 1)
    kept = []
    for root in nodes.roots:
        heap, limit = [(0, root)], len(kept) + max_leaf_nodes - 1
        while heap and len(kept) < limit:
            kept.append(split := heapq.heappop(heap)[1])
            for child in (nodes.left[split], nodes.right[split]):
                if child < nodes.n_splits:
                    heapq.heappush(heap, (-decreases[child], child))
    pruned = prune(forest, "gini", 1, max_leaf_nodes, 0)
    assert_array_equal(pruned.threshold, forest.threshold[np.sort(kept)])
    assert pruned.leaf_weight.dtype == np.int32


def test_best_first_ignores_units():
    forest = from_sklearn(fit_case("squared_error", 1)[0])
    tiny = replace(forest, values=forest.values * 1e-200)
    first, second = (prune(each, "squared_error", 1, 9, 0) for each in (forest, tiny))
    assert_array_equal(first.threshold, second.threshold)


def test_deep_trees_and_trees_with_no_split():
    forest = Forest.concatenate([chain(0), chain(3000), chain(0), chain(2)])
    assert prune(forest, "squared_error", 1, None, 0) is forest
    assert_array_equal(
        prune(forest, "squared_error", 1, 2001, 0).split_start, [0, 0, 2000, 2000, 2002]
    )
    roots = prune(forest, "squared_error", 1, None, 1e9)
    assert_allclose(roots.values[:, 0], [0, 1500, 0, 1])
    assert_array_equal(roots.leaf_rows, [1, 3001, 1, 3])
