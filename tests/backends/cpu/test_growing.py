from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from gpuforest.backends.cpu import CpuBackend
from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.marks import entries_if_few
from gpuforest.backends.cpu.rectangles import Block, Samples
from gpuforest.backends.interface import Bags, Binned, Rules, Targets
from gpuforest.inputs.matrix import Matrix
from tests.backends.cpu.problems import CRITERIA, Problem, assert_same_forest, random_problem
from tests.oracle import Oracle

EVERY_PATH = [
    CpuBackend(1),
    CpuBackend(1, sorted_rows=0),
    CpuBackend(1, sorted_rows=10**6, block_cells=256),
]
# Lanes are grouped by length at any size. Entries are read down columns, then along rows.
OTHER_COSTS = [
    {"CUTS_PER_GROUP": 0, "CUTS_PER_PICKED_CELL": 0, "MARKS_PER_ENTRY": 0},
    {"MARKS_PER_ENTRY": 10**6},
]


def assert_matches_oracle(problem):
    oracle = Oracle(problem.X, problem.targets, problem.bags, problem.rules, problem.max_bins)
    expected = oracle.forest(problem.trees)
    for backend in EVERY_PATH:
        assert_same_forest(problem.grow(backend), expected)
    for costs in OTHER_COSTS:
        with patch.multiple("gpuforest.backends.cpu.splitting", **costs):
            assert_same_forest(problem.grow(CpuBackend(1)), expected)


def single_tree(X, y, criterion, weight=None, **rules):
    rules = Rules(criterion, **{"max_features": X.shape[1], **rules})
    y = y.astype(np.int32 if rules.classifies else np.float64)[:, None]
    targets = Targets(y, int(y.max()) + 1 if rules.classifies else 1, weight)
    return Problem(X, targets, Bags(0, len(X), len(X), bootstrap=False), rules)


@pytest.mark.parametrize("seed", range(120))
def test_whole_trees_match_the_oracle(seed):
    assert_matches_oracle(random_problem(seed, rows=50))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_buckets_that_hold_several_codes_match_the_oracle(criterion):
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 1))
    y = random.poisson(np.exp(X[:, 0]).clip(max=2))
    X[:30] = np.nan
    assert_matches_oracle(single_tree(X, y, criterion, max_depth=2))


def mostly_zeros(seed, rows):
    problem = random_problem(seed, rows)
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, 40)) * (random.random((rows, 40)) < 0.03)
    X[:, 0], X[:, 1] = random.normal(size=rows), X[:, 1] + 5
    rules = replace(problem.rules, max_features=[5, 12, 40][seed % 3], extra_trees=False)
    return replace(problem, X=X, rules=rules)


@pytest.mark.parametrize("seed", range(24))
def test_mostly_zero_features_match_the_oracle(seed):
    problem = mostly_zeros(seed, rows=60)
    binned = CpuBackend(1).bin(Matrix(problem.X), problem.max_bins)
    assert entries_if_few(Codes(binned), problem.rules) is not None
    assert_matches_oracle(problem)


@pytest.mark.parametrize("seed", range(4))
def test_reading_only_the_nonzeros_changes_nothing_in_large_nodes(seed, monkeypatch):
    problem = replace(mostly_zeros(seed, rows=1500), max_bins=1000)
    expected = problem.grow(CpuBackend(1))
    monkeypatch.setattr("gpuforest.backends.cpu.backend.entries_if_few", lambda *_: None)
    assert_same_forest(problem.grow(CpuBackend(1)), expected)


@pytest.mark.parametrize("weight", [None, np.ones(40), 2.0 ** -np.arange(0, 120, 3)])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_cuts_that_all_tie_match_the_oracle(criterion, weight):
    X = np.random.default_rng(0).normal(size=(40, 2))
    assert_matches_oracle(single_tree(X, np.arange(40), criterion, weight))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("criterion", ["gini", "entropy"])
def test_a_hundred_classes_match_the_oracle(criterion, weighted):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(80, 2)), random.integers(0, 100, 80)
    weight = random.uniform(0.5, 2, 80) if weighted else None
    assert_matches_oracle(single_tree(X, y, criterion, weight, min_samples_leaf=4))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_a_tree_on_few_distinct_values_is_that_of_scikit_learn(criterion, weighted):
    random = np.random.default_rng(0)
    X = random.integers(0, 30, (5000, 6)).astype(np.float64)
    y = np.exp(X @ random.random(6) / 40 + random.normal(size=5000))
    kind = DecisionTreeRegressor
    if criterion in ("gini", "entropy"):
        kind, y = DecisionTreeClassifier, np.digitize(y, np.quantile(y, [0.3, 0.6]))
    weight = random.uniform(0.5, 2, 5000) if weighted else None
    rules = {"max_depth": 4, "min_samples_leaf": 25}

    ours = single_tree(X, y, criterion, weight, **rules).grow(CpuBackend(1))
    theirs = kind(criterion=criterion, random_state=0, **rules).fit(X, y, weight).tree_
    split = theirs.feature >= 0
    np.testing.assert_array_equal(ours.feature, theirs.feature[split])
    np.testing.assert_array_equal(ours.threshold, theirs.threshold[split])
    np.testing.assert_array_equal(ours.leaf_rows, theirs.n_node_samples[~split])
    np.testing.assert_allclose(ours.leaf_values(slice(None)), theirs.value[~split, 0])
    if kind is DecisionTreeRegressor:
        np.testing.assert_allclose(ours.leaf_impurity, theirs.impurity[~split])


@pytest.mark.parametrize("draws", [127, 128, 181, 182, 32_767, 32_768, 46_341])
@pytest.mark.parametrize("rows", [2, 256])
def test_counts_at_the_edges_of_narrow_integers_match_the_oracle(rows, draws):
    X = np.random.default_rng(0).normal(size=(rows, 1))
    problem = single_tree(X, X[:, 0] < X.max(), "gini", max_depth=2)
    assert_matches_oracle(replace(problem, bags=Bags(0, rows, draws)))


def test_a_sample_too_large_for_32_bits_keeps_its_row_and_count():
    counts = np.zeros(2**16 + 1, np.int64)
    counts[[3, -1]] = 1, 2**15
    block = Block(Samples([counts]), np.array([0]), np.array([2]), 1)
    assert block.rows.ravel().tolist() == [3, 2**16]
    assert block.counts.ravel().tolist() == [1, 2**15]


def test_neighbouring_seeds_share_no_trees():
    X = np.random.default_rng(0).normal(size=(200, 5))
    problem = replace(single_tree(X, X.sum(axis=1) > 0, "gini", max_features=2), trees=range(20))
    seen = set()
    for seed in range(5):
        forest = replace(problem, bags=Bags(seed, 200, 200)).grow(CpuBackend(1))
        seen |= {tree.tobytes() for tree in np.split(forest.threshold, forest.split_start[1:-1])}
    assert len(seen) == 100


def test_a_tree_may_be_thousands_of_levels_deep():
    X, y = np.eye(2000, dtype=np.float32), np.arange(2000)
    forest = single_tree(X, y, "squared_error", max_features=1).grow(CpuBackend(1))
    assert (forest.children[:, 1] < 0).all()
    np.testing.assert_array_equal(forest.values[:0:-1, 0], forest.feature)


@pytest.mark.parametrize("rows", [1, 5])
@pytest.mark.parametrize("criterion", CRITERIA)
def test_nothing_to_split_on_gives_one_leaf(criterion, rows):
    X = np.full((rows, 2), np.nan)
    problem = single_tree(X, np.arange(rows), criterion)
    for extra_trees in (False, True):
        rules = replace(problem.rules, extra_trees=extra_trees)
        assert replace(problem, rules=rules).grow(CpuBackend(1)).leaf_rows.tolist() == [rows]


def test_cells_past_two_to_the_31_are_indexed_correctly():
    rows, features = 2**21, 2**10 + 1
    matrix = np.zeros((rows, features), np.uint8)  # Pages that are never written take no memory.
    matrix[-1, -1] = 7
    values = np.zeros(features)
    codes = Codes(Binned(matrix, np.arange(features + 1), values, values))
    assert codes.at(np.array([rows - 1]), np.array([features - 1])).tolist() == [7]
