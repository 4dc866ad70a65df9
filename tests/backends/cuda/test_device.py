"""What a fit and a prediction cost in launches, copies and memory, and how they survive faults."""

import gc
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest import RandomForestClassifier
from gpuforest.backends.cuda.device import open_device
from gpuforest.backends.cuda.growing import Grower
from tests.estimators.helpers import assert_same_trees


def data(rows, features=6):
    rng = np.random.default_rng(0)
    return rng.normal(size=(rows, features)).astype(np.float32), rng.integers(0, 2, rows)


def forest(trees, device="cuda", **parameters):
    return RandomForestClassifier(trees, device=device, random_state=0, **parameters)


def cost(action, *arguments):
    counts = open_device().counts
    before = Counter(counts)
    action(*arguments)
    return counts - before


@pytest.mark.parametrize("depth", [2, 6])
@pytest.mark.parametrize(("trees", "rows"), [(1, 300), (12, 300), (2, 3000)])
def test_a_fit_costs_by_the_level_not_by_the_tree_or_node(cupy, trees, rows, depth):
    X, y = data(rows)
    spent = cost(forest(trees, max_depth=depth).fit, X, y)
    assert spent["launches"] <= 13 + 13 * depth
    assert spent["synchronisations"] <= 14 + depth
    # X goes up once, and the forest stays where it is.
    assert X.nbytes < spent["bytes_up"] <= X.nbytes + 4 * rows + 200 + 16 * (trees + 1)
    assert spent["bytes_down"] <= 64 + 16 * (depth + 1) + 8 * trees


@pytest.mark.parametrize("trees", [1, 20])
def test_a_second_prediction_moves_only_its_rows(cupy, trees):
    X, y = data(200)
    model = forest(trees, device="cpu").fit(X, y).set_params(device="cuda")
    first, second = cost(model.predict_proba, X), cost(model.predict_proba, X)
    assert first["bytes_up"] > X.nbytes
    assert second == Counter(
        launches=3, synchronisations=3, bytes_up=X.nbytes, bytes_down=200 * 2 * 8 + 4
    )


def test_rows_on_the_device_stay_there(cupy):
    X, y = data(200)
    model, on_device = forest(2).fit(X, y), cupy.asarray(X)
    model.predict_proba(on_device)
    spent = cost(model.predict_proba, on_device)
    assert (spent["bytes_up"], spent["bytes_down"]) == (0, 4)


def test_stages_are_timed(cupy):
    with open_device().timing() as seconds:
        forest(1).fit(*data(200))
    assert {"sorting", "bagging", "gathering", "splitting", "subtrees", "leaves"} < seconds.keys()


@pytest.mark.parametrize("misjudged", [False, True])
def test_a_small_card_grows_the_same_forest_and_streams_predictions(
    emulate, monkeypatch, misjudged
):
    cupy = emulate(memory=400_000)
    if misjudged:  # As when another process takes memory meanwhile.
        monkeypatch.setattr(Grower, "trees_per_batch", lambda self, trees: trees)
    X, y = data(1000, 12)
    model, expected = (forest(16, where, max_depth=5).fit(X, y) for where in ("cuda", "cpu"))
    assert_same_trees(model, expected)
    many = np.tile(X, (4, 1))
    assert_array_equal(model.predict_proba(many), expected.predict_proba(many))
    launches = Counter(launch.name for launch in cupy.emulator.launches)
    assert min(launches[name] for name in ("find_codes", "plant_roots", "average_trees")) > 1


def test_too_small_a_card_says_what_is_needed_and_what_is_free(emulate):
    emulate(memory=150_000)
    X, y = data(2000, 2)
    with pytest.raises(MemoryError, match="one tree needs") as caught:
        forest(3).fit(X, y)
    needed, free = map(float, re.findall(r"([\d.]+) MiB", str(caught.value)))
    assert needed > free > 0


def test_an_interrupt_frees_the_memory_and_keeps_the_model(emulate, monkeypatch):
    pool = emulate().emulator.pools[0]
    X, y = data(500)
    model = forest(2).fit(X, y)
    expected, used = model.predict_proba(X), pool.used

    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(Grower, "_split_queue", interrupt)
    with pytest.raises(KeyboardInterrupt) as caught:
        model.fit(X, 1 - y)
    assert caught.tb is not None  # Still held, as by a console.
    assert pool.used == used
    assert_array_equal(model.predict_proba(X), expected)


def test_repeated_fits_and_predictions_hold_no_more_memory(cupy):
    X, y = data(40, 2)
    pool, model, used = cupy.get_default_memory_pool(), forest(1), set()
    gc.collect()
    gc.disable()  # Device memory must not wait for the cycle collector.
    try:
        for _ in range(200):
            model.fit(X, y).predict(X)
            used.add(pool.used_bytes())
    finally:
        gc.enable()
    assert len(used) == 1


def test_threads_share_one_model(cupy):
    X, y = data(150)
    expected = forest(3, "cpu").fit(X, y).predict_proba(X)
    model = forest(3).fit(X, y)
    with ThreadPoolExecutor(6) as pool:
        for result in pool.map(model.predict_proba, [X, X.astype(np.float64)] * 6):
            assert_array_equal(result, expected)


def test_the_current_card_is_left_alone(emulate):
    cupy = emulate(devices=2)
    X, y = data(100)
    model = forest(2, "cuda:1").fit(X, y)
    model.predict(X)
    assert model.device_ == "cuda:1"
    assert cupy.cuda.runtime.getDevice() == 0
    assert {launch.device for launch in cupy.emulator.launches} == {1}


def test_a_tree_thousands_of_levels_deep(cupy):
    # Each column flags one row, so each split peels off one.
    X, y = np.eye(2100, dtype=np.float32), np.arange(2100) % 2
    model, expected = (
        forest(1, where, bootstrap=False, max_features=1).fit(X, y) for where in ("cuda", "cpu")
    )
    assert_same_trees(model, expected)
    assert np.diff(model.decision_path(X[::20])[0].indptr).max() > 2000
    assert_array_equal(model.predict(X[:99]), y[:99])


@pytest.mark.parametrize("column", [0, 4])
def test_infinity_is_refused_by_column(cupy, column):
    X, y = data(50)
    model = forest(1).fit(X, y)
    X[7, column], X[3, 5] = -np.inf, np.inf
    for call in lambda: model.fit(X, y), lambda: model.predict(X), lambda: model.apply(X):
        with pytest.raises(ValueError, match=f"infinity in column {column}"):
            call()
