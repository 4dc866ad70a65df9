import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpuforest import limits
from gpuforest.inputs.targets import encode_classes
from tests.estimators.helpers import EXACT, classifier, column, noisy_data, regressor


@pytest.mark.parametrize(
    "names",
    [[-7, 2, 900], [2**40 + 1, 2**40 + 2, 2**40 + 3], ["ash", "elm", "yew"]],
    ids=["gaps", "long_ids", "strings"],
)
def test_arbitrary_labels_come_back_unchanged(names, device):
    kind = np.random.default_rng(0).integers(0, 3, 300)
    X, y = column(-1.0 * kind), np.array(names)[kind]
    model = classifier(n_estimators=40, oob_score=True, device=device).fit(X, y)
    assert_array_equal(model.classes_, names)
    assert_array_equal(model.predict(X), y)
    assert model.oob_score_ > 0.99


@pytest.mark.parametrize(
    "labels",
    [
        np.array([True, False]),
        np.array([127, -128, 0], dtype=np.int8),
        np.array([2**31 - 1, 2**31 - 3]),
        np.array([2**64 - 1, 2**64 - 2], dtype=np.uint64),
        np.array([3.0, -1.0, 0.0], dtype=np.float16),
        np.array([1e300, 1.0]),
        np.array([5]),
        np.array([b"b", b"a"]),
        np.array(["b", "nan", "a"], dtype=object),
        np.array(["2031-02-01", "2031-01-01"], dtype="M8[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_encoding_agrees_with_sorting(labels):
    y = np.tile(labels, 3)
    channels, (classes,) = encode_classes([y])
    expected, inverse = np.unique(y, return_inverse=True)
    assert_array_equal(classes, expected, strict=True)
    assert_array_equal(channels, column(inverse).astype(np.int32), strict=True)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pd.Series,
        pd.Categorical,
        lambda y: pd.Series(y).convert_dtypes(),
        lambda y: pd.Series(y, dtype=object),
        pl.Series,
        lambda y: pa.chunked_array([y]).dictionary_encode(),
    ],
)
@pytest.mark.parametrize("y", [[3, 1, 2], ["c", "a", "b"], [True, False, True]], ids=str)
def test_labels_in_any_container_and_missing_ones_refused(wrap, y):
    model = classifier(**EXACT).fit(column([0, 1, 2]), wrap(y))
    assert model.predict(column([0, 1, 2])).tolist() == y
    assert model.score(column([0, 1, 2]), wrap(y)) == 1
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(column([0, 1, 2]), wrap([*y[:2], None]))


def test_each_output_keeps_its_own_kind_of_label():
    X = column([0, 1, 2])
    y = pd.DataFrame({"size": [10, 20, 10], "colour": ["red", "red", "blue"]})
    model = classifier(**EXACT).fit(X, y)
    assert model.predict(X).tolist() == y.to_numpy().tolist()
    assert model.n_classes_ == [2, 2]
    assert_array_equal(np.exp(model.predict_log_proba(X)[1]), [[0, 1], [0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("make", "y", "message"),
    [
        (classifier, [0.5, 1, 2], "continuous"),
        (classifier, ["a", 1, 2], "one type"),
        (classifier, ["a", np.nan, "b"], "NaN"),
        (classifier, [0, 1], "inconsistent numbers of samples"),
        (classifier, np.zeros((3, 0)), "no columns"),
        (classifier, np.zeros((3, 1, 1)), "shape"),
        (regressor, [0, np.inf, 2], "infinity"),
        (regressor, pd.array([0, None, 2], dtype="Int64"), "NaN"),
        (regressor, np.ma.masked_equal([0, 1, 2], 1), "NaN"),
        (regressor, ["a", "b", "c"], "numbers"),
        (regressor, np.arange(3).astype("M8[D]"), "dates"),
        (regressor, [0, 1, -10 * limits.MAX_TARGET], "limit on the magnitude of y"),
    ],
)
def test_bad_targets_are_refused(make, y, message):
    with pytest.raises(ValueError, match=message):
        make().fit(column([0, 1, 2]), y)


def test_too_many_classes_are_refused():
    y = np.arange(limits.MAX_CHANNELS + 1)
    with pytest.raises(ValueError, match="limit on classes"):
        classifier().fit(column(y), y)


def test_poisson_needs_counts():
    X, y = noisy_data()
    for bad, message in [(y - 1, "negative"), (np.c_[y, 0 * y], "not strictly positive")]:
        with pytest.raises(ValueError, match=message):
            regressor(criterion="poisson").fit(X, bad)
