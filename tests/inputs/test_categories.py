import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from tests.estimators.helpers import EXACT, classifier, column, regressor

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")

TREES = ["yew", "ash", None, "elm"] * 30
HEIGHT = np.tile([30.0, 10.0, 99.0, 20.0], 30)


def named(codes):
    return pd.Categorical([f"level {code}" for code in codes])


@pytest.mark.parametrize(
    "table",
    [
        pd.DataFrame({"tree": TREES}),
        pd.DataFrame({"tree": TREES}, dtype=object),
        pd.DataFrame({"tree": TREES}, dtype="string"),
        pd.DataFrame({"tree": pd.Categorical(TREES, ["oak", "yew", "elm", "ash"])}),
        pl.DataFrame({"tree": TREES}),
        pl.DataFrame({"tree": TREES}, {"tree": pl.Categorical}),
        pl.DataFrame({"tree": TREES}, {"tree": pl.Enum(["elm", "oak", "yew", "ash"])}),
        pa.table({"tree": TREES}),
        pa.table({"tree": pa.chunked_array([TREES[:7], TREES[7:]]).dictionary_encode()}),
    ],
)
def test_levels_are_matched_by_value_in_every_container(table):
    plain = pd.DataFrame({"tree": TREES})
    assert_array_equal(regressor(**EXACT).fit(plain, HEIGHT).predict(table), HEIGHT)
    model = regressor(**EXACT).fit(table, HEIGHT)
    assert_array_equal(model.predict(plain[3:7]), HEIGHT[3:7])
    assert_array_equal(model.predict(table[2:3]), [99])


def test_integer_levels_match_after_a_missing_value_has_made_floats_of_them():
    model = regressor(**EXACT).fit(pd.DataFrame({"k": pd.Categorical([7, 8, 9])}), [1, 2, 3])
    for values in ([9.0, 7.0, np.nan], ["9", "7", None], pd.array([9, 7, None])):
        assert_array_equal(model.predict(pd.DataFrame({"k": values}))[:2], [3, 1])


def test_intervals_mixed_objects_and_lists_of_rows():
    y = np.arange(4.0)
    for X in (
        pd.DataFrame({"band": pd.cut(y, 4)}),
        pd.DataFrame({"mixed": ["a", 1, 2.5, b"b"]}),
        [["a", 0.5], ["b", 0.5], ["a", 1.5], ["b", np.nan]],
    ):
        assert_array_equal(regressor(**EXACT).fit(X, y).predict(X), y)


def test_levels_with_equal_means_are_still_told_apart():
    side, colour = np.tile([0, 0, 1, 1], 50), np.tile([0, 1], 100)
    X = pd.DataFrame({"side": side, "colour": named(colour)})
    assert_array_equal(classifier(**EXACT).fit(X, side ^ colour).predict(X), side ^ colour)


@pytest.mark.parametrize("levels", [9, 200])
def test_an_unseen_level_is_taken_for_an_average_one(levels):
    codes = np.arange(6000) % levels
    y = np.linspace(0, 100, levels)[codes]
    model = regressor(n_estimators=3).fit(pd.DataFrame({"k": named(codes)}), y)
    assert_allclose(model.predict(pd.DataFrame({"k": ["new"]})), 50, atol=3)


@pytest.mark.parametrize("task", ["regression", "two_outputs", "binary", "multiclass"])
def test_a_thousand_informative_levels_are_used_well(task):
    rng = np.random.default_rng(0)
    codes, effect = rng.integers(0, 1000, 14_000), rng.normal(size=1000)
    X = pd.DataFrame({"k": named(codes), "noise": rng.normal(size=len(codes))})
    y = {
        "regression": effect,
        "two_outputs": np.c_[effect, -effect],
        "binary": effect > 0,
        "multiclass": rng.integers(0, 4, 1000),
    }[task][codes]
    make = regressor if y.dtype == float else classifier
    model = make(n_estimators=3, max_depth=6, max_features=None).fit(X[:12_000], y[:12_000])
    assert model.score(X[12_000:], y[12_000:]) > 0.9
    assert model.feature_importances_[0] > 0.9


def test_unrelated_classes_are_not_blurred_along_one_line():
    rng = np.random.default_rng(0)
    codes, usual = rng.integers(0, 500, 10_000), rng.integers(0, 12, 500)
    y = np.where(rng.random(len(codes)) < 0.6, usual[codes], rng.integers(0, 12, len(codes)))
    X = pd.DataFrame({"k": named(codes)})
    model = classifier(n_estimators=3, min_samples_leaf=20).fit(X, y)
    assert model.score(X, usual[codes]) > 0.97


def test_classes_along_a_scale_keep_their_order():
    rng = np.random.default_rng(0)
    codes, effect = rng.integers(0, 500, 10_000), rng.normal(size=500)
    grade = np.digitize(effect[codes] + rng.normal(size=len(codes)), np.linspace(-2, 2, 7))
    X = pd.DataFrame({"k": named(codes)})
    model = classifier(n_estimators=1, max_depth=1).fit(X, rng.permutation(8)[grade])
    assert abs(np.corrcoef(model._matrix(X).data[:, 0], effect[codes])[0, 1]) > 0.95


@pytest.mark.parametrize("classes", [2, 5])
def test_a_noise_id_neither_harms_nor_flatters(classes):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, 3))
    y = np.digitize(x[:, 0] + rng.normal(size=6000), np.linspace(-2, 2, classes + 1)[1:-1])
    X = pd.DataFrame(x, columns=[*"abc"]).assign(id=named(rng.integers(0, 1000, 6000)))
    with_id, without = (classifier(min_samples_leaf=10, oob_score=True) for _ in range(2))
    score = with_id.fit(X[:3000], y[:3000]).score(X[3000:], y[3000:])
    assert score > without.fit(x[:3000], y[:3000]).score(x[3000:], y[3000:]) - 0.02
    assert with_id.oob_score_ < without.oob_score_ + 0.02


def test_an_id_does_not_flatter_a_tiny_table():
    X = pd.DataFrame({"id": named(range(30))})
    labels = np.random.default_rng(0).integers(0, 2, (10, 30))
    assert np.mean([classifier(oob_score=True).fit(X, y).oob_score_ for y in labels]) < 0.6


@pytest.mark.parametrize(("offset", "unit"), [(4e10, 1), (0, 1e-60), (0, 1e100)])
def test_the_targets_units_do_not_matter(offset, unit):
    codes = np.arange(2000) % 50
    X, y = pd.DataFrame({"k": named(codes)}), codes * 7 % 50
    plain, scaled = (regressor(n_estimators=1).fit(X, given) for given in (y, offset + unit * y))
    assert_allclose(scaled._matrix(X).data, plain._matrix(X).data, atol=1e-5)


@pytest.mark.parametrize(
    ("container", "marks"),
    [
        (np.asarray, [1]),
        (sparse.csr_array, np.array([False, True, False])),
        (lambda X: pl.DataFrame(X, ["a", "k", "b"]), ["k"]),
    ],
)
def test_marked_integer_columns_are_categories(container, marks, device):
    codes = np.arange(240) % 6
    X, y = container(np.c_[0 * codes, codes, 0 * codes]), codes % 2
    model = classifier(**EXACT, max_depth=1, categorical_features=marks, device=device)
    assert_array_equal(model.fit(X, y).predict(X), y)
    assert_array_equal(model.feature_importances_, [0, 1, 0])


@pytest.mark.parametrize("marks", [["k"], [1], [-1], [0.5], [True, False], "k"], ids=str)
def test_marks_that_name_no_column_are_refused(marks):
    with pytest.raises(ValueError, match="categorical_features"):
        classifier(categorical_features=marks).fit(column([0, 1]), [0, 1])


@pytest.mark.parametrize("form", ["{}.5", "${}.50", "1,{:03}", "{}%", "31/12/19{:02}"])
def test_text_that_may_be_amounts_is_warned_of_unless_marked(recwarn, form):
    X = pd.DataFrame({"charge": ["waived", *map(form.format, range(99))]})
    regressor(categorical_features=["charge"]).fit(X, np.arange(100))
    assert not recwarn
    with pytest.warns(UserWarning, match="column 'charge'.*looks like numbers"):
        regressor().fit(X, np.arange(100))
