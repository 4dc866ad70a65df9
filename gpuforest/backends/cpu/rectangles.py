"""Nodes of similar size, padded into one rectangle.

In a rectangle a node's values reach its rows by broadcasting, and sums or ranges over its rows are
reductions along an axis. Shapes name three axes: rows, candidates and nodes. A *lane* is one
candidate of one node, and a *cell* is one row of a lane.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from math import isqrt
from typing import Literal, SupportsInt

import numpy as np
from numpy.typing import DTypeLike, NDArray

# The NumPy calls of one more block cost about as much as this many cells of padding.
CELLS_OF_PADDING = 1 << 16
CELLS_WORTH_A_BLOCK = 1 << 20


class Samples:
    """Bags, one after another. A sample is a row and how often it was drawn, in one integer."""

    def __init__(self, bags: Iterable[NDArray[np.int64]]) -> None:
        """Each bag is given as every row's count."""
        drawn = []
        for counts in bags:
            rows = np.flatnonzero(counts > 0)
            counts = counts.take(rows)
            drawn.append((rows.astype(holding(rows[-1])), counts.astype(holding(counts.max()))))
        self.bag_size = np.array([len(rows) for rows, _ in drawn])
        rows, counts = map(np.concatenate, zip(*drawn, strict=True))
        self.count_bits = int(counts.max()).bit_length()
        dtype = np.promote_types(np.int32, holding(int(rows.max()) + 1 << self.count_bits))
        self.packed = np.left_shift(rows, self.count_bits, dtype=dtype)
        self.packed |= counts

    def rows(self, packed: np.ndarray) -> NDArray[np.int64]:
        return (packed >> self.count_bits).astype(np.int64, copy=False)


def similar_sizes(
    size: NDArray[np.int64], lanes_at: Callable[[int], int], cells: int, most_nodes: int
) -> Iterator[tuple[NDArray[np.intp], bool]]:
    """Group nodes, largest first, into blocks of about `cells` cells.

    `lanes_at` tells how many cells a row fills in a node of some size.
    Yields each block's nodes, and whether they are enough to make its NumPy calls worthwhile.
    """
    ranked = np.sort(-size << 32 | np.arange(len(size)))
    order, size = ranked & 0xFFFFFFFF, -(ranked >> 32)
    # Python reads single items from a memoryview much faster than from an array.
    rows_so_far = np.cumsum(size).data

    def padding(first: int, width: int, more: int) -> int:
        return more * width - (rows_so_far[first + more] - rows_so_far[first])

    first = 0
    while first < len(size):
        width = int(size[first])
        lanes = lanes_at(width)
        most = min(len(size) - first, most_nodes, cells // (width * lanes))
        allowed = CELLS_OF_PADDING // lanes
        count = 1 + bisect_right(range(1, most), allowed, key=partial(padding, first, width))
        filled = count * width * lanes >= min(cells // 2, CELLS_WORTH_A_BLOCK)
        yield order[first : first + count], filled or count == most_nodes
        first += count


class Block:
    """Each node's samples down a column. Padding repeats the node's last row, with count zero."""

    def __init__(
        self,
        samples: Samples,
        start: NDArray[np.int64],
        size: NDArray[np.int64],
        lanes: int,
    ) -> None:
        self._samples, self._start, self.size = samples, start, size
        self.width = int(size.max())
        # NumPy is fast only along the axis that is innermost in memory, so that is a long one.
        self.tall = self.width > min(256, lanes * len(size))
        self._order: Literal["C", "F"] = "F" if self.tall else "C"
        last = (size - 1).astype(np.min_scalar_type(self.width))
        steps = np.arange(self.width, dtype=last.dtype)[:, None]
        self.real = np.less_equal(steps, last, order=self._order)
        self._steps = np.minimum(steps, last, order=self._order)
        self._own = take(samples.packed, self._places(self._steps))
        self.rows = samples.rows(self._own)
        most = (1 << samples.count_bits) - 1
        self.counts = self._own.astype(holding(most * self.width))
        self.counts &= most
        self.counts *= self.real
        self.draws = self.counts.sum(axis=0, dtype=self.counts.dtype).astype(np.int64)

    def partition(self, goes_left: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Move each node's samples, left side first and in order. Returns the left sides' sizes."""
        lefts = accumulate((goes_left & self.real).astype(self._steps.dtype))
        left_size = lefts[-1].astype(np.int64)
        # A row's place if it goes right, then corrected to `lefts - 1` if it goes left.
        place = self._steps - lefts
        place += lefts[-1]
        lefts -= place
        lefts -= 1
        lefts *= goes_left
        place += lefts
        # Padding lands on the row that it repeats.
        self._samples.packed[self._places(place).ravel(self._order)] = self._own.ravel(self._order)
        return left_size

    def _places(self, steps: np.ndarray) -> NDArray[np.int64]:
        places = steps.astype(np.int64)
        places += self._start
        return places

    def cells(self, candidates: int, dtype: DTypeLike) -> np.ndarray:
        """An empty (rows, candidates, nodes) array in this block's memory order."""
        if self.tall:
            return np.empty((candidates, len(self.size), self.width), dtype).transpose(2, 0, 1)
        return np.empty((self.width, candidates, len(self.size)), dtype)


def holding(largest: SupportsInt) -> np.dtype:
    """The narrowest signed integers that hold a number. Narrow arrays are quick."""
    return np.min_scalar_type(-min(int(largest), 2**63 - 1) - 1)


def pieces(length: int, step: int) -> list[slice]:
    """Consecutive slices that cover `length`, of `step` each but at least one."""
    step = max(1, step)
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def take(table: np.ndarray, index: NDArray[np.intp]) -> np.ndarray:
    """`table[index]`, in the memory order of `index`."""
    result = np.empty_like(index, dtype=table.dtype)
    table.take(index.ravel("K"), out=result.ravel("K"), mode="wrap")
    return result


def accumulate(table: np.ndarray) -> np.ndarray:
    """Running sums down the first axis, in place."""
    length = len(table)
    if table.strides[0] == table.itemsize and table.dtype.kind != "f" and table.flags.f_contiguous:
        # `cumsum` keeps the GIL along an axis of few columns, but not on a flat array. The sums
        # may wrap round, and taking off each column's start brings them back.
        flat = table.ravel("F")
        np.cumsum(flat, dtype=flat.dtype, out=flat)
        flat.reshape(-1, length)[1:] -= flat[length - 1 : -1 : length, None].copy()
        return table
    if abs(table.strides[0]) == table.itemsize or table.size < 512 * isqrt(length):
        return np.cumsum(table, axis=0, dtype=table.dtype, out=table)
    # `cumsum` would walk one column at a time. Adding whole rows is several times faster, and
    # doing so within stretches, then across them, keeps the calls few.
    stretch = isqrt(length) if table.size < 8192 * length and length > 16 else 1
    for offset in range(1, stretch):
        table[offset::stretch] += table[offset - 1 : length - 1 : stretch]
    for first in range(stretch, length, stretch):
        table[first : first + stretch] += table[first - 1]
    return table


def sort_rows(table: np.ndarray) -> None:
    """Sort down the first axis, in place."""
    length = len(table)
    if length > 10 or table.size < 256 * length:
        table.sort(axis=0)
        return
    # `sort` has a fixed cost for each column. Exchanging neighbouring rows has none.
    for step in range(length):
        above, below = table[step % 2 : -1 : 2], table[step % 2 + 1 :: 2]
        smaller = np.minimum(above, below)
        np.maximum(above, below, out=below)
        above[...] = smaller


def columns(table: np.ndarray, index: NDArray[np.intp]) -> np.ndarray:
    """Some lanes of (rows, candidates, nodes), or nodes of (rows, nodes), in the same memory order.

    Lanes are numbered `candidate * nodes + node`.
    """
    table = table.reshape(len(table), -1)
    if table.strides[0] == table.itemsize:
        return table.T.take(index, axis=0).T
    return table.take(index, axis=1, mode="wrap")
