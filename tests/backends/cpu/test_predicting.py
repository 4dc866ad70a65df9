import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from gpuforest.analysis.nodes import preorder_ids
from gpuforest.backends.cpu import packing, predicting, reading
from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.backends.cpu.predicting import CpuTrees
from gpuforest.backends.cpu.reading import Block
from gpuforest.backends.cpu.walking import walk
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.interface import Bags, Query
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix
from tests.sklearn_forests import chain, from_sklearn

ROWS = 700
SMALL_PIECES = {
    "NODES_PER_BATCH": 900,
    "BAG_BYTES_PER_BATCH": 200,
    "ROWS_PER_CHUNK": 301,
    "WALKERS_PER_CALL": 700,
    "NODES_PER_PACKING": 300,
    "VALUES_PER_ADDITION": 500,
    "WALKERS_PER_THREAD": 10,
}


@pytest.fixture(params=["plain", "packed", "plain in pieces", "packed in pieces"])
def threads(request, monkeypatch):
    """Forces each way of walking, and gives the number of threads to use with it."""
    packed = "packed" in request.param
    monkeypatch.setattr(predicting, "WALKERS_TO_PACK", 0)
    monkeypatch.setattr(predicting, "NODES_PER_WALKER_TO_PACK", 1e12 if packed else 1e-12)
    if "pieces" not in request.param:
        return 1
    for name, value in SMALL_PIECES.items():
        monkeypatch.setattr(predicting, name, value)
    monkeypatch.setattr(packing, "WALKERS_PER_PIECE", 250)
    return 3


@pytest.fixture(
    scope="module", params=["pure", "mixed", "two outputs", "regression", "two targets"]
)
def fitted(request):
    random = np.random.default_rng(0)
    X = random.normal(size=(2 * ROWS, 6)).astype(np.float32)
    score = X[:, :2] + X[:, 2:4] + random.normal(size=(2 * ROWS, 2))
    labels = np.stack([np.digitize(score[:, 0], [-1, 0, 1]), score[:, 1] > 0], axis=1)
    X[random.random(X.shape) < 0.1] = np.nan
    model, y = {
        "pure": (RandomForestClassifier(7), labels[:, 0]),
        "mixed": (RandomForestClassifier(11, min_samples_leaf=3), labels[:, 0]),
        "two outputs": (RandomForestClassifier(7, max_depth=6), labels),
        "regression": (RandomForestRegressor(11), score[:, 0]),
        "two targets": (RandomForestRegressor(7, max_depth=5), score),
    }[request.param]
    model.set_params(random_state=0).fit(X[:ROWS], y[:ROWS])
    return model, from_sklearn(model), X[ROWS:]


def answers(model, X):
    """(rows, channels) from a scikit-learn forest or tree."""
    if not hasattr(model, "predict_proba"):
        return model.predict(X).reshape(len(X), -1)
    shares = model.predict_proba(X)
    return np.hstack(shares) if isinstance(shares, list) else shares


@pytest.mark.parametrize("rows", [1, 5, ROWS])
def test_equals_scikit_learn(fitted, threads, rows):
    model, forest, X = fitted
    trees = CpuTrees(forest, threads)
    for query in (X[:rows], np.nan_to_num(X[:rows]).astype(np.float64)):
        assert_array_equal(trees.predict(Matrix(query), Query()), answers(model, query))
        leaves = trees.apply(Matrix(query))
        assert leaves.dtype == np.int32
        assert_array_equal(
            preorder_ids(forest)[leaves + forest.leaf_start[:-1]], model.apply(query)
        )


@pytest.mark.parametrize("fitted", ["pure", "mixed", "two outputs"], indirect=True)
def test_hard_votes(fitted, threads):
    model, forest, X = fitted
    votes = tuple(np.atleast_1d(model.n_classes_).tolist())
    expected = 0
    for tree in model.estimators_:
        chosen = tree.predict(X).reshape(len(X), -1).astype(int)
        expected += np.hstack([np.eye(n)[chosen[:, output]] for output, n in enumerate(votes)])
    result = CpuTrees(forest, threads).predict(Matrix(X), Query(votes=votes))
    assert_array_equal(result, expected / forest.n_trees)


def test_out_of_bag(fitted, threads):
    model, forest, X = fitted
    bags = Bags(seed=3, rows=ROWS, draws=ROWS)
    outside = [bag_counts(bags, tree)[:, None] == 0 for tree in range(forest.n_trees)]
    totals = sum(
        answers(tree, X) * out for tree, out in zip(model.estimators_, outside, strict=True)
    )
    with np.errstate(invalid="ignore"):
        expected = totals / sum(outside)
    assert np.isnan(expected).any()

    trees = CpuTrees(forest, threads)
    assert_array_equal(trees.predict(Matrix(X), Query(out_of_bag=bags)), expected)
    part = trees.predict(Matrix(X[13:500]), Query(out_of_bag=bags, first_row=13))
    assert_array_equal(part, expected[13:500])
    everything_in_bag = Query(out_of_bag=replace(bags, bootstrap=False))
    assert np.isnan(trees.predict(Matrix(X), everything_in_bag)).all()


@pytest.mark.parametrize("fitted", ["mixed"], indirect=True)
def test_any_container(fitted, threads, tmp_path):
    model, forest, X = fitted
    X = np.where(np.abs(X) < 0.5, 0, X)
    np.save(tmp_path / "X.npy", X)
    trees, expected = CpuTrees(forest, threads), answers(model, X)
    kept = np.arange(3, ROWS, 2)
    for data in (
        np.asfortranarray(X),
        np.repeat(X, 2, axis=1)[:, ::2],
        X.astype(">f8"),
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        sparse.csr_array(X),
        sparse.csc_array(X),
    ):
        assert_array_equal(trees.predict(Matrix(data), Query()), expected)
        assert_array_equal(trees.predict(Matrix(data, kept), Query()), expected[kept])
    assert trees.predict(Matrix(X[:0]), Query()).shape == (0, forest.n_channels)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("rows_at_once", [1, 1000])
def test_comparisons_are_exact(threads, dtype, rows_at_once):
    edges = np.array([0.0, -0.0, 5e-324, 1e-45, 1e-40, 0.1, 1.0, 1e10 + 0.5, 3.4028235e38, 1e300])
    thresholds = np.concatenate([edges, -edges, [np.inf]])
    stumps = [
        replace(chain(1), threshold=np.array([threshold]), missing_left=np.array([missing_left]))
        for threshold in thresholds
        for missing_left in (False, True)
    ]
    forest = Forest.concatenate(stumps)
    with np.errstate(over="ignore"):
        x = thresholds.astype(dtype)
        x = np.concatenate([x, np.nextafter(x, -np.inf), np.nextafter(x, np.inf), [dtype("nan")]])
    x = x[~np.isinf(x)][:, None]
    expected = np.where(np.isnan(x), ~forest.missing_left, x.astype(float) > forest.threshold)

    trees = CpuTrees(forest, threads)
    pieces = np.split(x, range(rows_at_once, len(x), rows_at_once))
    assert_array_equal(np.vstack([trees.apply(Matrix(piece)) for piece in pieces]), expected)


def test_deep_trees_and_trees_with_no_split(threads):
    forest = Forest.concatenate([chain(0), chain(3000), chain(0), chain(2), chain(0)])
    x = np.arange(0.0, 3001.0, 100)[:, None]
    leaves = CpuTrees(forest, threads).apply(Matrix(x))
    assert_array_equal(leaves, np.minimum(x, [0, 3000, 0, 2, 0]))
    assert_array_equal(CpuTrees(chain(0), threads).predict(Matrix(x), Query()), 0 * x)


def test_trees_too_large_to_pack_beside_very_wide_rows(threads):
    X = sparse.csr_array(([40.0, 90.0], ([0, 1], [0, 0])), shape=(2, 2**24))
    forest = Forest.concatenate([chain(100), chain(3)])
    assert_array_equal(CpuTrees(forest, threads).apply(Matrix(X)), [[40, 3], [90, 3]])


def test_walks_restart_from_any_node():
    block = Block.read(Matrix(np.array([[0.0], [7.0]])), slice(None))
    rows, start = np.array([0, 0, 1, 1] * 10), np.array([4, ~2, 4, 9] * 10)
    leaves = walk(Forest.concatenate([chain(1), chain(10)]), block, rows, np.array([1]), start)
    assert_array_equal(leaves, [4, 2, 7, 9] * 10)


@pytest.mark.parametrize("infinity", [np.inf, -np.inf])
def test_infinity_is_refused(threads, infinity):
    X = np.full((ROWS, 3), np.nan)
    X[-1, 2] = infinity
    with pytest.raises(ValueError, match="infinity in column 2"):
        CpuTrees(chain(3), threads).predict(Matrix(X), Query())


@pytest.mark.parametrize("fitted", ["mixed"], indirect=True)
@pytest.mark.parametrize("missing", [np.nan, 1.0])
def test_sparse_rows_that_are_searched(fitted, threads, missing, monkeypatch):
    monkeypatch.setattr(reading, "FEW_CELLS", 0)
    monkeypatch.setattr(reading, "FEW_COLUMNS", 0)
    model, forest, X = fitted
    X = np.nan_to_num(np.where(np.abs(X) < 0.5, 0, X), nan=missing)
    wide = sparse.csr_array(np.pad(X, [(0, 0), (0, 250)]))
    halves = (np.repeat(wide.data / 2, 2), np.repeat(wide.indices, 2), 2 * wide.indptr)
    trees, kept = CpuTrees(forest, threads), np.arange(3, ROWS, 2)
    for data in (wide, sparse.csr_array(halves, shape=wide.shape)):
        assert isinstance(Block.read(Matrix(data), slice(9)).cells, reading.SparseCells)
        assert_array_equal(trees.predict(Matrix(data, kept), Query()), answers(model, X[kept]))
    nothing = Matrix(sparse.csr_array(wide.shape))
    assert_array_equal(trees.predict(nothing, Query()), answers(model, np.zeros_like(X)))

    wide.data[-1] = np.inf
    with pytest.raises(ValueError, match=f"infinity in column {wide.indices[-1]}"):
        trees.apply(Matrix(wide))


def test_sparse_rows_are_never_all_dense():
    X = sparse.random_array((2000, 50_000), density=1e-4, format="csc", rng=0)
    tracemalloc.start()
    CpuTrees(chain(3), 1).predict(Matrix(X), Query())
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * 8 * 2000 * 50_000


@pytest.mark.parametrize("fitted", ["regression"], indirect=True)
def test_many_threads_share_one_forest(fitted):
    model, forest, X = fitted
    trees = CpuTrees(forest, 2)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda rows: trees.predict(Matrix(X[:rows]), Query()), range(1, 700, 90))
    for result in results:
        assert_array_equal(result, answers(model, X[: len(result)]))


@pytest.mark.parametrize("breaks_waits", [False, True])
def test_ctrl_c_stops_the_threads_in_the_middle_of_a_walk(monkeypatch, breaks_waits):
    # It does not break a wait once polars has been imported.
    signal.siginterrupt(signal.SIGINT, breaks_waits)
    steps = []

    def interrupt_once(workers, check=Workers.check):
        steps.append(threading.current_thread())
        if len(steps) == 50:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        check(workers)

    monkeypatch.setattr(Workers, "check", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        CpuTrees(chain(50_000), 2).apply(Matrix(np.full((200_000, 1), 1e9)))
    for thread in set(steps):
        thread.join()
    assert len(steps) < 50_000
