"""Long integers and times as float64, measured from an origin so that they stay apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from gpuforest.inputs.columns import Column, Levels, Values
from gpuforest.inputs.gpu import computing_on
from gpuforest.inputs.text import is_gap, read_numbers, read_times
from gpuforest.limits import MAX_EXACT_INTEGER

Kind = Literal["numbers", "dates", "dates with a time zone", "durations"]


@dataclass(frozen=True)
class Scale:
    """How an ordered column becomes floats: its value, or its seconds, less `origin`."""

    kind: Kind = "numbers"
    origin: float = 0.0
    """A whole number."""

    def encode(self, column: Column) -> np.ndarray:
        """(rows,) real numbers, NaN where missing."""
        if isinstance(column, Levels):
            spelt = self.kind == "numbers" or all(map(is_gap, column.names))
            column = read_numbers(column) if spelt else read_times(column) or column
        if isinstance(column, Levels) or _kind(column) != self.kind:
            # A column that holds nothing has whatever type its reader guessed.
            if not (present := column.present()).any():
                return np.full(len(present), np.nan)
            found = "text" if isinstance(column, Levels) else _kind(column)
            raise ValueError(f"It held {self.kind} at fit, but now holds {found}.")
        values = column.values
        if self.kind != "numbers":
            values = np.where(np.isnat(values), np.nan, _seconds_since(values, self.origin))
        elif self.origin:
            values = _subtract(values, self.origin)
        return values if column.missing is None else np.where(column.missing, np.nan, values)


PLAIN = Scale()


def has_long_integers(values: Any) -> bool:
    """Whether float64 might round any of them. The array may be sparse or on a GPU."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return False
    if sparse.issparse(values):
        # SciPy's own min and max sort the caller's matrix in place.
        return values.nnz > 0 and has_long_integers(values.data)
    with computing_on(values):
        return max(-int(values.min()), int(values.max())) > MAX_EXACT_INTEGER


def learn_scale(column: Values) -> Scale:
    """Raises ValueError if even the best origin leaves two values the same float."""
    kind = _kind(column)
    if kind == "numbers" and not has_long_integers(column.values):
        return PLAIN
    values = column.values[column.present()]
    if not len(values):
        return Scale(kind)
    ticks = values if kind == "numbers" else values.view(np.int64)
    # The median, so that a sentinel such as the year 9999 costs the rest no precision.
    middle = np.partition(ticks, len(ticks) // 2)[len(ticks) // 2].view(values.dtype)
    if kind != "numbers":
        middle = middle.astype(f"{values.dtype.kind}8[s]").view(np.int64)
    scale = Scale(kind, float(middle))
    if int(ticks.max()) - int(ticks.min()) > MAX_EXACT_INTEGER // 4:
        ordered = np.sort(ticks)
        floats = scale.encode(Values(ordered.view(values.dtype), zoned=column.zoned))
        if ((floats[1:] == floats[:-1]) & (ordered[1:] != ordered[:-1])).any():
            raise ValueError(
                "Some values are too close together, for the range that the column spans, for "
                "float64 to tell them apart. Round them, or list it in categorical_features."
            )
    return scale


def _kind(column: Values) -> Kind:
    if column.values.dtype.kind == "M":
        return "dates with a time zone" if column.zoned else "dates"
    return "durations" if column.values.dtype.kind == "m" else "numbers"


def _subtract(values: np.ndarray, origin: float) -> np.ndarray:
    """Integers go by halves, so that the difference neither overflows nor is rounded twice."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return values.astype(np.float64) - origin
    high, low = divmod(origin, 2.0**32)
    return ((values >> 32) - high) * 2.0**32 + ((values & 0xFFFFFFFF) - low)


def _seconds_since(times: np.ndarray, origin: float) -> np.ndarray:
    """The same floats for the same times, whatever their unit."""
    whole = times.astype(f"{times.dtype.kind}8[s]")
    return (whole.view(np.int64) - origin) + (times - whole) / np.timedelta64(1, "s")
