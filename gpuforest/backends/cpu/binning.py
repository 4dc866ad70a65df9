"""Each feature's codes, and X in them.

Twin: kernels/binning.cu
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.interface import Binned
from gpuforest.inputs.matrix import Matrix, refuse_infinity

CELLS_PER_READ = 1 << 22


@dataclass(frozen=True, eq=False)
class Bins:
    """The codes of consecutive columns. The fields are those of `Binned`."""

    bin_start: NDArray[np.int64]
    lower: NDArray[np.float64]
    upper: NDArray[np.float64]

    @property
    def code_dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if np.diff(self.bin_start).max() <= 255 else np.uint16)

    @staticmethod
    def concatenate(parts: Sequence[Bins]) -> Bins:
        """The parts' columns, side by side."""
        sizes = np.concatenate([[0], *(np.diff(part.bin_start) for part in parts)])
        return Bins(
            np.cumsum(sizes),
            np.concatenate([part.lower for part in parts]),
            np.concatenate([part.upper for part in parts]),
        )


def find_bins(block: NDArray[np.floating], max_bins: int, first_column: int = 0) -> Bins:
    """The codes of a (rows, columns) block that holds every row of its columns."""
    values = np.add(block.T, 0, order="C")  # Adding zero turns -0.0 into 0.0.
    values.sort(axis=1)
    infinite = np.isinf(values).any(axis=1)
    if infinite.any():
        refuse_infinity(first_column + int(infinite.argmax()))

    present = ~np.isnan(values)
    opens = present.copy()
    opens[:, 1:] &= values[:, 1:] != values[:, :-1]
    for column in np.flatnonzero(opens.sum(axis=1) > max_bins):
        _merge_values(opens[column], np.count_nonzero(present[column]), max_bins)
    closes = present.copy()
    closes[:, :-1] &= opens[:, 1:] | ~present[:, 1:]

    first, last = np.flatnonzero(opens), np.flatnonzero(closes)
    return Bins(
        np.searchsorted(first, np.arange(len(values) + 1) * values.shape[1]),
        values.take(first).astype(np.float64),
        values.take(last).astype(np.float64),
    )


def _merge_values(opens: NDArray[np.bool_], present: int, max_bins: int) -> None:
    """Of the marks where a sorted column's distinct values begin, keep those that begin a code."""
    tail = max_bins // 64
    bounds = np.append(np.flatnonzero(opens), present)
    bounds = bounds[tail : len(bounds) - tail]
    middle = (bounds[:-1] + bounds[1:]) // 2
    group = (middle - bounds[0]) * (max_bins - 2 * tail) // (bounds[-1] - bounds[0])
    opens[bounds[1:-1]] = group[1:] != group[:-1]


def encode(block: NDArray[np.floating], bins: Bins, first_column: int = 0) -> np.ndarray:
    """The codes of a (rows, columns) block of the values that `bins` was found from."""
    dtype = bins.code_dtype
    values = np.ascontiguousarray(block.T, dtype=np.float64)
    codes = np.empty(values.shape, dtype)
    for column, start in enumerate(bins.bin_start[first_column:][: len(values)]):
        upper = bins.upper[start : bins.bin_start[first_column + column + 1]]
        codes[column] = upper.searchsorted(values[column])
    codes[np.isnan(values)] = np.iinfo(dtype).max
    return codes.T


def bin_matrix(X: Matrix, max_bins: int, threads: int) -> Binned:
    """Find the codes of X and encode it, reading a bounded piece at a time."""
    rows, features = X.shape
    column_pieces = _pieces(features, max(1, CELLS_PER_READ // rows))

    def find(columns: slice) -> Bins:
        return find_bins(X.block(columns=columns), max_bins, columns.start)

    def fill(piece: tuple[slice, slice]) -> None:
        codes[piece] = encode(X.block(*piece), bins, piece[1].start)

    with Workers(threads) as workers:
        bins = Bins.concatenate(list(workers.map(find, column_pieces)))
        codes = np.empty((rows, features), bins.code_dtype, order="F")
        list(workers.map(fill, list(product(_pieces(rows, CELLS_PER_READ), column_pieces))))
    return Binned(codes, bins.bin_start, bins.lower, bins.upper)


def _pieces(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]
