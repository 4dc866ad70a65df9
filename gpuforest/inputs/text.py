"""Text that spells numbers, truth values or times.

A CSV reader guesses each column's type from the rows at hand, so one column can be text in one
file and numbers or dates in the next.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Hashable
from decimal import Decimal

import numpy as np

from gpuforest.inputs.columns import Levels, Values, from_array

NUMBER = re.compile(r"\s*[-+]?((\d+(\.\d*)?|\.\d+)(e[-+]?\d{1,3})?|inf)\s*", re.IGNORECASE)
# No leading zero, which marks a code, and no more digits than float64 holds.
COUNT = re.compile(r"\s*[-+]?(0|[1-9]\d{0,14})\s*")
CLOCK = r"\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?"
DATE = re.compile(rf"\d{{4}}-\d\d-\d\d([T ]{CLOCK}(Z|[-+]\d\d(:?\d\d)?)?)?")
TIME_OF_DAY = re.compile(CLOCK)
# Amounts and dates in any local notation, such as "$1,200" or "31/12/2030".
FIGURES = re.compile(r"[\s$€£+-]*\d[\d\s.,:/%$€£+TZ-]*")
TRUTHS = {"false": 0, "true": 1}
GAPS = frozenset({"na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "?"})


def is_gap(name: str) -> bool:
    """Whether this is a usual way to write that a number is missing."""
    return name.strip().lower() in GAPS


def is_plain_fraction(name: str) -> bool:
    """Whether this is how Python itself writes a float that is not whole."""
    return bool(NUMBER.fullmatch(name)) and float(name) % 1 > 0 and name == str(float(name))


def read_numbers(levels: Levels) -> Values:
    """Raises ValueError for a level that is not a number, a truth value or a gap."""
    numbers = [
        np.nan if is_gap(name) else float(TRUTHS.get(name.lower(), name)) for name in levels.names
    ]
    return Values(levels.spread(np.array(numbers, dtype=np.float64)))


def read_times(levels: Levels) -> Values | None:
    """The column as dates or as times of day, if every level is one in ISO 8601, or a gap."""
    try:
        times = [None if is_gap(name) else _time(name) for name in levels.names]
        column = from_array(np.array([*times, None], dtype=object))
    except ValueError:
        return None
    if isinstance(column, Levels) or column.values.dtype.kind not in "mM":
        return None
    missing = ~column.present()
    return Values(column.values[levels.codes], missing[levels.codes], column.zoned)


def spells_amounts(levels: Levels, few: int) -> bool:
    """Decimals do. Whole numbers are codes, unless they are many and a gap made text of them."""
    names = [name for name in levels.names if not is_gap(name)]
    if not all(map(NUMBER.fullmatch, names)):
        return False
    if any("." in name for name in names):
        return True
    return few < len(names) < len(levels.names) and all(map(COUNT.fullmatch, names))


def meaning(name: str) -> Hashable | None:
    """What a reader would parse this as, the same for every spelling; None for mere text."""
    if NUMBER.fullmatch(name):
        number = Decimal(name.strip())
        if number == number.to_integral_value():
            return number
        # A fraction may have been held as float32 on either side.
        with np.errstate(over="ignore"):
            return str(np.float32(float(number)))
    try:
        time = _time(name)
    except ValueError:
        return TRUTHS.get(name.strip().lower())
    # Zoned columns name their levels in UTC, without the zone.
    return time.replace(tzinfo=time.tzinfo or dt.UTC)


def _time(name: str) -> dt.datetime | dt.time:
    if DATE.fullmatch(name):
        return dt.datetime.fromisoformat(name)
    if TIME_OF_DAY.fullmatch(name):
        return dt.time.fromisoformat(name)
    raise ValueError(f"{name!r} is not a time in ISO 8601.")
