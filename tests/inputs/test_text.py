"""Columns as CSV readers give them, which guess each type from the rows at hand."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from pyarrow import csv

from tests.estimators.helpers import EXACT, regressor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

READERS = [pd.read_csv, lambda file: pl.read_csv(file, infer_schema_length=None), csv.read_csv]


def tables(fields):
    """One file, as each library reads it."""
    content = "k,other\n" + "".join(f"{field},0\n" for field in fields)
    return [read(io.BytesIO(content.encode())) for read in READERS]


@pytest.mark.parametrize(
    "levels",
    [
        ["1.0", "2.50", "3.0", "4.0", "unknown"],
        ["007", "010", "020", "030", "A1"],
        ["True", "False", "unknown", "refused", "pending"],
        ["true", "false", "unknown", "refused", "pending"],
        ["2030-01-01", "2030-02-01", "2030-03-01", "2030-04-01", "never"],
        ["2030-01-01T10:00:00+02:00", "2030-01-01T11:00:00+02:00", "a", "b", "never"],
        ["ash", "", "elm", "oak", "yew"],
    ],
    ids=str,
)
def test_a_batch_that_is_parsed_as_another_type_finds_its_levels(levels):
    y = np.arange(150) % len(levels)
    for training in tables(np.array(levels)[y]):
        model = regressor(**EXACT).fit(training, y)
        for batch in tables(levels[:2]):
            assert_array_equal(model.predict(batch), [0, 1])


def test_marked_numbers_are_found_as_text_and_in_another_precision():
    X = pd.DataFrame({"k": np.float32([0.1, 7, 9])})
    model = regressor(**EXACT, categorical_features={"k"}).fit(X, [1, 2, 3])
    for values in ([0.1, 7.0], ["0.10", "007"]):
        assert_array_equal(model.predict(pd.DataFrame({"k": values})), [1, 2])


def test_marked_fractions_that_float32_merges_stay_apart():
    X = [[0.1], [0.1 + 1e-12], [2.0**24], [2.0**24 + 0.5]]
    model = regressor(**EXACT, categorical_features=[0]).fit(X, range(4))
    assert_array_equal(model.predict(X), range(4))


@pytest.mark.parametrize("gap", ["", "NA", "?"])
@pytest.mark.parametrize(
    "form", ["{}.5", "{}", "20{:02}-01-31", "2030-01-31 10:{:02}:00Z", "10:{:02}"]
)
def test_amounts_and_times_keep_their_order_despite_gaps(form, gap):
    seen = [*range(0, 20), *range(23, 40)]
    y = [*(value > 21 for value in seen), 5]
    for training in tables([*map(form.format, seen), gap]):
        model = regressor(**EXACT).fit(training, y)
        for batch in tables([*map(form.format, [20, 22, 59]), gap]):
            assert_array_equal(model.predict(batch), [0, 1, 1, 5])


def test_a_space_among_decimals_is_missing():
    model = regressor(**EXACT).fit([["1.5"], [" "], ["9.5"]], [1, 5, 9])
    assert_array_equal(model.predict([[2.0], [np.nan], [8.0]]), [1, 5, 9])


def test_few_whole_numbers_beside_a_word_for_nothing_stay_categories():
    model = regressor(**EXACT).fit([["None"], ["1"], ["2"]], [4, 4, 4])
    assert_array_equal(model.predict([["3+"]]), [4])


@pytest.mark.parametrize(
    ("levels", "message"),
    [(["ash", "elm"], "not their codes"), (["01", "001"], r"any of the levels \['001', '01'\]")],
)
def test_numbers_that_name_no_one_level_are_refused(levels, message):
    model = regressor().fit(pd.DataFrame({"k": levels}), [0, 1])
    with pytest.raises(ValueError, match=f"column 'k'.*{message}"):
        model.predict(pd.DataFrame({"k": [1]}))
