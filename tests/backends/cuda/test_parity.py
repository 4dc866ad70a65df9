"""Both back ends must give the same bits, whichever kernel path a node takes."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.backends.cpu import CpuBackend
from gpuforest.backends.cuda import CudaBackend
from gpuforest.backends.cuda.binning import ROWS_WORTH_A_SORT
from gpuforest.backends.cuda.device import open_device
from gpuforest.backends.cuda.growing import STAGES, Tuning
from gpuforest.backends.cuda.sources import Declarations, Variant, source_text
from gpuforest.backends.interface import Bags, Query, Rules, Targets
from gpuforest.inputs.matrix import Matrix

CRITERIA = ["gini", "entropy", "squared_error", "poisson"]
# Every path at a few hundred rows.
NARROW = Tuning(subtree_rows=12, small_rows=40, medium_rows=120, lone_leaf_rows=3)


@dataclass
class Problem:
    X: np.ndarray
    targets: Targets
    bags: Bags
    rules: Rules
    trees: range
    classes: tuple = ()
    max_bins: int = 65_280


def make_features(rng, rows, features, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    kinds = [
        lambda: rng.normal(size=rows),
        lambda: rng.normal(size=rows),
        lambda: rng.integers(-3, 4, rows),
        lambda: rng.random(rows) < 0.05,
        lambda: np.full(rows, 2.5),
        lambda: rng.integers(-20, 20, rows) * rng.choice([0.1, 1 / 7, 5e-46]),
        lambda: rng.integers(-9, 9, rows) * float(tiny),
        lambda: rng.choice([-0.0, 0.0, 1.0], rows),
        lambda: rng.uniform(-1, 1, rows) * np.finfo(dtype).max,
        lambda: 1 + rng.integers(0, 9, rows) * float(np.finfo(dtype).eps),
    ]
    X = np.column_stack([kinds[k]() for k in rng.integers(len(kinds), size=features)]).astype(dtype)
    if rng.random() < 0.5:
        X[rng.random(X.shape) < rng.choice([0, 0.05, 0.5, 1], features)] = np.nan
    return np.asarray(X, order=rng.choice(["C", "F"]))


def make_problem(seed, rows=None, classes=None, features=None):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    rows = rows or pick(1, 2, 33, 150, 300, 450, 450)
    features = features or pick(1, 3, 7, 12, 40)
    X = make_features(rng, rows, features, pick(np.float32, np.float64))
    criterion, outputs = CRITERIA[seed % 4], pick(1, 1, 1, 2, 5)
    trees = range(first := pick(0, 50), first + pick(1, 3))
    signal = np.argsort(np.argsort(X[:, :1], axis=0), axis=0) / rows
    signal = (signal + pick(0.05, 1) * rng.random((rows, outputs))) % 1

    factors, sizes = None, ()
    if criterion in ("gini", "entropy"):
        sizes = tuple(classes or pick(2, 2, 3, 11, 60) for _ in range(outputs))
        y = ((signal * sizes).astype(int) + np.cumsum((0, *sizes[:-1]))).astype(np.int32)
        factors = pick(None, None, None, rng.uniform(0.1, 9, (len(trees), sum(sizes))))
    else:
        y = pick(signal, np.floor(signal * 4)) * pick(1, 1e-10, 1e25) + pick(0, 0, 4e10)
    weight = pick(None, None, None, rng.integers(1, 4, rows) * 1.0, 10 ** rng.uniform(-20, 4, rows))
    targets = Targets(y, sum(sizes) or outputs, weight, factors)

    draws = pick(rows, rows, rows // 2 + 1, 3 * rows, None)
    bags = Bags(int(rng.integers(2**63)), rows, draws or rows, draws is not None)
    rules = Rules(
        criterion,
        max_features=pick(1, min(3, features), min(9, features), features),
        max_depth=pick(2**31 - 1, 2**31 - 1, 2**31 - 1, 1, 4),
        min_samples_split=pick(2, 2, 2, 9),
        min_samples_leaf=pick(1, 1, 1, 4),
        min_weight_fraction_leaf=pick(0, 0, 0, 0.02),
        min_impurity_decrease=pick(0, 0, 0, 0.002 * (1 if sizes else float(y.std()))),
        extra_trees=pick(False, False, True),
    )
    return Problem(X, targets, bags, rules, trees, sizes, pick(65_280, 65_280, 2, 70, 255, 300))


def grow(backend, problem, binned=None):
    binned = binned or backend.bin(Matrix(problem.X), problem.max_bins)
    return backend.grow(binned, problem.targets, problem.bags, problem.rules, problem.trees)


def assert_same_forest(actual, expected):
    for name, array in expected.to_host().arrays().items():
        assert_array_equal(getattr(actual.to_host(), name), array, err_msg=name, strict=True)


def check_parity(problem, tuning):
    cpu, cuda = CpuBackend(1), CudaBackend(open_device(), tuning)
    expected, actual = grow(cpu, problem), grow(cuda, problem)
    assert_same_forest(actual, expected)

    rng = np.random.default_rng(0)
    new = rng.permuted(problem.X, axis=0)[:150]
    new[rng.random(new.shape) < 0.1] = np.nan
    # Rows that lie exactly on thresholds, which float32 may only be able to come near.
    forest = expected.to_host()
    finite = np.flatnonzero(np.isfinite(forest.threshold))[: len(new)]
    new[np.arange(len(finite)), forest.feature[finite]] = forest.threshold[finite]
    for X in Matrix(new), Matrix(new.astype(np.float64)[:1]):
        assert_array_equal(actual.apply(X), expected.apply(X), strict=True)
        assert_array_equal(actual.predict(X, Query()), expected.predict(X, Query()), strict=True)

    first = problem.bags.rows // 3
    X, query = Matrix(problem.X[first:]), Query(problem.classes or None, problem.bags, first)
    assert_array_equal(actual.predict(X, query), expected.predict(X, query), strict=True)
    if problem.classes:
        counted = problem.targets, problem.bags, problem.trees
        assert_array_equal(cuda.count_classes(*counted), cpu.count_classes(*counted), strict=True)


@pytest.mark.parametrize("seed", range(160))
def test_random_problems(cupy, seed):
    tuning = [NARROW, Tuning(), replace(NARROW, subtree_rows=1, batch_trees=2)][seed % 3]
    check_parity(make_problem(seed), tuning)


@pytest.mark.parametrize("seed", [0, 1, 4, 5])
def test_more_classes_than_shared_memory_holds(cupy, seed):
    problem = make_problem(seed, rows=400, classes=300, features=3)
    check_parity(problem, NARROW)


@pytest.mark.parametrize("seed", range(4))
def test_wide_data(cupy, seed):
    problem = make_problem(seed, rows=70, features=300)
    check_parity(replace(problem, rules=replace(problem.rules, max_features=70)), NARROW)


@pytest.mark.parametrize("seed", range(4))
def test_long_data_at_the_default_tuning(cupy, emulated, seed):
    rng = np.random.default_rng(seed)
    rows = 30_000 if emulated else 400_000
    X = rng.normal(size=(rows, 6)).astype(np.float32)
    X[rng.random(rows) < 0.1, 0] = np.nan
    y = np.abs(X[:, 1:2] * X[:, 2:3] + rng.normal(size=(rows, 1)))
    targets = Targets((y > 0.8).astype(np.int32), 2) if seed < 2 else Targets(y, 1)
    rules = Rules(CRITERIA[seed], max_features=2, max_depth=5 if emulated else 99)
    trees = range(1 if emulated else 4)
    problem = Problem(X, targets, Bags(seed, rows, rows), rules, trees, max_bins=20_000)
    check_parity(problem, Tuning())


@pytest.mark.parametrize("seed", range(8))
def test_older_cards_and_other_thread_orders(emulate, seed):
    emulate(arch=750, order_seed=seed + 1)
    check_parity(make_problem(4 * seed + 2 * (seed % 2), rows=300), NARROW)


def test_tall_float64_columns_are_binned_alike(cupy):
    X = Matrix(np.random.default_rng(0).normal(size=(ROWS_WORTH_A_SORT, 2)))
    actual, expected = (one.bin(X, 65_280) for one in (CudaBackend(open_device()), CpuBackend(1)))
    for name in "codes", "lower", "upper":
        assert_array_equal(getattr(actual, name).get(), getattr(expected, name), strict=True)


def test_codes_made_by_numpy_grow_the_same_forest(cupy):
    problem, cpu = make_problem(0, rows=300, features=7), CpuBackend(1)
    binned = cpu.bin(Matrix(problem.X), problem.max_bins)
    assert_same_forest(grow(CudaBackend(open_device()), problem, binned), grow(cpu, problem))


def test_every_criterion_reaches_every_kernel_path(emulate):
    cupy = emulate()
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    X[rng.random(500) < 0.2, 0] = np.nan
    y = rng.integers(0, 3, (500, 1), dtype=np.int32)
    for criterion in CRITERIA:
        rules = Rules(criterion, max_features=2, max_depth=9)
        for weight in None, rng.uniform(1, 2, 500):
            classes = (3,) if rules.classifies else ()
            targets = Targets(y, 3, weight) if classes else Targets(y * 1.5, 1, weight)
            check_parity(Problem(X, targets, Bags(1, 500, 500), rules, range(2), classes), NARROW)
    launches = cupy.emulator.launches

    text = source_text(("binning", "bagging", *STAGES, "predicting"))
    assert {launch.name for launch in launches} == set(Declarations(text, Variant()).kernels)
    assert any(one.grid[1] > 1 for one in launches if one.name == "gather_codes")
    paths = {("find_cuts_by_warp", 32), ("grow_subtrees", 64)}
    paths |= {("find_cuts_by_block", threads) for threads in (256, 1024)}
    paths |= set(product(["draw_candidates", "partition_rows"], [32, 256, 1024]))
    for name in "Gini", "Entropy", "ScaledGini", "ScaledEntropy", "SquaredError", "Poisson":
        mine = [one for one in launches if f"-DCRITERION={name}" in one.options]
        assert paths <= {(one.name, one.block[0]) for one in mine}, name
