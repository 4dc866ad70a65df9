"""Thresholds for a reader that rounds X to float32 first, as scikit-learn does.

A *cell* is the float64 values of one feature that round to one float32. Such a reader must send a
whole cell one way, so each threshold's own cell goes the way of the values that are likely to be
in it. This matters on any grid: 0.2 is in the data, and so is the midpoint of 0.1 and 0.3.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.export.checks import require_range, require_shape
from gpuforest.forest import Forest
from gpuforest.inputs.gpu import beside, computing_on, on_host
from gpuforest.inputs.matrix import Matrix

Floats = NDArray[np.float64]

SAMPLED_VALUES = 1 << 17
MIN_SAMPLED_ROWS = 32
# Where rows are in order, as times often are, only neighbours share a cell.
ROWS_PER_RUN = 8
FLOAT32_DIGITS = 7


@dataclass(frozen=True, eq=False)
class Cells:
    """What a sample of the training rows showed that `_likely_value` would not guess."""

    wide: NDArray[np.int32]
    """The features with values that float32 does not hold, ascending."""
    keys: NDArray[np.int64]
    """(cells,) ascending, from `_keys`."""
    low: NDArray[np.float64]
    """(cells,) the smallest value in each."""
    high: NDArray[np.float64]
    """(cells,) the largest."""
    share: NDArray[np.float32]
    """(cells,) of the rows."""

    @staticmethod
    def sample(matrix: Matrix, taken: np.ndarray | None = None) -> Cells | None:
        """None if float32 holds every value. The rows `taken` are by default `spread_rows`."""
        if matrix.dtype == np.float32:
            return None
        if taken is None:
            taken = spread_rows(matrix.shape[0], matrix.data.shape[0], matrix.data.size)
        rows, features, values = _sampled_values(matrix, taken)
        wide = np.flatnonzero(np.bincount(features, _narrowed(values) != values))
        if not len(wide):
            return None
        keys = _keys(features, values)
        order = np.argsort(keys)
        keys, values = keys[order], values[order]
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        keys, counts = keys[starts], np.diff(starts, append=len(values))
        low, high = np.minimum.reduceat(values, starts), np.maximum.reduceat(values, starts)
        # Zeros are not sampled, but whatever underflows shares their cell.
        zero = _narrowed(low) == 0
        low[zero], high[zero] = np.minimum(low[zero], 0), np.maximum(high[zero], 0)

        # Values that never repeat are on no grid, and will not be met again.
        features = keys >> 32
        on_grid = np.isin(features, np.intersect1d(wide, features[(counts > 1) & (low == high)]))
        noted = low < high
        noted[on_grid] |= low[on_grid] != _likely_value(low[on_grid])
        share = (counts / rows).astype(np.float32)
        return Cells(wide.astype(np.int32), keys, low, high, share)._only(noted)

    def cut_by(self, forest: Forest) -> Cells:
        """Only the cells that hold a threshold, which are all that export needs."""
        return self._only(np.unique(self._find(forest)[1]))

    def check(self, n_features: int) -> None:
        require_shape("wide", self.wide, self.wide.size)
        for name in ("keys", "low", "high", "share"):
            require_shape(name, getattr(self, name), self.keys.size)
        require_range("keys", self.keys, 0, (n_features << 32) - 1)

    def thresholds(self, forest: Forest) -> Floats:
        """The forest's thresholds, moved by less than one float32 step where that is needed."""
        threshold, narrow = forest.threshold, _narrowed(forest.threshold)
        likely = np.where(np.isin(forest.feature, self.wide), _likely_value(threshold), narrow)
        splits, cells = self._find(forest)
        likely[splits] = self.low[cells]
        goes_left = likely <= threshold
        moved = np.where(goes_left, narrow, np.nextafter(narrow, np.float32(-np.inf)))
        return np.where(goes_left == (narrow <= threshold), threshold, moved)

    def divided(self, forest: Forest) -> dict[int, float]:
        """By feature, the share of the rows that float32 merges with values across a split."""
        splits, cells = self._find(forest)
        threshold = forest.threshold[splits]
        cells = np.unique(cells[(self.low[cells] <= threshold) & (threshold < self.high[cells])])
        features, index = np.unique(self.keys[cells] >> 32, return_inverse=True)
        shares = np.bincount(index, self.share[cells])
        return dict(zip(features.tolist(), shares.tolist(), strict=True))

    def _find(self, forest: Forest) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """The splits whose thresholds lie in these cells, and the cell of each."""
        splits = np.flatnonzero(np.isin(forest.feature, np.unique(self.keys >> 32)))
        keys = _keys(forest.feature[splits], forest.threshold[splits])
        cells = self.keys.searchsorted(keys)
        found = self.keys.take(cells, mode="clip") == keys
        return splits[found], cells[found]

    def _only(self, cells: np.ndarray) -> Cells:
        names = ("keys", "low", "high", "share")
        return replace(self, **{name: getattr(self, name)[cells] for name in names})


def spread_rows(n_rows: int, stored_rows: int, stored_values: int) -> np.ndarray:
    """Which to sample of the `n_rows` that take part, in data of this size."""
    wanted = max(MIN_SAMPLED_ROWS, SAMPLED_VALUES * stored_rows // max(stored_values, 1))
    firsts = np.arange(0, n_rows, ROWS_PER_RUN * -(-n_rows // wanted))
    rows = np.add.outer(firsts, np.arange(ROWS_PER_RUN)).ravel()
    return rows[rows < n_rows]


def _sampled_values(matrix: Matrix, rows: np.ndarray) -> tuple[int, NDArray[np.integer], Floats]:
    """How many rows were taken, and their values other than zero and NaN."""
    data = matrix.data
    with computing_on(data):
        sample = data[beside(rows if matrix.kept is None else matrix.kept[rows], data)]
    if sparse.issparse(sample):
        entries = sparse.coo_array(sample, dtype=np.float64, copy=True)
        entries.sum_duplicates()
        features, values = entries.col, entries.data
    else:
        values = on_host(sample).astype(np.float64).ravel()
        features = np.tile(np.arange(sample.shape[1]), sample.shape[0])
    present = np.abs(values) > 0
    return sample.shape[0], features[present], values[present]


def _narrowed(values: Floats) -> NDArray[np.float32]:
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(np.float32) + np.float32(0)


def _keys(features: NDArray[np.integer], values: Floats) -> NDArray[np.int64]:
    """The feature, above the bits of the float32."""
    return (features.astype(np.int64) << 32) | _narrowed(values).view(np.uint32)


def _likely_value(values: Floats) -> Floats:
    """The shortest decimal in each value's cell, as read from text; else the cell's float32."""
    narrow = _narrowed(values)
    likely = exact = narrow.astype(np.float64)
    with np.errstate(all="ignore"):
        magnitude = np.floor(np.log10(np.abs(exact)))
        for digits in (FLOAT32_DIGITS, FLOAT32_DIGITS - 1):
            power = 10.0 ** np.maximum(digits - 1 - magnitude, 0)
            decimal = np.rint(exact * power) / power
            likely = np.where(_narrowed(decimal) == narrow, decimal, likely)
    return likely
