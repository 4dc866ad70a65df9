"""From a cut between codes to a threshold on raw values.

Twin: kernels/thresholds.cuh
"""

from __future__ import annotations

import numpy as np

from gpuforest.backends.cpu.codes import Codes, narrowed


def within(point: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return np.where((low <= point) & (point < high), point, low)


def place_thresholds(
    codes: Codes, feature: np.ndarray, left: np.ndarray, right: np.ndarray, drawn: np.ndarray | None
) -> dict[str, np.ndarray]:
    """A forest's `threshold` and `needs_float64`, from the codes on either side of each cut."""
    only_missing = right == codes.missing
    right = np.where(only_missing, left, right)
    low, high = codes.upper(feature, left), codes.lower(feature, right)
    point = within(low / 2 + high / 2, low, high) if drawn is None else drawn
    needs_float64 = np.zeros(len(feature), dtype=bool)
    if codes.merges_values or not codes.fit_float32:
        last = codes.last_at_most(feature, left, right, point)
        below = codes.upper(feature, last)
        point = np.maximum(point, below)
    if not codes.fit_float32:
        point = _at_rounding_boundary(point, below, codes.lower(feature, last + 1))
        needs_float64 = ~only_missing & ((narrowed(low) > point) | (narrowed(high) <= point))
    return {"threshold": np.where(only_missing, np.inf, point), "needs_float64": needs_float64}


def _at_rounding_boundary(point: np.ndarray, below: np.ndarray, above: np.ndarray) -> np.ndarray:
    """Move each point, if its neighbours allow, to where rounding takes no value across it."""
    low, high = narrowed(below), narrowed(above)
    moves = (low < high) & np.isfinite(low) & np.isfinite(high) & ((low != below) | (high != above))
    with np.errstate(all="ignore"):
        left = np.minimum(narrowed(point), np.nextafter(high, np.float32(-np.inf)))
        middle = (left.astype(np.float64) + np.nextafter(left, np.float32(np.inf))) / 2
        boundary = np.where(narrowed(middle) == left, middle, np.nextafter(middle, -np.inf))
    return np.where(moves, boundary, point)
