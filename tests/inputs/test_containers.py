"""The same numbers give the same forest, however they are held."""

import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.estimators.helpers import EXACT, assert_same_trees, classifier, noisy_data, regressor

NAMES = ["a", "b", "c", "d"]


def read_only_map(X, path):
    np.save(path / "X.npy", X)
    return np.load(path / "X.npy", mmap_mode="r")


def with_duplicate_entries(X):
    half = sparse.coo_array(X / 2)
    return sparse.coo_array((np.tile(half.data, 2), np.tile(half.coords, 2)), shape=X.shape)


CONTAINERS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[::-1, ::2][::-1],
    "float16": lambda X: X.astype(np.float16),
    "big_endian": lambda X: X.astype(">f4"),
    "objects": lambda X: np.where(np.isnan(X), None, X),
    "decimal_text": lambda X: X.astype(str),
    "lists": lambda X: X.tolist(),
    "masked": lambda X: np.ma.array(np.nan_to_num(X, nan=9).astype(int), mask=np.isnan(X)),
    "csr": sparse.csr_matrix,
    "csc": sparse.csc_array,
    "dok": sparse.dok_array,
    "duplicates": with_duplicate_entries,
    "pandas": pd.DataFrame,
    "pandas_nullable": lambda X: pd.DataFrame(X, columns=NAMES).convert_dtypes(),
    "pandas_objects": lambda X: pd.DataFrame(X).astype(object),
    "pandas_sparse": lambda X: pd.DataFrame(X).astype(pd.SparseDtype(float, 0)),
    "pandas_arrow": lambda X: pd.DataFrame(X).convert_dtypes(dtype_backend="pyarrow"),
    "polars": lambda X: pl.DataFrame(X, NAMES).fill_nan(None).cast({"a": pl.Int8, "b": pl.Int64}),
    "polars_decimal": lambda X: pl.DataFrame(X, NAMES).fill_nan(None).cast(pl.Decimal(9, 2)),
    "arrow": lambda X: pa.Table.from_pandas(pd.DataFrame(X, columns=NAMES).convert_dtypes()),
}


@pytest.fixture
def data():
    X, y = noisy_data(60)
    X = np.rint(X)
    X[::9, 1] = np.nan
    return X, y


@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_gives_the_same_forest(name, data):
    X, y = data
    held, weight = CONTAINERS[name](X), np.arange(60) % 3
    model, expected = (classifier(n_estimators=3).fit(given, y, weight) for given in (held, X))
    assert_same_trees(model, expected)
    assert_array_equal(model.predict_proba(held), expected.predict_proba(X))


@pytest.mark.parametrize("name", ["strided", "big_endian", "csr", "csc", "polars", "map"])
def test_containers_reach_the_gpu_alike(name, data, cupy, tmp_path):
    X, y = data
    held = read_only_map(X, tmp_path) if name == "map" else CONTAINERS[name](X)
    model = classifier(n_estimators=2, device="cuda").fit(held, y)
    expected = classifier(n_estimators=2).fit(X, y)
    assert_array_equal(model.predict_proba(held), expected.predict_proba(X))


def test_arrays_maps_and_plain_frames_are_not_copied(tmp_path):
    X, y = noisy_data()
    model = regressor(n_estimators=1).fit(X, y)
    for held in (X, X.astype(np.int64), read_only_map(X, tmp_path), pd.DataFrame(X)):
        assert np.shares_memory(model._matrix(held).data, np.asarray(held))
        assert np.shares_memory(model.fit(held, y)._training_data(held, y).matrix.data, held)


def test_a_large_table_is_gathered_by_threads_alike(data, monkeypatch):
    X, y = data
    monkeypatch.setattr("gpuforest.inputs.schema.MIN_CELLS_FOR_THREADS", 0)
    model = classifier(n_estimators=2, n_jobs=2).fit(CONTAINERS["arrow"](X), y)
    assert_same_trees(model, classifier(n_estimators=2).fit(X, y))


def test_a_sparse_matrix_is_never_dense_as_floats():
    X = sparse.random_array((20_000, 2_000), density=1e-3, format="csr", rng=0)
    tracemalloc.start()
    classifier(n_estimators=1, max_depth=3).fit(X, np.arange(20_000) % 2).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20_000 * 2_000 * 4


def test_a_frame_of_sparse_columns_stays_sparse():
    X = pd.get_dummies(pd.Series([*"abc"]), sparse=True)
    model = classifier(**EXACT).fit(X, [0, 1, 2])
    assert sparse.issparse(model._matrix(X).data)
    assert model.feature_names_in_.tolist() == [*"abc"]
    assert_array_equal(model.predict(X), [0, 1, 2])


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "boolean"])
def test_nullable_pandas_columns_treat_na_as_missing(dtype, device):
    kind = np.random.default_rng(0).integers(0, 3, 300)
    frame = pd.DataFrame({"v": pd.array([0, 1, None], dtype=dtype)[kind], "k": 1.0})
    model = classifier(**EXACT, device=device).fit(frame, pd.Series(kind, dtype="Int64"))
    assert_array_equal(model.predict(frame), kind)


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_booleans_with_nulls_and_columns_of_nothing(table):
    X = table({"flag": [True, False, None], "empty": [None] * 3})
    assert_array_equal(classifier(**EXACT).fit(X, [0, 1, 2]).predict(X), [0, 1, 2])


@pytest.mark.parametrize("labels", [["rooms", "floor"], [0, 1], [2031, "floor"]], ids=str)
def test_reordered_or_missing_columns_are_refused(labels, device):
    frame = pd.DataFrame(np.random.default_rng(0).integers(0, 5, (300, 2)), columns=labels)
    y = 10.0 * frame[labels[0]]
    model = regressor(device=device).fit(frame, y)
    assert_allclose(model.predict(frame), y, atol=1e-3)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[labels[::-1]])
    with pytest.raises(ValueError, match=r"now missing:\n- floor|expecting 2 features"):
        model.predict(frame[labels[:1]])


def test_names_on_one_side_only_are_warned_of():
    X, y = noisy_data()
    table = pl.DataFrame(X, NAMES)
    model = regressor().fit(table, y)
    assert model.feature_names_in_.tolist() == NAMES
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        model.fit(X, y).predict(table)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        ([[1, 2], [3]], "equal length"),
        ([1, 2], "2D array"),
        (pd.Series([1, 2]), "2D array"),
        (None, "2D array"),
        (np.zeros((2, 2, 2)), "dim 3"),
        (np.zeros((0, 2)), "0 sample"),
        (pd.DataFrame(index=[0, 1]), "0 feature"),
        (pd.DataFrame([[1, 2], [3, 4]], columns=["a", "a"]), "unique column names"),
        (pd.DataFrame({"a": [1j, 2j], "b": 1}), "column 'a'"),
        (pl.DataFrame({"a": [[1], [2]]}), "column 'a'"),
        (pl.LazyFrame({"a": [1, 2]}), "lazy"),
    ],
)
def test_bad_x_is_refused_with_its_cause(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        classifier().fit(X, [0, 1])


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_unsorted_sparse_counts_are_only_read(dtype):
    # CountVectorizer leaves indices unsorted, and joblib's workers get read-only arrays.
    y = np.arange(40) % 2
    counts = np.c_[1 + y, 3 + 0 * y].ravel().astype(dtype)
    X = sparse.csr_array((counts, np.tile([1, 0], 40), np.arange(0, 81, 2)))
    for array in (X.data, X.indices, X.indptr):
        array.flags.writeable = False
    assert_array_equal(classifier().fit(X, y).predict(X), y)


def test_labels_that_are_not_strings_are_checked_unless_they_are_positions():
    X = pd.DataFrame([[0, 1], [1, 0]], columns=[2030, 2031])
    model = regressor(**EXACT).fit(X, [0, 1])
    assert_array_equal(model.predict(pd.DataFrame(X.to_numpy())), [0, 1])
    with pytest.raises(ValueError, match="now missing:\n- 2030"):
        model.predict(X.set_axis([2031, 2032], axis=1))
