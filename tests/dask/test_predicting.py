"""Predictions are lazy, and the model travels once."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from gpuforest.dask import predicting
from tests.dask.support import chunked, pair, problem

X, CLASSES, AMOUNT = problem()


@pytest.fixture
def models(client):
    model, local = pair(min_samples_leaf=5)
    return model.fit(chunked(X), CLASSES), local.fit(X, CLASSES)


@pytest.mark.parametrize("method", ["predict", "predict_proba", "predict_log_proba", "apply"])
def test_results_are_lazy_and_chunked_like_the_rows(models, method):
    def refuse(block):
        raise AssertionError("computed too early")

    predict, expected = getattr(models[0], method), getattr(models[1], method)(X)
    lazy = predict(chunked(X).map_blocks(refuse, meta=X[:0]))
    assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
    assert lazy.chunks[0] == chunked(X).chunks[0]
    with_empty = da.from_array(X, ((0, 250, 0, 350), 2))
    assert_array_equal(predict(with_empty).compute(), expected, strict=True)
    assert_array_equal(predict(X), expected, strict=True)


def test_several_outputs_give_a_list(client):
    model, local = pair()
    y = np.c_[CLASSES, AMOUNT > 0]
    found = model.fit(chunked(X), chunked(y)).predict_proba(chunked(X))
    np.testing.assert_equal(list(da.compute(*found)), local.fit(X, y).predict_proba(X))


def test_model_is_sent_once_and_each_worker_fetches_it_at_most_once(client, models, monkeypatch):
    def fetches(key, dask_worker):
        return sum(key in transfer["keys"] for transfer in dask_worker.transfer_incoming_log)

    model = models[0]
    sent = model._on_cluster()
    monkeypatch.delattr(predicting, "send")
    da.compute(model.predict(chunked(X, 30)), model.predict_proba(chunked(X, 30)))
    assert sum(client.run(fetches, sent.key).values()) <= 1


def test_changes_to_the_model_reach_the_workers(client, models):
    def check():
        found = models[0].predict_proba(chunked(X)).compute()
        assert_array_equal(found, models[1].predict_proba(X))

    check()
    for model in models:
        model.set_params(voting="hard")
    check()
    models[0].fit(chunked(X), AMOUNT > 0)
    models[1].fit(X, AMOUNT > 0)
    check()
    client.cancel(models[0]._on_cluster())
    check()


def test_wrong_width_is_refused_at_once(models):
    with pytest.raises(ValueError, match="X has 4 features"):
        models[0].predict(chunked(X[:, :4]))


def test_data_in_memory_needs_no_client(client, models):
    client.close()
    assert models[0].score(X, CLASSES) == models[1].score(X, CLASSES)


def test_misaligned_rows_as_they_come_off_the_network(models):
    received = np.frombuffer(b" " + X[:3].tobytes(), offset=1).reshape(3, -1)
    assert not received.flags.aligned
    assert_array_equal(models[1].predict(received), models[1].predict(X[:3]))
