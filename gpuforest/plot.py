"""Pictures of importances and of the out-of-bag curve. They need ``gpuforest[plot]``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["importances", "oob_curve"]

WIDTH_INCHES = 7.5
BAR_INCHES = 0.22
MARGIN_INCHES = 1.1
LARGEST_FONT, SMALLEST_FONT = 9.0, 6.0
LINE_SPACING = 1.25
# Names take at most this share of the width that the axes were given.
NAME_SHARE = 0.5
# The room that axes usually have on their left.
GUTTER_INCHES = 0.4
# With more bars than this, the scale is repeated above them.
TALL = 50
AXIS_LABELS = {
    "misclassification": "Rise in misclassification rate",
    "brier": "Rise in Brier score",
    "squared_error": "Rise in mean squared error",
}


def importances(
    result: Mapping[str, Any] | ArrayLike,
    feature_names: Sequence[Any] | None = None,
    *,
    top: int | None = 25,
    ax: Axes | None = None,
) -> Axes:
    """Draw ranked importances as bars, with error bars of one standard deviation.

    Parameters
    ----------
    result : Bunch or array-like of shape (n_features,)
        From `oob_permutation_importance` or scikit-learn's `permutation_importance`, or plain
        values such as `feature_importances_`.
    feature_names : sequence of shape (n_features,), default=None
        In place of the result's own. Long names lose their middle.
    top : int or None, default=25
        How many features to show; None for all. If `ax` has no room for that many names, it
        shows fewer. The title says how many.
    ax : matplotlib Axes, default=None
        By default, those of a new figure that is as tall as the bars need.

    Returns
    -------
    ax : matplotlib Axes
    """
    if not isinstance(result, Mapping):
        # A pandas Series carries its names.
        keys = getattr(result, "keys", lambda: None)
        result = {"importances_mean": result, "feature_names": keys()}
    means = _vector(result["importances_mean"], "importances")
    names = result.get("feature_names") if feature_names is None else feature_names
    labels = [f"x{column}" for column in range(len(means))] if names is None else list(names)
    if len(labels) != len(means):
        raise ValueError(f"There are {len(labels)} feature names for {len(means)} importances.")
    if top is not None and (not isinstance(top, int | np.integer) or top < 1):
        raise ValueError(f"top must be a positive integer or None, not {top!r}.")

    count = min(top or len(means), len(means))
    if ax is None:
        ax = _new_axes(MARGIN_INCHES + BAR_INCHES * max(count, 3))
    box = ax.get_window_extent()
    width, height = (72 / ax.figure.dpi * pixels for pixels in (box.width, box.height))
    count = max(1, min(count, int(height / (LINE_SPACING * SMALLEST_FONT))))
    size = float(np.clip(height / (LINE_SPACING * count), SMALLEST_FONT, LARGEST_FONT))
    shown = np.argsort(-means, kind="stable")[:count]

    spread = result.get("importances_std")
    spread = None if spread is None else np.asarray(spread)[shown]
    ax.barh(range(count), means[shown], xerr=spread, error_kw={"elinewidth": 1})
    ax.axvline(0, color="0.3", linewidth=0.8)
    short = [_shortened(str(labels[feature]), NAME_SHARE * width, size) for feature in shown]
    ax.set_yticks(range(count), short, fontsize=size, parse_math=False, usetex=False)
    ax.set_ylim(count - 0.4, -0.6)
    ax.locator_params(axis="x", nbins=4)
    label = AXIS_LABELS.get(result.get("metric", ""), "Importance")
    ax.set_xlabel(label if spread is None else f"{label} (± 1 s.d.)")
    if count < len(means):
        ax.set_title(f"Top {count:,} of {len(means):,}")
    if count > TALL:
        ax.tick_params(top=True, labeltop=True)
    if ax.figure.figure.get_layout_engine() is None:
        _make_room_for_names(ax)
    return ax


def oob_curve(errors: ArrayLike, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw the out-of-bag error against the number of trees.

    Parameters
    ----------
    errors : array-like of shape (n_estimators,)
        From the model's `oob_curve`.
    label : str, default=None
        A name for the legend, to compare several curves on one `ax`.
    ax : matplotlib Axes, default=None
        By default, those of a new figure.

    Returns
    -------
    ax : matplotlib Axes
    """
    values = _vector(errors, "errors")
    ax = _new_axes(4.0) if ax is None else ax
    ax.plot(range(1, len(values) + 1), values, marker="." * (len(values) <= 20), label=label)
    ax.set(xlabel="Trees", ylabel="Out-of-bag error")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(visible=True, alpha=0.3)
    if label is not None:
        # Left to itself, a legend drops the names that begin with an underscore.
        lines = [line for line in ax.lines if not str(line.get_label()).startswith("_child")]
        for text in ax.legend(lines, [str(line.get_label()) for line in lines]).get_texts():
            text.set(parse_math=False, usetex=False)
    return ax


def _vector(values: ArrayLike, what: str) -> np.ndarray:
    vector = np.asarray(values)
    if vector.ndim != 1 or not vector.size or vector.dtype.kind not in "iuf":
        raise ValueError(f"The {what} must be a 1-D array of numbers, not {values!r:.80}.")
    return vector.astype(np.float64)


def _new_axes(height: float) -> Axes:
    from matplotlib import pyplot  # Not at the top, so that gpuforest imports without the extra.

    return pyplot.subplots(figsize=(WIDTH_INCHES, height), layout="constrained")[1]


def _make_room_for_names(ax: Axes) -> None:
    """Narrow the axes, or the names would run off the figure or over a neighbour."""
    box = ax.get_window_extent()
    left = min(name.get_window_extent().x0 for name in ax.get_yticklabels())
    excess = max(0.0, box.x0 - left - GUTTER_INCHES * ax.figure.dpi)
    place = ax.get_position()
    ax.set_position(place.shrunk(1 - excess / box.width, 1).anchored("E", place))
    ax.set_in_layout(True)  # So that a later tight_layout still moves them.


def _shortened(name: str, points: float, size: float) -> str:
    """The name on one line this wide. Names often differ only at an end, so the middle goes."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    name, font = " ".join(name.split()), FontProperties(size=size)
    text, kept = name, min(len(name), int(points)) // 2
    while kept > 1 and text_to_path.get_text_width_height_descent(text, font, False)[0] > points:
        kept -= max(1, kept // 10)
        text = f"{name[:kept]}…{name[-kept:]}"
    return text
