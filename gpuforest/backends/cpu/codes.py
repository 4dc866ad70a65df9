"""Binned X, as the grower reads it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.rectangles import Block, pieces, take
from gpuforest.backends.interface import Binned

SAMPLED_ROWS = 256
CELLS_PER_GATHER = 1 << 17


def narrowed(values: NDArray[np.float64]) -> NDArray[np.float32]:
    with np.errstate(over="ignore", under="ignore"):
        return values.astype(np.float32)


class Codes:
    """Gathers codes for blocks of nodes, and turns codes back into values."""

    def __init__(self, binned: Binned) -> None:
        codes = binned.codes if binned.codes.flags.forc else np.asfortranarray(binned.codes)
        self.n_features = codes.shape[1]
        self.missing = codes.dtype.type(np.iinfo(codes.dtype).max)
        self.has_missing = bool(codes.max() == self.missing)
        self.bin_start = binned.bin_start
        self._row_step, self._feature_step = (step // codes.itemsize for step in codes.strides)
        self.merges_values = binned.lower is not binned.upper
        bounds = (binned.lower, binned.upper)[: 1 + self.merges_values]
        self.fit_float32 = all(
            (narrowed(values[part]) == values[part]).all()
            for values in bounds
            for part in pieces(len(values), CELLS_PER_GATHER)
        )
        # If every value is missing there are no codes, but look-ups must still land somewhere.
        self._lower = binned.lower if len(binned.lower) else np.zeros(1)
        self._upper = binned.upper if len(binned.upper) else np.zeros(1)

        sample = np.sort(codes[:: -(-len(codes) // SAMPLED_ROWS)], axis=0)
        self.usual = sample[len(sample) // 2]
        """(features,) the code of most rows, if there is such a code."""
        self.usual_share = (sample == self.usual).mean(axis=0)
        self.matrix = codes

    def at(self, rows: NDArray[np.int64], features: NDArray[np.int64]) -> np.ndarray:
        """The codes of rows and features, broadcast together."""
        rows = rows if self._row_step == 1 else rows * self._row_step
        return take(self.matrix.ravel("K"), rows + features * self._feature_step)

    def of_block(self, block: Block, features: NDArray[np.int64]) -> np.ndarray:
        """(rows, candidates, nodes) codes of (candidates, nodes) features."""
        cells = block.cells(len(features), self.matrix.dtype)
        rows = block.rows if self._row_step == 1 else block.rows * self._row_step
        rows, offsets = rows[:, None], features[None] * self._feature_step
        # Gather along the axis that is outermost in memory, so that the indices stay in cache.
        axes = (1, 2, 0) if block.tall else (0, 1, 2)
        rows, offsets, result = (array.transpose(axes) for array in (rows, offsets, cells))
        for part in pieces(len(result), CELLS_PER_GATHER // result[0].size):
            terms = (rows, offsets[part]) if block.tall else (rows[part], offsets)
            index = np.add(*terms, order="C")
            self.matrix.ravel("K").take(index, out=result[part], mode="wrap")
        return cells

    def lower(self, features: NDArray[np.int64], codes: np.ndarray) -> NDArray[np.float64]:
        """The codes' smallest values; arbitrary for missing."""
        return self._values(self._lower, features, codes)

    def upper(self, features: NDArray[np.int64], codes: np.ndarray) -> NDArray[np.float64]:
        """The codes' largest values; arbitrary for missing."""
        return self._values(self._upper, features, codes)

    def _values(self, table: np.ndarray, features: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return table.take(self.bin_start[features] + codes, mode="clip")

    def last_at_most(
        self, features: NDArray[np.int64], low: np.ndarray, high: np.ndarray, point: np.ndarray
    ) -> NDArray[np.int64]:
        """The last code in `[low, high]` whose smallest value is at most `point`, by bisection."""
        start = self.bin_start[features]
        found, last = start + low, start + high
        for bit in reversed(range(int((last - found).max(initial=0)).bit_length())):
            step = np.minimum(last - found, 1 << bit)
            step *= self._lower.take(found + step, mode="clip") <= point
            found += step
        return found - start
