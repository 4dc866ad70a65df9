"""Binned X, as the grower reads it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.rectangles import Block, take
from gpuforest.backends.interface import Binned


class Codes:
    """Gathers codes for blocks of nodes, and turns codes back into values."""

    def __init__(self, binned: Binned) -> None:
        codes = binned.codes if binned.codes.flags.forc else np.asfortranarray(binned.codes)
        self.n_features = codes.shape[1]
        self.missing = codes.dtype.type(np.iinfo(codes.dtype).max)
        self.has_missing = bool(codes.max() == self.missing)
        self.most_codes = int(np.diff(binned.bin_start).max())
        self._cells = codes.ravel("K")
        self._row_step, self._feature_step = (step // codes.itemsize for step in codes.strides)
        self._binned = binned

    def at(self, rows: NDArray[np.int64], features: NDArray[np.int64]) -> np.ndarray:
        """The codes of rows and features, broadcast together."""
        return take(self._cells, rows * self._row_step + features * self._feature_step)

    def of_block(self, block: Block, features: NDArray[np.int64]) -> np.ndarray:
        """(rows, candidates, nodes) codes of (candidates, nodes) features."""
        index = block.cells(len(features), np.int64)
        np.add(block.rows[:, None] * self._row_step, features * self._feature_step, out=index)
        return take(self._cells, index)

    def vary(self, rows: NDArray[np.int64], features: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether (entries, nodes) features take two codes or more over (rows, nodes) rows."""
        first = self.at(rows[0], features)
        varies = first != self.at(rows[-1], features)
        if len(rows) > 2:
            entries, nodes = np.nonzero(~varies)
            step = max(1, (1 << 17) // len(rows))
            for start in range(0, len(nodes), step):
                lanes = entries[start : start + step], nodes[start : start + step]
                codes = self.at(rows[:, lanes[1]], features[lanes])
                varies[lanes] = (codes != first[lanes]).any(axis=0)
        return varies

    def lower(self, features: NDArray[np.int64], codes: np.ndarray) -> NDArray[np.float64]:
        """The codes' smallest values; arbitrary for missing."""
        return self._values(self._binned.lower, features, codes)

    def upper(self, features: NDArray[np.int64], codes: np.ndarray) -> NDArray[np.float64]:
        """The codes' largest values; arbitrary for missing."""
        return self._values(self._binned.upper, features, codes)

    def _values(self, table: np.ndarray, features: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return table.take(self._binned.bin_start[features] + codes, mode="clip")

    def last_at_most(
        self, features: NDArray[np.int64], low: np.ndarray, high: np.ndarray, point: np.ndarray
    ) -> NDArray[np.int64]:
        """The last code in `[low, high]` whose smallest value is at most `point`, by bisection."""
        start = self._binned.bin_start[features]
        found, last = start + low, start + high
        for bit in reversed(range(int((last - found).max(initial=0)).bit_length())):
            step = np.minimum(last - found, 1 << bit)
            step *= self._binned.lower.take(found + step, mode="clip") <= point
            found += step
        return found - start
