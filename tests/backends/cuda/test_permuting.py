"""Permutation importance and the out-of-bag curve have the same bits on both back ends."""

import numpy as np
import pytest
from scipy import sparse

from gpuforest.backends.cuda import permuting, pieces
from tests.backends.cuda.slow_paths import forbid
from tests.estimators.helpers import classifier, regressor

METRICS = ["misclassification", "brier", "squared_error"]


def make_data(rng, rows, features, metric, dtype=np.float32, outputs=1):
    X = rng.normal(size=(rows, features)).astype(dtype)
    y = X[:, :1] + rng.normal(size=(rows, outputs))
    X[:, -1] = rng.integers(-3, 4, rows) * np.finfo(dtype).smallest_subnormal
    X[rng.random(X.shape) < 0.05] = np.nan
    y = y**9 if metric == "squared_error" else np.digitize(y, [-1, 0, 1][: rng.integers(1, 4)])
    return X, y if outputs > 1 else y[:, 0]


def answers(model, device, X, y, **arguments):
    model.set_params(device=device)
    assert model.device_.startswith(device)
    result = model.oob_permutation_importance(X, y, **arguments)
    return {**result, "curve": model.oob_curve(X, y)}


def assert_parity(model, X, y, **arguments):
    expected = answers(model, "cpu", X, y, **arguments)
    np.testing.assert_equal(answers(model, "cuda", X, y, **arguments), expected)


@pytest.mark.parametrize("seed", range(24))
def test_random_problems(cupy, seed):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    metric, dtype = METRICS[seed % 3], (np.float32, np.float64)[seed % 2]
    rows, features = pick(3, 32, 33, 200, 500), pick(3, 8, 40, 300)
    X, y = make_data(rng, rows, features, metric, dtype, outputs=pick(1, 1, 3))
    weight = pick(None, np.arange(1, rows + 1) % 4, 2.0 ** rng.uniform(-40, 40, rows))
    groups = pick(None, None, [[2, 0], [1]], [range(1, features, 2), [0, 1], [2]])
    settings = {"n_estimators": 4, "random_state": seed, "min_samples_leaf": pick(1, 1, 4)}
    if metric == "squared_error":
        model = regressor(**settings)
    else:
        model = classifier(**settings, voting=pick("soft", "hard"))
    X = pick(np.asarray, np.asfortranarray, sparse.csr_array)(X)
    assert_parity(model.fit(X, y, weight), X, y, groups=groups, metric=metric)


@pytest.mark.parametrize("features", [12, 200])
def test_deep_trees_and_many_blocks(cupy, features):
    X, y = make_data(np.random.default_rng(0), 2500, features, "squared_error")
    assert_parity(regressor(n_estimators=2, max_features=2).fit(X, y), X, y)


def test_more_rows_than_one_round_of_ranks(cupy):
    X, y = make_data(np.random.default_rng(0), 33_000, 2, "brier")
    assert_parity(classifier(n_estimators=1, max_depth=1).fit(X, y), X, y)


@pytest.mark.parametrize("make", [classifier, regressor])
def test_trees_without_splits(cupy, make):
    X, y = np.eye(40), np.ones(40)
    model = make(n_estimators=3).fit(X, y)
    assert_parity(model, X, y)
    assert not model.oob_permutation_importance(X, y).importances.any()


def test_rows_and_trees_in_pieces(cupy, monkeypatch):
    monkeypatch.setattr(pieces, "STREAMED_BYTES", 2000)
    monkeypatch.setattr(permuting, "BYTES_PER_BATCH", 3000)
    X, y = make_data(np.random.default_rng(0), 250, 5, "brier")
    assert_parity(classifier(n_estimators=5).fit(X, y, 1 + y), X, y, metric="brier")


def test_data_on_the_card(cupy):
    X, y = make_data(np.random.default_rng(0), 150, 5, "brier")
    model = classifier(n_estimators=3).fit(X, y, np.arange(150) % 3)
    expected = answers(model, "cpu", X, y)
    np.testing.assert_equal(answers(model, "cuda", cupy.asarray(X), cupy.asarray(y)), expected)


def test_keys_that_do_not_fit_the_card_are_refused(emulate):
    emulate(memory=1 << 16)
    X, y = make_data(np.random.default_rng(0), 400, 100, "brier")
    model = classifier(n_estimators=1).fit(X, y).set_params(device="cuda")
    with pytest.raises(MemoryError, match="device='cpu'"):
        model.oob_permutation_importance(X, y)


@pytest.mark.parametrize(("make", "trees"), [(classifier, 300), (regressor, 130)])
def test_the_curve_counts_in_shared_memory_however_many_trees(emulate, monkeypatch, make, trees):
    emulate()
    forbid(monkeypatch, "atomicAdd(reinterpret_cast<u64*>(sums) + counter, u64(amount));")
    metric = "squared_error" if make is regressor else "brier"
    X, y = make_data(np.random.default_rng(0), 300, 3, metric)
    model = make(n_estimators=trees, max_features=1).fit(X, y)
    expected = model.oob_curve(X, y)
    np.testing.assert_array_equal(model.set_params(device="cuda").oob_curve(X, y), expected)
