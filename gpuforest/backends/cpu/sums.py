"""Sums over the rows to the left of every cut, by histogram or by sorting.

Both take (rows, candidates, nodes) buckets and give (cuts, candidates, nodes) sums. The last cut
has every row on its left, so it holds the totals.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.rectangles import accumulate, take


class Histogram:
    """A cut after every bucket. For nodes with more rows than buckets."""

    def __init__(self, buckets: NDArray[np.uint8]) -> None:
        _, candidates, nodes = buckets.shape
        self._shape = (int(buckets.max()) + 1, candidates, nodes)
        self._size = self._shape[0] * candidates * nodes
        self._index = np.multiply(buckets, candidates * nodes, dtype=np.intp)
        self._index += np.arange(candidates * nodes).reshape(candidates, nodes)
        self.bucket = np.broadcast_to(np.arange(self._shape[0])[:, None, None], self._shape)

    def is_cut(self, left_weight: np.ndarray) -> NDArray[np.bool_]:
        return (left_weight > 0) & (left_weight < left_weight[-1])

    def left(self, values: np.ndarray) -> np.ndarray:
        """The sums of (rows, nodes) values."""
        return accumulate(self._count(self._index, values, self._size).reshape(self._shape))

    def left_by_class(
        self, labels: np.ndarray, classes: int, weight: np.ndarray
    ) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        """The sums of (rows, nodes) weights, and those of each class in turn."""
        index = self._index + np.multiply(labels, self._size, dtype=np.intp)[:, None]
        table = self._count(index, weight, classes * self._size).reshape(classes, *self._shape)
        accumulate(table.swapaxes(0, 1))
        return table.sum(axis=0, dtype=table.dtype), table

    @staticmethod
    def _count(index: NDArray[np.intp], values: np.ndarray, size: int) -> np.ndarray:
        # Every sum is an integer of at most 2**52, so float64 is exact.
        spread = np.empty_like(index, dtype=np.float64)
        spread[...] = values[:, None]
        sums = np.bincount(index.ravel("K"), spread.ravel("K"), size)
        return sums.astype(values.dtype, copy=False)


class Sorted:
    """A cut after every row, in the order of the buckets. For small nodes."""

    def __init__(self, buckets: NDArray[np.uint8]) -> None:
        rows, _, nodes = buckets.shape
        self._order = "F" if buckets.strides[0] == 1 else "C"
        bits = (rows * nodes).bit_length()
        dtype = np.uint32 if bits <= 24 else np.uint64
        keys = np.left_shift(buckets, bits, dtype=dtype)
        keys |= np.arange(rows * nodes, dtype=dtype).reshape(rows, nodes, order=self._order)[
            :, None
        ]
        keys.sort(axis=0)
        self.bucket = keys >> bits
        keys &= (1 << bits) - 1
        self._index = keys.astype(np.intp)

    def is_cut(self, left_weight: np.ndarray) -> NDArray[np.bool_]:
        differs = np.zeros_like(self.bucket, dtype=bool)
        np.not_equal(self.bucket[:-1], self.bucket[1:], out=differs[:-1])
        return differs

    def arrange(self, values: np.ndarray) -> np.ndarray:
        """(rows, nodes) values in each candidate's order."""
        return take(values.ravel(self._order), self._index)

    def left(self, values: np.ndarray) -> np.ndarray:
        """The sums of (rows, nodes) values."""
        return accumulate(self.arrange(values))

    def left_by_class(
        self, labels: np.ndarray, classes: int, weight: np.ndarray
    ) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        """The sums of (rows, nodes) weights, and those of each class in turn."""
        labels, weight = self.arrange(labels), self.arrange(weight)
        left_weight = accumulate(weight.copy("K"))

        def each_class() -> Iterator[np.ndarray]:
            rest = left_weight
            for label in range(classes - 1):
                left = accumulate(weight * (labels == label))
                rest = rest - left
                yield left
            yield rest

        return left_weight, each_class()

    def class_terms(
        self, labels: np.ndarray, weight: np.ndarray, term: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sum over classes of an integer `term` of the class's weight, left and right.

        The cost does not depend on the number of classes: a row that crosses the cut changes only
        its own class's term, by an amount that follows from the rows of that class before it.
        """
        rows = len(labels)
        bits = rows.bit_length()
        dtype = np.uint32 if int(labels.max()).bit_length() + bits <= 32 else np.uint64
        steps = np.arange(rows, dtype=dtype)[:, None, None]
        keys = np.left_shift(self.arrange(labels), bits, dtype=dtype) | steps
        keys.sort(axis=0)
        cells = np.empty_like(self._index)
        cells.ravel("K")[:] = np.arange(cells.size)
        place = cells[:1] + (keys & (1 << bits) - 1).astype(np.intp) * (
            cells.strides[0] // cells.itemsize
        )
        own = take(self.arrange(weight).ravel("K"), place)
        through = accumulate(own.copy("K"))

        # The classes fill the same stretches in every candidate's order.
        grouped = keys[:, 0] >> bits
        changes = grouped[1:] != grouped[:-1]
        boundary = through[:-1, 0]
        begin = np.zeros_like(through[:, 0])
        begin[1:] = np.maximum.accumulate(boundary * changes, axis=0)
        end = np.empty_like(begin)
        end[:] = through[-1, 0]
        end[:-1] = np.minimum.accumulate(np.where(changes, boundary, end[-1])[::-1], axis=0)[::-1]

        def running(change: np.ndarray) -> np.ndarray:
            moved = np.empty_like(cells, dtype=change.dtype)
            moved.ravel("K")[place] = change
            return accumulate(moved)

        left, right = through - begin[:, None], end[:, None] - through
        lost = running(term(right + own) - term(right))
        return running(term(left) - term(left - own)), lost[-1] - lost


Sums = Histogram | Sorted
