"""The leaf index of both back ends, against the oracle and against each other."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest.backends.cpu import neighbours
from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.backends.cuda import pieces
from gpuforest.backends.cuda.device import open_device
from gpuforest.backends.interface import Bags
from gpuforest.backends.selection import select_backend
from gpuforest.inputs.matrix import Matrix
from tests import neighbours_oracle as oracle
from tests.backends.cuda.slow_paths import forbid
from tests.estimators.helpers import regressor

LEVELS = np.array([0.5, 0, 0.07, 0.3, 0.95, 1])
# Rows, trees and leaves a tree: beyond a warp, the trees held in registers, and a window of rows.
SHAPES = [(1, 1, 1), (10, 1, 1), (70, 5, 30), (40, 135, 6), (1300, 3, 2), (1300, 34, 200)]


def make_index(device, leaves, ranks=None, weight=None):
    """Only the numbers of leaves matter to an index, so any trees with enough will do."""
    x = np.arange(leaves.max() + 1.0)
    model = regressor(n_estimators=leaves.shape[1], bootstrap=False).fit(x[:, None], x)
    backend = select_backend(device, 2)
    return backend.index(backend.load(model._forest), leaves, ranks, weight)


def make_leaves(rows, trees, per_tree):
    rng = np.random.default_rng(rows + trees)
    return rng, rng.integers(per_tree, size=(rows, trees), dtype=np.int32)


@pytest.fixture(params=["sort", "bisect", "cuda"])
def route(request, monkeypatch):
    """A device, with the CPU forced down each of its paths."""
    if request.param == "cuda":
        request.getfixturevalue("cupy")
        return "cuda"
    most = 10**6 if request.param == "sort" else 0
    monkeypatch.setattr(neighbours, "MEMBERS_PER_BISECTION", most)
    monkeypatch.setattr(neighbours, "ENTRIES_PER_CHUNK", 900)
    return "cpu"


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("leave_out", [False, True])
def test_quantiles_are_the_oracles(route, shape, weighted, leave_out):
    rng, leaves = make_leaves(*shape)
    ranks = rng.permutation(len(leaves)).astype(np.int32)
    weight = rng.integers(1, 9, len(leaves)) * 2.0**-700 if weighted else np.ones(len(leaves))
    index = make_index(route, leaves, ranks, weight if weighted else None)
    rows = np.arange(min(len(leaves), 4))
    queries = np.where(rng.random(leaves[rows].shape) < 0.2, np.int32(-1), leaves[rows])
    queries[3:] = -1

    found = index.quantiles(queries, ranks[rows] if leave_out else None, LEVELS)
    for row in rows:
        own = row if leave_out else None
        expected = oracle.quantiles(leaves, ranks, weight[ranks], queries[row], LEVELS, own)
        assert_array_equal(found[row], expected or -1)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("weighted", [False, True])
def test_shares_are_the_oracles_and_the_same_on_both_back_ends(cupy, shape, weighted):
    rng, leaves = make_leaves(*shape)
    weight = rng.uniform(0.1, 9, len(leaves)) if weighted else np.ones(len(leaves))
    own = np.arange(min(len(leaves), 4), dtype=np.int32)
    queries = np.where(rng.random(leaves[own].shape) < 0.2, np.int32(-1), leaves[own])
    bounds = rng.integers(-1, len(leaves), (len(own), 3), dtype=np.int32)
    on_cpu, on_cuda = (
        make_index(name, leaves, None, weight if weighted else None).shares(queries, own, bounds)
        for name in ("cpu", "cuda")
    )
    assert_array_equal(on_cpu, on_cuda)
    for row in own:
        mass = oracle.distribution(leaves, np.arange(len(leaves)), weight, queries[row], row)
        expected = [float(sum(mass[at] for at in mass if at <= bound)) for bound in bounds[row]]
        assert_allclose(on_cpu[row], expected if mass else np.nan, atol=1e-8)


@pytest.mark.parametrize("shape", SHAPES[2:5], ids=str)
def test_wild_weights_round_alike_on_both_back_ends(route, shape):
    rng, leaves = make_leaves(*shape)
    weight = 10 ** rng.choice([-320, -9, -3, 0, 0, 0, 150], len(leaves)).astype(float)
    weight *= rng.uniform(0.5, 1, len(leaves))
    own = np.arange(6, dtype=np.int32)
    found = make_index(route, leaves, None, weight).quantiles(leaves[own], own, LEVELS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(neighbours, "MEMBERS_PER_BISECTION", 10**6)
        expected = make_index("cpu", leaves, None, weight).quantiles(leaves[own], own, LEVELS)
    assert_array_equal(found, expected)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_neighbours_are_the_oracles(device, shape, monkeypatch):
    monkeypatch.setattr(neighbours, "ENTRIES_PER_PRODUCT", 300)
    monkeypatch.setattr(pieces, "STREAMED_BYTES", 5000 if shape[0] < 100 else 200_000)
    rng, leaves = make_leaves(*shape)
    index = make_index(device, leaves)
    own = np.arange(min(len(leaves), 9), dtype=np.int32)
    shared = oracle.shared_leaves(leaves[own], leaves)

    for k, others_only in [(1, False), (3, True), (70, True)]:
        k = min(k, len(leaves))
        rows, counts = oracle.nearest(shared, k, others_only)
        found = index.nearest(leaves[own], own if others_only else None, k)
        assert_array_equal(found, (rows * (counts > 0), counts.clip(min=0)))

    groups = rng.integers(3, size=len(leaves), dtype=np.int32)
    expected = (shared**2 * (groups[own, None] == groups)).sum(axis=1)
    assert_array_equal(index.squares(leaves[own], own, groups), expected)


def test_in_bag_follows_the_draws(device):
    bags, rows = Bags(seed=3, rows=70, draws=50), np.array([69, 0, 31, 32, 5])
    found = make_index(device, make_leaves(70, 5, 3)[1]).in_bag(bags, rows)
    assert_array_equal(found.T, [bag_counts(bags, tree)[rows] > 0 for tree in range(5)])


def test_one_huge_leaf_takes_little_memory_on_the_cpu():
    leaves = np.zeros((20_000, 2), np.int32)
    index, queries = make_index("cpu", leaves), leaves[:1500]
    tracemalloc.start()
    medians = index.quantiles(queries, None, np.array([0.5]))
    rows, _ = index.nearest(queries, None, 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (medians == 9_999).all()
    assert (rows == [0, 1]).all()
    assert peak < 80e6  # Every pair's count alone would take 120 MB.


def test_one_huge_leaf_fits_a_small_card(emulate):
    emulate(memory=200_000)
    leaves = np.zeros((4000, 4), np.int32)
    index = make_index("cuda", leaves)
    assert (index.quantiles(leaves[:20], None, np.array([0.5])) == 1999).all()
    assert (index.nearest(leaves[:20], None, 2)[0] == [0, 1]).all()


def test_a_card_with_little_room_beside_the_index_is_enough(emulate):
    leaves = make_leaves(1000, 250, 2)[1]
    emulate(memory=leaves.nbytes + 48_000)
    bags, rows, X = Bags(seed=3, rows=1000, draws=20), np.arange(1000), np.linspace(0, 1, 40)
    found = []
    for index in make_index("cuda", leaves), make_index("cpu", leaves):
        reached = index.walk(Matrix(X[:, None]))
        found.append((index.in_bag(bags, rows), index.quantiles(reached, None, LEVELS[:1])))
    np.testing.assert_equal(*found)


def test_the_groups_go_up_once_for_all_pieces(cupy):
    rng, leaves = make_leaves(500, 2, 50)
    index, counts = make_index("cuda", leaves), open_device().counts
    own = np.arange(3, dtype=np.int32)
    shared = oracle.shared_leaves(leaves[own], leaves)
    for groups in rng.integers(3, size=(2, len(leaves)), dtype=np.int32):
        before = counts["bytes_up"]
        sums = [index.squares(leaves[[row]], own[[row]], groups)[0] for row in own]
        assert counts["bytes_up"] - before < 2 * groups.nbytes
        assert_array_equal(sums, (shared**2 * (groups[own, None] == groups)).sum(axis=1))


def test_thinly_spread_leaves_do_not_take_turns_at_the_warp(emulate, monkeypatch):
    emulate()
    forbid(monkeypatch, "const int owner = lowest_bit(due);")
    # Each leaf holds one row in every 80, and so at most 8 in a window.
    in_order = np.indices((16, 80, 40), np.int32)[1]
    leaves = np.random.default_rng(0).permuted(in_order, axis=1).reshape(-1, 40)
    expected = oracle.nearest(oracle.shared_leaves(leaves[:3], leaves), 30, False)
    assert_array_equal(make_index("cuda", leaves).nearest(leaves[:3], None, 30), expected)
