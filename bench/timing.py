"""Wall-clock time and peak memory."""

from __future__ import annotations

import resource
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Any

Timing = dict[str, float]
"""`first`, then the `median`, `low` and `high` of the warm calls, and their number, `repeats`.

With no repeats, the first call stands in for them.
"""


@dataclass(frozen=True)
class Effort:
    """Repeat `least` times, then up to `most` times for as long as `seconds` last."""

    seconds: float
    least: int = 0
    most: int = 5


def measure(calls: dict[str, Callable[[], Any]], effort: Effort) -> dict[str, Timing]:
    """Time each call. They take turns, so that a busy spell does not favour one of them."""
    rounds = [[_seconds(call) for call in calls.values()]]
    while _wants_more([sum(seconds) for seconds in rounds], effort):
        rounds.append([_seconds(call) for call in calls.values()])
    by_call = zip(*rounds, strict=True)
    return {name: _summary(*seconds) for name, seconds in zip(calls, by_call, strict=True)}


def _seconds(call: Callable[[], Any]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _wants_more(rounds: list[float], effort: Effort) -> bool:
    warm = rounds[1:]
    affordable = sum(warm) + rounds[-1] <= effort.seconds
    return len(warm) < effort.least or (len(warm) < effort.most and affordable)


def _summary(first: float, *warm: float) -> Timing:
    seconds = warm or (first,)
    return {
        "first": first,
        "median": statistics.median(seconds),
        "low": min(seconds),
        "high": max(seconds),
        "repeats": len(warm),
    }


def peak_bytes() -> int:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
