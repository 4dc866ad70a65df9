"""Collections as users hold them give the model that the computed data gives."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from gpuforest.dask import preparing
from tests.dask.support import assert_same_model, chunked, pair, problem

pytestmark = [
    pytest.mark.usefixtures("client"),
    pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores"),
]

X, CLASSES, AMOUNT = problem()


def table():
    generator = np.random.default_rng(2)
    steps = generator.integers(0, 1000, len(X))
    return pd.DataFrame(
        {
            "plain": X[:, 0].astype(np.float32),
            "town": [f"town {number}" for number in CLASSES * 15 + steps % 30],
            "shop": np.sort(steps % 7),
            "note": np.where(np.arange(len(X)) < 300, None, np.array(["a", "b"])[steps % 2]),
            "when": pd.Timestamp("2020-01-01") + pd.to_timedelta(steps, "h"),
            "serial": 2**60 + steps,
            "count": pd.array(np.where(steps % 9, steps, None), dtype="Int64"),
            "target": np.array(["x", "y", "z"])[CLASSES],
        }
    )


def check(X_parts, y_parts, X_whole, y_whole, weight=None):
    model, local = pair(oob_score=True)
    assert_same_model(model.fit(X_parts, y_parts, weight), local.fit(X_whole, y_whole, weight))
    assert_array_equal(model.predict_proba(X_parts).compute(), local.predict_proba(X_whole))
    assert_array_equal(model.predict(X_parts).compute(), local.predict(X_whole))
    return model


@pytest.mark.parametrize("weight", [None, np.arange(len(X)) % 3])
def test_frame_with_text_times_and_categories_that_differ_by_partition(monkeypatch, weight):
    monkeypatch.setattr(preparing, "CELLS_PER_TASK", 2 * len(X))
    frame = dd.from_pandas(table(), npartitions=4).astype({"shop": "category"})
    whole = table().astype({"shop": "category"})
    features = frame.drop(columns="target"), whole.drop(columns="target")
    model = check(features[0], frame["target"], features[1], whole["target"], weight)
    with pytest.raises(ValueError, match="same order"):
        model.predict(features[0][list(features[0].columns[::-1])])


def test_filtered_frame_with_empty_partitions():
    whole = table().assign(position=range(len(X)))
    frame, whole = dd.from_pandas(whole, npartitions=6), whole.query("position > 230")
    frame = frame.query("position > 230").astype({"target": "category"})
    features = frame.drop(columns="target"), whole.drop(columns="target")
    check(features[0], frame["target"], features[1], whole["target"])


def test_array_of_unknown_and_empty_chunks_cut_both_ways():
    keep = np.arange(len(X)) // 100 % 3 != 0
    mask, columns = da.from_array(keep, 100), da.from_array(np.arange(5) != 2, 2)
    X_parts = da.from_array(X, (100, 2))[mask][:, columns]
    assert np.isnan(X_parts.shape).all()
    check(X_parts, chunked(CLASSES, 100)[mask], X[keep][:, [0, 1, 3, 4]], CLASSES[keep])


def test_rows_sorted_by_class():
    order = np.argsort(CLASSES)
    check(chunked(X[order], 90), chunked(CLASSES[order], 90), X[order], CLASSES[order])


@pytest.mark.parametrize("container", [sparse.csr_array, np.ma.masked_invalid])
def test_chunks_of_other_array_types(container):
    whole = np.where(X < 0, 0, X)
    check(chunked(whole).map_blocks(container), CLASSES, whole, CLASSES, np.arange(len(X)) % 4)


@pytest.mark.parametrize("to_arrays", [False, True])
def test_features_and_target_from_one_shuffle_stay_matched(to_arrays):
    def disorder(partition):
        return partition.sample(frac=1)

    values = np.arange(600.0)
    frame = dd.from_pandas(pd.DataFrame({"a": values, "b": values, "y": values}), npartitions=4)
    if to_arrays:
        frame = frame[["a", "b"]].merge(frame[["b", "y"]].repartition(npartitions=3), on="b")
        features, y = frame[["a"]].to_dask_array(), frame["y"].to_dask_array()
    else:
        frame = frame.map_partitions(disorder).shuffle("b")
        features, y = frame[["a"]], frame["y"]
    model = pair("RandomForestRegressor", oob_score=True)[0].fit(features, y)
    assert model.oob_score_ > 0.999
    assert model.score(features, y) > 0.999


def test_warnings_and_errors_from_workers_name_the_column():
    frame = table()[["plain", "shop"]].assign(code=np.arange(len(X)).astype(str))
    with pytest.warns(UserWarning, match="column 'code' is text that mostly looks like numbers"):
        pair(n_estimators=2)[0].fit(dd.from_pandas(frame, npartitions=2), CLASSES)
    long = np.zeros((4, 3), dtype=np.int64)
    long[:, 2] = [-(2**62), 0, 2**62, 2**62 + 1]
    long[1, 2] = -(2**62) + 1
    with pytest.raises(ValueError, match="column 2 of X"):
        pair()[0].fit(chunked(long), [0, 1, 0, 1])
