"""Shares of the rows, the use of the workers, and the loss of one."""

import os
import pickle
import signal
from collections import Counter

import numpy as np
import pytest
from distributed import get_task_stream
from numpy.testing import assert_allclose, assert_array_equal

import gpuforest
from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.dask import cluster, growing, out_of_bag, preparing
from gpuforest.slicing import take_trees
from tests.dask.support import assert_same_model, chunked, pair, problem

X, CLASSES, AMOUNT = problem()


def test_sorted_data_does_not_harm_shares(client, tmp_path):
    features, classes, _ = problem(3000)
    order = np.argsort(classes)
    new, truth, _ = problem(3000, seed=1)
    model, local = pair(n_estimators=40, oob_score=True)
    model.set_params(max_rows_per_worker=1000)
    model.fit(chunked(features[order], 500), classes[order])
    accuracy = model.score(chunked(new, 1000), truth)
    assert model.n_shares_ == 3
    assert accuracy > local.fit(features, classes).score(new, truth) - 0.02
    assert model.oob_score_ == pytest.approx(accuracy, abs=0.03)

    model.save(tmp_path / "model")
    assert_same_model(gpuforest.load(tmp_path / "model"), model)
    with pytest.raises(AttributeError, match="shares of the rows"):
        model.to_local().estimators_samples_  # noqa: B018


@pytest.mark.parametrize("n_trees", [2, 7])
def test_out_of_bag_of_shares_is_by_every_tree_that_did_not_draw_the_row(client, n_trees):
    weight = np.arange(len(X)) % 5.0
    model = pair("RandomForestRegressor", n_estimators=n_trees, oob_score=True)[0]
    model.set_params(max_rows_per_worker=170).fit(chunked(X), AMOUNT, weight)
    kept, forest, local = np.flatnonzero(weight), model._forest, model.to_local()
    shares = growing.deal_rows(3, len(kept), 3)
    assert_array_equal(np.sort(np.concatenate(shares)), np.arange(len(kept)))

    answers, outside = np.empty((n_trees, len(X))), np.ones((n_trees, len(X)), dtype=bool)
    for share, trees in enumerate(cluster.divide(n_trees, 3)):
        bags = model._bags(3 + share, len(shares[share]))
        for tree in trees:
            alone = take_trees(forest, range(tree, tree + 1))
            answers[tree] = local._adopt(model._state, alone).predict(X)
            outside[tree, kept[shares[share]]] = bag_counts(bags, tree - trees.start) == 0
            assert alone.leaf_rows.sum() == np.count_nonzero(~outside[tree])
    expected = (answers * outside).sum(axis=0) / outside.sum(axis=0)
    assert_allclose(model.oob_prediction_, expected, atol=1e-12)


def test_shares_follow_the_smallest_workers_memory(client):
    def set_limit(limit, dask_worker):
        manager = dask_worker.memory_manager
        # No watchdog may act on a limit that is below the size of the process.
        manager.memory_spill_fraction = manager.memory_pause_fraction = False
        before, manager.memory_limit = manager.memory_limit, limit
        return before

    smallest = [min(client.nthreads())]
    (before,) = client.run(set_limit, 80_000, workers=smallest).values()
    try:
        with pytest.warns(UserWarning, match="3 random shares"):
            automatic = pair()[0].fit(chunked(X), CLASSES)
    finally:
        client.run(set_limit, before, workers=smallest)
    chosen = pair()[0].set_params(max_rows_per_worker=200).fit(chunked(X, 77), CLASSES)
    assert_same_model(automatic, chosen)


def test_every_worker_grows_trees_and_features_stay_off_the_client(client, monkeypatch):
    gathered, gather = [], client.gather

    def watch(*arguments, **options):
        gathered.append(gather(*arguments, **options))
        return gathered[-1]

    monkeypatch.setattr(client, "gather", watch)
    features, classes, _ = problem(20_000)
    with get_task_stream() as stream:
        pair(max_depth=2)[0].fit(chunked(features.astype(np.float32), 5000), chunked(classes, 5000))
    growers = Counter(task["worker"] for task in stream.data if "grow_trees" in task["key"])
    assert growers == client.nthreads()
    assert 0 < len(pickle.dumps(gathered)) < len(features)


def test_threads_are_filled_evenly():
    assert cluster.slots({"a": 3, "b": 1, "c": 2}) == list("abcaca")
    assert cluster.divide(2, 5) == [range(1), range(1, 2)]
    assert cluster.worker_backend("cpu").threads == 1


def test_worker_killed_while_it_grows_trees(client, monkeypatch, tmp_path):
    marker = tmp_path / "killed"

    def die_once(model, data, trees):
        if trees.start and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        # This runs on a worker, whose module is not patched.
        return growing.grow_trees(model, data, trees)

    monkeypatch.setattr(growing, "grow_trees", die_once)
    model, local = pair(n_estimators=30, oob_score=True)
    assert_same_model(model.fit(chunked(X), chunked(CLASSES)), local.fit(X, CLASSES))
    assert marker.exists()


def test_tasks_on_each_back_end(device, monkeypatch):
    """In this process, which is the only one that has the emulator."""
    monkeypatch.setattr(out_of_bag, "CELLS_PER_BLOCK", 200)
    features, classes, _ = problem(80)
    local = pair(n_estimators=3, max_depth=3, oob_score=True)[1]
    with pytest.warns(UserWarning, match="OOB"):
        local.fit(features, classes)
    model = pair(n_estimators=3, max_depth=3, device=device)[1]
    labelled = preparing.read_targets(model, 80, classes, None, 3)
    columns = [
        preparing.bin_columns(model, labelled, [features[:, group]], group, set(), 5)
        for group in (range(3), range(3, 5))
    ]
    data = growing.join_columns(model, labelled, columns, slice(None), 0)
    forest = growing.grow_trees(model, data, range(3))
    for name, array in local._forest.arrays().items():
        assert_array_equal(getattr(forest, name), array)
    values = out_of_bag.predict_rows(model._adopt(data.state, forest), data, range(3), range(9, 80))
    assert_array_equal(values, local.oob_decision_function_[9:])
