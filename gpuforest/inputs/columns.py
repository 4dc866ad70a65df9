"""One column of any container, as NumPy values or as named levels."""

from __future__ import annotations

import datetime as dt
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import narwhals as nw
import numpy as np
from numpy.typing import NDArray

from gpuforest.limits import MAX_EXACT_INTEGER


@dataclass(frozen=True, eq=False)
class Values:
    """Numbers, datetime64 or timedelta64."""

    values: np.ndarray
    missing: NDArray[np.bool_] | None = None
    """Needed only where the dtype has no NaN or NaT."""
    zoned: bool = False
    """Whether these are instants in UTC, and not readings of a local clock."""

    def present(self) -> NDArray[np.bool_]:
        present = ~np.isnan(self.values)
        return present if self.missing is None else present & ~self.missing


@dataclass(frozen=True, eq=False)
class Levels:
    """Text or categories. Levels are known by their names, so they match across containers."""

    names: NDArray[np.object_]
    """(levels,) sorted strings, each of which occurs."""
    codes: NDArray[np.intp]
    """(rows,) indices into `names`; -1 is missing."""
    declared: bool = False
    """Whether the container calls the column categorical."""

    def present(self) -> NDArray[np.bool_]:
        return self.codes >= 0

    def spread(self, per_level: np.ndarray) -> np.ndarray:
        """(rows,) the float of each row's level, or NaN."""
        return np.append(per_level, per_level.dtype.type(np.nan))[self.codes]


Column = Values | Levels


def is_missing(value: Any) -> bool:
    """None, NaN, NaT or pandas.NA, whose comparisons give NA and not a truth value."""
    if value is None:
        return True
    differs = value != value
    return bool(differs) if isinstance(differs, bool | np.bool_) else differs is value


def name_of_level(value: Any) -> str:
    """1, 1.0 and True are one level, since a missing value turns integers into floats."""
    if isinstance(value, Real | np.bool_):
        whole = isinstance(value, Integral) or float(value).is_integer()
        return str(int(value) if whole else float(value))  # type: ignore[arg-type]
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def _levels(distinct: Iterable[Any], codes: np.ndarray, declared: bool = False) -> Levels:
    given = [name_of_level(value) for value in distinct]
    # An empty field is a null to some CSV readers, and text to others.
    names = sorted(filter(str.strip, set(given)))
    position = {name: index for index, name in enumerate(names)}
    recoded = np.array([*(position.get(name, -1) for name in given), -1], dtype=np.intp)
    return Levels(np.array(names, dtype=object), recoded[codes], declared)


def as_levels(column: Column) -> Levels:
    if isinstance(column, Levels):
        return column
    present = column.present()
    codes = np.full(len(present), -1)
    distinct, codes[present] = np.unique(column.values[present], return_inverse=True)
    if distinct.dtype.kind in "mM":
        # Through Python's types, whose text does not depend on the unit.
        return _levels(distinct.astype(f"{distinct.dtype.kind}8[us]").tolist(), codes)
    return _levels(distinct.tolist(), codes)


def from_array(values: np.ndarray) -> Column:
    """A 1-D array of any dtype."""
    if values.dtype.kind in "biufmM":
        return Values(values)
    if values.dtype.kind == "c":
        raise ValueError("Complex data not supported")
    objects = values.astype(object, copy=False)
    missing = np.fromiter(map(is_missing, objects), dtype=bool, count=len(objects))
    present = objects[~missing].tolist()
    column = _from_objects(present)
    if isinstance(column, Levels):
        codes = np.full(len(objects), -1)
        codes[~missing] = column.codes
        return replace(column, codes=codes)
    filled = np.zeros(len(objects), dtype=column.values.dtype)
    filled[~missing] = column.values
    return replace(column, values=filled, missing=missing)


def _from_objects(objects: list[Any]) -> Column:
    """Python objects, none of them missing."""
    types = set(map(type, objects))

    def all_are(*kinds: type) -> bool:
        return all(issubclass(found, kinds) for found in types)

    if all_are(dt.timedelta, np.timedelta64) and objects:
        return Values(np.array([_to_numpy_time(value) for value in objects]))
    if all_are(Real, Decimal, np.bool_):
        return Values(_numbers(objects))
    if all_are(dt.date, np.datetime64):
        zoned = {getattr(value, "tzinfo", None) is not None for value in objects}
        if len(zoned) > 1:
            raise ValueError("Times with and without a time zone are mixed.")
        return Values(np.array([_to_numpy_time(value) for value in objects]), zoned=zoned.pop())
    if all(hasattr(found, "start_time") for found in types):  # pandas' periods
        return _from_objects([period.start_time for period in objects])
    if all_are(dt.time):
        day = dt.datetime.min
        since_midnight = [dt.datetime.combine(day, value, None) - day for value in objects]
        return Values(np.array(since_midnight, dtype="m8[us]"))
    for found in types:
        if issubclass(found, Collection | complex) and not issubclass(found, str | bytes):
            raise TypeError(
                f"Each argument must be a string, a time or a real number, not {found.__name__!r}."
            )
    seen: dict[Any, int] = {}
    codes = np.array([seen.setdefault(value, len(seen)) for value in objects])
    return _levels(seen, codes)


def _numbers(objects: list[Any]) -> np.ndarray:
    """float64, unless that would round integers that 64 bits can hold."""
    floats = np.array(objects, dtype=np.float64)
    if not (np.abs(floats) >= MAX_EXACT_INTEGER).any():
        return floats
    if (floats == np.rint(floats)).all() and np.isfinite(floats).all():
        integers = [int(value) for value in objects]
        for limits in map(np.iinfo, (np.int64, np.uint64)):
            if limits.min <= min(integers) and max(integers) <= limits.max:
                return np.array(integers, dtype=limits.dtype)
    if len(set(objects)) > len(np.unique(floats)):
        raise ValueError("Some values are too close together for float64 to tell them apart.")
    return floats


def _to_numpy_time(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value
    if hasattr(value, "to_numpy"):  # pandas' scalars, which may hold nanoseconds
        return value.to_numpy()
    if isinstance(value, dt.timedelta):
        return np.timedelta64(value)
    if getattr(value, "tzinfo", None) is not None:
        value = value.astimezone(dt.UTC).replace(tzinfo=None)
    return np.datetime64(value)


def from_series(series: nw.Series) -> Column:
    """A column of a pandas, polars or Arrow table, unless its dtype is NumPy's."""
    dtype = series.dtype
    if dtype.is_float():
        return from_array(series.to_numpy())
    if dtype.is_integer() or dtype == nw.Boolean:
        if not series.null_count():
            return from_array(series.to_numpy())
        filled = series.fill_null(False if dtype == nw.Boolean else 0)
        return Values(filled.to_numpy(), series.is_null().to_numpy())
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return Values(instants.to_numpy(), zoned=True)
    if dtype == nw.String or dtype == nw.Categorical or dtype == nw.Enum:
        return _from_text(series, declared=dtype != nw.String)
    if dtype.is_nested():
        raise TypeError(f"A feature cannot be of type {dtype}.")
    if dtype == nw.Datetime or dtype == nw.Duration or dtype == nw.Date:
        return from_array(series.to_numpy())
    return from_array(np.fromiter(series.to_list(), dtype=object, count=len(series)))


def _from_text(series: nw.Series, declared: bool) -> Column:
    if series.implementation.is_pandas():
        codes, distinct = series.to_native().factorize()
        return _levels(distinct.tolist(), codes, declared)
    text = series.cast(nw.String)
    names = text.drop_nulls().unique().to_list()
    if not names:
        return _levels([], np.full(len(series), -1), declared)
    numbered = text.replace_strict(names, range(len(names)), default=-1, return_dtype=nw.Int64)
    return _levels(names, numbered.fill_null(-1).to_numpy(), declared)
