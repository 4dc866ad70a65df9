"""Long integers and times stay apart, and mean the same in any unit or container."""

import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from tests.estimators.helpers import EXACT, classifier, column

STEP = np.arange(20)
TIMES = pd.Series(pd.date_range("2031-07-01", periods=20, freq="1500ms"))


def alternating(X):
    """A tree fitted to labels that alternate from row to row."""
    return classifier(**EXACT).fit(X, STEP % 2)


@pytest.mark.parametrize(
    "X",
    [
        column(2**62 + STEP),
        column(-(2**63) + STEP),
        column(np.uint64(2**64 - 20) + STEP.astype(np.uint64)),
        column(np.r_[2**62 + STEP[:-1], -(2**63)]),
        sparse.csr_array(column(2**62 + STEP)),
        [[2**62 + step, 0.5] for step in range(20)],
        pd.DataFrame({"id": 2**62 + STEP, "x": 0.5}),
        pd.DataFrame({"id": pd.array([None, *(2**62 + STEP[1:])], dtype="Int64")}),
        pl.DataFrame({"id": [None, *(2**62 + STEP[1:])]}),
        pa.table({"id": [None, *(2**62 + STEP[1:])]}),
        column((1_930_000_000 * 10**9 + STEP).astype("M8[ns]")),
        pd.DataFrame({"at": (1_930_000_000 * 10**9 + STEP).astype("M8[ns]"), "x": 1}),
        pd.DataFrame({"at": [pd.NaT, *TIMES[1:]]}),
        pd.DataFrame({"at": [*TIMES[:-1].dt.to_pydatetime(), dt.datetime(9999, 12, 31)]}),
        pd.DataFrame({"day": [dt.date(2031, 7, 1 + step) for step in range(20)]}),
        pd.DataFrame({"month": pd.period_range("2031-01", periods=20, freq="M")}),
        pl.DataFrame({"day": [None] + [dt.date(2031, 7, 1 + step) for step in range(19)]}),
        pl.DataFrame({"clock": [dt.time(9, step) for step in range(20)]}),
        pa.table({"wait": STEP.astype("m8[ms]")}),
        pa.table({"day": [None] + [dt.date(2031, 7, 1 + step) for step in range(19)]}),
    ],
)
def test_neighbouring_values_are_told_apart(X):
    assert_array_equal(alternating(X).predict(X), STEP % 2)


@pytest.mark.parametrize(
    "values",
    [
        np.array([-(2**62), 0, 2**62, 2**62 + 1, 1]),
        np.array([-(2**62), 0, 2**62, 2**62 + 1, 1]).astype("M8[ns]"),
        np.array([0, 1, 2, 10**30, 10**30 + 1], dtype=object),
    ],
    ids=["integers", "times", "python"],
)
def test_values_that_no_origin_keeps_apart_are_refused_by_column(values):
    with pytest.raises(ValueError, match=r"column 'id'.*too close together"):
        classifier().fit(pd.DataFrame({"id": values}), [0, 1, 0, 1, 0])


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame.astype("M8[ms]"),
        lambda frame: frame.astype("M8[ns]"),
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas,
        pa.Table.from_pandas,
    ],
)
def test_the_unit_and_container_of_times_do_not_matter(convert):
    frame = pd.DataFrame({"at": TIMES})
    model = alternating(frame)
    assert_array_equal(model._matrix(convert(frame)).data, model._matrix(frame).data)


def test_a_period_is_the_time_at_which_it_starts():
    months = pd.period_range("2031-01", periods=20, freq="M")
    model = alternating(pd.DataFrame({"at": months}))
    assert_array_equal(model.predict(pd.DataFrame({"at": months.start_time})), STEP % 2)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
def test_an_instant_is_the_same_in_any_time_zone(convert):
    utc = TIMES.dt.tz_localize("UTC")
    model = alternating(pd.DataFrame({"at": utc}))
    tokyo = pd.DataFrame({"at": utc.dt.tz_convert("Asia/Tokyo")})
    assert_array_equal(model.predict(convert(tokyo)), STEP % 2)
    assert_array_equal(model.predict(tokyo.astype(object)), STEP % 2)


@pytest.mark.parametrize(
    ("fitted", "given"),
    [
        (TIMES, STEP),
        (STEP, TIMES),
        (TIMES, TIMES.dt.strftime("%d/%m/%Y")),
        (TIMES, TIMES.dt.tz_localize("UTC").astype(str)),
        (TIMES, TIMES.dt.tz_localize("UTC")),
        (TIMES, TIMES - TIMES[0]),
        (STEP, ["many"] * 20),
    ],
)
def test_a_column_that_changes_its_kind_is_refused_unless_it_is_empty(fitted, given):
    model = alternating(pd.DataFrame({"v": fitted}))
    with pytest.raises(ValueError, match="column 'v'"):
        model.predict(pd.DataFrame({"v": given}))
    for nothing in (None, np.nan, pd.NaT):
        assert np.isnan(model._matrix(pd.DataFrame({"v": [nothing]})).data).all()
