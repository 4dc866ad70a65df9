"""Nodes of similar size, padded into one rectangle.

In a rectangle a node's values reach its rows by broadcasting, and sums or ranges over its rows are
reductions along an axis. Shapes name three axes: rows, candidates and nodes. A *lane* is one
candidate of one node, and a *cell* is one row of a lane.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from math import isqrt
from typing import Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

# A sample is a row and how often it was drawn, in one int64.
COUNT_BITS = 32

# The NumPy calls of one more block cost about as much as this many cells of padding.
CELLS_OF_PADDING = 1 << 15
CELLS_WORTH_A_BLOCK = 1 << 18


def pack_samples(counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The samples of a bag, given each row's count."""
    rows = np.flatnonzero(counts > 0)
    return rows << COUNT_BITS | counts[rows]


def similar_sizes(
    size: NDArray[np.int64], lanes: int, cells: int, most_nodes: int
) -> Iterator[tuple[NDArray[np.intp], bool]]:
    """Group nodes, largest first, into blocks of about `cells` cells, where a row fills `lanes`.

    Yields each block's nodes, and whether they are enough to make its NumPy calls worthwhile.
    """
    ranked = np.sort(-size << 32 | np.arange(len(size)))
    order, size = ranked & 0xFFFFFFFF, -(ranked >> 32)
    rows_so_far = np.cumsum(size)

    def padding(first: int, more: int) -> int:
        return more * size[first] - (rows_so_far[first + more] - rows_so_far[first])

    first = 0
    while first < len(size):
        width = int(size[first])
        most = min(len(size) - first, most_nodes, cells // (width * lanes))
        allowed = CELLS_OF_PADDING // lanes
        count = 1 + bisect_right(range(1, most), allowed, key=partial(padding, first))
        filled = count * width * lanes >= min(cells // 2, CELLS_WORTH_A_BLOCK)
        yield order[first : first + count], filled or count == most_nodes
        first += count


class Block:
    """Each node's samples down a column. Padding repeats the node's last row, with count zero."""

    def __init__(
        self,
        samples: NDArray[np.int64],
        start: NDArray[np.int64],
        size: NDArray[np.int64],
        lanes: int,
    ) -> None:
        self._samples, self._start, self.size = samples, start, size
        self.width = int(size.max())
        # NumPy is fast only along the axis that is innermost in memory, so that is a long one.
        self.tall = self.width > min(256, lanes * len(size))
        self._order: Literal["C", "F"] = "F" if self.tall else "C"
        steps = np.arange(self.width, dtype=np.int32)[:, None]
        last = (size - 1).astype(np.int32)
        self.real = np.less_equal(steps, last, order=self._order)
        self._steps = np.minimum(steps, last, order=self._order)
        self._own = take(samples, self._steps + start)
        self.rows = self._own >> COUNT_BITS
        self.counts = self._own.astype(np.int32)
        self.counts *= self.real
        self.draws = self.counts.sum(axis=0, dtype=np.int64)

    def partition(self, goes_left: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Move each node's samples, left side first and in order. Returns the left sides' sizes."""
        lefts = accumulate((goes_left & self.real).astype(np.int32))
        left_size = lefts[-1]
        # A row's place if it goes right, then corrected to `lefts - 1` if it goes left.
        place = self._steps - lefts + left_size
        place += (lefts - 1 - place) * goes_left
        # Padding lands on the row that it repeats.
        self._samples[(place + self._start).ravel(self._order)] = self._own.ravel(self._order)
        return left_size.astype(np.int64)

    def cells(self, candidates: int, dtype: DTypeLike) -> np.ndarray:
        """An empty (rows, candidates, nodes) array in this block's memory order."""
        if self.tall:
            return np.empty((candidates, len(self.size), self.width), dtype).transpose(2, 0, 1)
        return np.empty((self.width, candidates, len(self.size)), dtype)


def take(table: np.ndarray, index: NDArray[np.intp]) -> np.ndarray:
    """`table[index]`, in the memory order of `index`."""
    result = np.empty_like(index, dtype=table.dtype)
    table.take(index.ravel("K"), out=result.ravel("K"), mode="wrap")
    return result


def accumulate(table: np.ndarray) -> np.ndarray:
    """Running sums down the first axis, in place."""
    length = len(table)
    if abs(table.strides[0]) == table.itemsize or table.size < 512 * isqrt(length):
        return np.cumsum(table, axis=0, out=table)
    # `cumsum` would walk one column at a time. Adding whole rows is several times faster, and
    # doing so within stretches, then across them, keeps the calls few.
    stretch = isqrt(length) if table.size < 2048 * length else 1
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


def lane(table: np.ndarray, candidate: NDArray[np.intp]) -> np.ndarray:
    """(rows, nodes) one candidate for each node, out of (rows, candidates, nodes)."""
    nodes = np.arange(len(candidate))
    if table.strides[0] == table.itemsize:
        return table.transpose(1, 2, 0)[candidate, nodes].T
    return table.reshape(len(table), -1).take(candidate * len(nodes) + nodes, axis=1)
