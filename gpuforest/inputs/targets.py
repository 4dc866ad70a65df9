"""y as the back ends take it: float64 targets, or classes numbered across the outputs."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from gpuforest import limits
from gpuforest.inputs.columns import is_missing
from gpuforest.inputs.containers import to_numpy

Classes = tuple[np.ndarray, ...]
"""The sorted labels of each output."""

# Integer labels within this span are counted, which is several times faster than sorting them.
MAX_COUNTED_SPAN = 1 << 20


def read_outputs(y: Any, rows: int) -> list[np.ndarray]:
    """One 1-D host array for each output."""
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if sparse.issparse(y):
        raise ValueError("sparse multilabel-indicator for y is not supported.")
    table = y if isinstance(y, np.ndarray) else nw.from_native(y, pass_through=True)
    if isinstance(table, nw.DataFrame):
        outputs, flat = [_to_vector(column.to_native()) for column in table.iter_columns()], False
    else:
        array = _to_vector(y)
        if array.ndim not in (1, 2):
            raise ValueError(f"y should be a 1d array or a 2d array, but has shape {array.shape}.")
        outputs, flat = list(np.atleast_2d(array.T)), array.ndim == 1
    if not outputs:
        raise ValueError("y has no columns.")
    if len(outputs[0]) != rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"X has {rows} and y has {len(outputs[0])}."
        )
    limits.check("outputs", len(outputs), limits.MAX_CHANNELS)
    if any(output.dtype.kind == "c" for output in outputs):
        raise ValueError("Complex data not supported")
    if len(outputs) == 1 and not flat:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. Please change the shape "
            "of y to (n_samples,), for example using ravel().",
            DataConversionWarning,
            stacklevel=2,
        )
    return outputs


def _to_vector(y: Any) -> np.ndarray:
    # Arrow's dictionary arrays lose their nulls on the way to NumPy.
    nulls = getattr(y, "null_count", 0)
    if isinstance(nulls, int) and nulls:
        raise _missing_error()
    return to_numpy(y)


def _missing_error() -> ValueError:
    return ValueError("Input y contains NaN or another missing value.")


def _refuse_non_finite(values: np.ndarray) -> None:
    if np.isnan(values).any():
        raise _missing_error()
    if np.isinf(values).any():
        raise ValueError("Input y contains infinity.")


def encode_amounts(outputs: Sequence[np.ndarray]) -> NDArray[np.float64]:
    """(rows, outputs) regression targets. It may be the caller's own array: do not write."""
    columns = [_as_floats(output) for output in outputs]
    y = np.ascontiguousarray(columns[0])[:, None] if len(columns) == 1 else np.stack(columns, 1)
    low, high = y.min(), y.max()
    _refuse_non_finite(np.array([low, high]))
    limits.check("the magnitude of y", max(-low, high), limits.MAX_TARGET)
    return y


def _as_floats(output: np.ndarray) -> NDArray[np.float64]:
    if output.dtype.kind in "mM":
        raise ValueError("A regressor needs numbers in y, not dates or durations.")
    if output.dtype == object and any(map(is_missing, output)):
        raise _missing_error()
    try:
        return output.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"A regressor needs numbers in y: {error}") from error


def encode_classes(
    outputs: Sequence[np.ndarray], known: Classes | None = None
) -> tuple[NDArray[np.int32], Classes]:
    """(rows, outputs) channels, and the classes: the `known` ones if given, else those found."""
    classes, columns = [], []
    first_channel = 0
    for index, output in enumerate(outputs):
        labels, codes = _factorise(output)
        if known is not None:
            labels, codes = known[index], _positions(labels, known[index])[codes]
        classes.append(labels)
        columns.append(codes + first_channel if first_channel else codes)
        first_channel += len(labels)
        limits.check("classes", first_channel, limits.MAX_CHANNELS)
    return (columns[0][:, None] if len(columns) == 1 else np.stack(columns, 1)), tuple(classes)


def channel_slices(classes: Classes) -> list[slice]:
    """Where each output's classes lie among the channels."""
    slices, start = [], 0
    for labels in classes:
        slices.append(slice(start, start + len(labels)))
        start += len(labels)
    return slices


def _positions(labels: np.ndarray, known: np.ndarray) -> NDArray[np.int32]:
    position = {label: index for index, label in enumerate(known.tolist())}
    if new := [label for label in labels.tolist() if label not in position]:
        raise ValueError(f"y holds classes that the fitted trees do not know, such as {new[0]!r}.")
    return np.array([position[label] for label in labels.tolist()], dtype=np.int32)


def _factorise(labels: np.ndarray) -> tuple[np.ndarray, NDArray[np.int32]]:
    if labels.dtype.kind in "OT":
        return _factorise_objects(labels.tolist())
    if labels.dtype.kind in "mM" and np.isnat(labels).any():
        raise _missing_error()
    if labels.dtype.kind in "biuf":
        low, high = labels.min(), labels.max()
        _refuse_non_finite(np.array([low, high]))
        if labels.dtype.kind == "f" and (labels != np.rint(labels)).any():
            raise ValueError(
                "Unknown label type: continuous. A classifier expects discrete classes, but y "
                "holds fractions, as a regression target does."
            )
        if int(high) - int(low) < MAX_COUNTED_SPAN and max(-int(low), int(high)) < 2**31:
            return _count(labels, int(low), int(high))
    classes, codes = np.unique(labels, return_inverse=True)
    return classes, codes.astype(np.int32)


def _count(labels: np.ndarray, low: int, high: int) -> tuple[np.ndarray, NDArray[np.int32]]:
    codes = labels.astype(np.int32)
    if low:
        codes -= low
    occurs = np.bincount(codes) > 0 if high - low > 1 else np.ones(high - low + 1, dtype=bool)
    if not occurs.all():
        codes = (np.cumsum(occurs, dtype=np.int32) - 1)[codes]
    return (low + np.flatnonzero(occurs)).astype(labels.dtype), codes


def _factorise_objects(labels: list[Any]) -> tuple[np.ndarray, NDArray[np.int32]]:
    try:
        distinct = set(labels)
        if any(map(is_missing, distinct)):
            raise _missing_error()
        ordered = sorted(distinct)
    except TypeError as error:
        raise ValueError(f"Unknown label type: y must hold labels of one type ({error}).") from None
    classes = np.fromiter(ordered, dtype=object)
    if all(isinstance(label, int | float | np.number | np.bool_) for label in ordered):
        numbers = np.array(ordered)
        if numbers.dtype != object and numbers.tolist() == ordered:
            classes = _factorise(numbers)[0]
    position = {label: index for index, label in enumerate(ordered)}
    return classes, np.fromiter(map(position.__getitem__, labels), np.int32, len(labels))
