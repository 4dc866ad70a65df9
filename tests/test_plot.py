from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import plot
from tests.estimators.helpers import classifier, noisy_data


@pytest.fixture(autouse=True)
def figures():
    pyplot.switch_backend("agg")
    yield
    pyplot.close("all")


def drawn_names(ax):
    ax.figure.canvas.draw()
    return [label.get_text() for label in ax.get_yticklabels()]


def test_bars_are_ranked_from_the_top_with_their_error_bars():
    X, y = noisy_data()
    X = pd.DataFrame(X[:, ::-1], columns=list("abcd"))
    result = classifier().fit(X, y).oob_permutation_importance(X, y)
    order = np.argsort(-result.importances_mean)

    ax = plot.importances(result)

    assert drawn_names(ax) == result.feature_names[order].tolist()
    assert ax.yaxis_inverted()
    assert_array_equal([bar.get_width() for bar in ax.patches], result.importances_mean[order])
    lengths = [np.ptp(line[:, 0]) for line in ax.collections[0].get_segments()]
    assert_allclose(lengths, 2 * result.importances_std[order])
    assert "misclassification" in ax.get_xlabel()


def test_plain_values_take_names_from_an_argument_or_an_index():
    assert drawn_names(plot.importances([1, 2])) == ["x1", "x0"]
    assert drawn_names(plot.importances([1, 2], ["a", 7])) == ["7", "a"]
    assert drawn_names(plot.importances(pd.Series({"a": 1, "b": 2}))) == ["b", "a"]


@pytest.mark.parametrize("layout", ["own figure", None, "constrained"])
def test_500_long_names_stay_apart_and_on_the_figure(layout):
    names = [f"Question {'about shopping ' * 20}{number}" for number in range(500)]
    if layout == "own figure":
        ax = plot.importances(np.arange(500), names)
    else:
        given = pyplot.subplots(layout=layout)[1]
        ax = plot.importances(np.arange(500), names, top=None, ax=given)
        assert ax is given

    shown = drawn_names(ax)
    assert ax.get_title() == f"Top {len(shown)} of 500"
    assert shown[0].startswith("Question")
    assert shown[0].endswith(" 499")
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert min(box.x0 for box in boxes) >= 0
    assert all(upper.y0 >= lower.y1 for upper, lower in pairwise(boxes))
    assert ax.get_position().width > 0.4


def test_a_new_figure_has_room_for_every_feature():
    assert len(plot.importances(np.arange(120), top=None).patches) == 120


def test_names_are_never_read_as_mathematics():
    names = [r"$\frac$", "_$ per $^^"]
    assert drawn_names(plot.importances([2, 1], names)) == names
    ax = pyplot.subplots()[1]
    ax.axhline(0.5)
    for name in names:
        plot.oob_curve([0.3, 0.2], label=name, ax=ax)
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == names


def test_the_curve_counts_trees_from_one():
    (line,) = plot.oob_curve([0.3, 0.2, 0.25]).lines
    assert line.get_xydata().tolist() == [[1, 0.3], [2, 0.2], [3, 0.25]]


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="1 feature names for 2"):
        plot.importances([1, 2], ["a"])
    with pytest.raises(ValueError, match="top must be"):
        plot.importances([1, 2], top=0)
    with pytest.raises(ValueError, match="1-D array of numbers"):
        plot.oob_curve(classifier())
