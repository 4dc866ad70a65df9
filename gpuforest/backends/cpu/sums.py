"""Sums over the rows to the left of every cut, by histogram or by sorting.

Both take (rows, candidates, nodes) buckets and give (cuts, candidates, nodes) sums. The last cut
has every row on its left, so it holds the totals.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.rectangles import accumulate, sort_rows, take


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
        self._order: Literal["C", "F"] = "F" if buckets.strides[0] == 1 else "C"
        bits = (rows * nodes).bit_length()
        dtype = np.uint32 if bits <= 24 else np.uint64
        places = np.arange(rows * nodes, dtype=dtype).reshape((rows, nodes), order=self._order)
        keys = np.left_shift(buckets, bits, dtype=dtype)
        keys |= places[:, None]
        self._sort(keys, bits)

    def _sort(self, keys: np.ndarray, bits: int) -> None:
        """Each key is a bucket, above `bits` that hold the flat place of a row."""
        sort_rows(keys)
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
        return _each_class(accumulate, self.arrange(labels), classes, self.arrange(weight))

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


class MostlyOneBucket(Sorted):
    """Sorts only the rows outside each lane's usual bucket, which gets what they leave over."""

    def __init__(
        self, buckets: NDArray[np.uint8], usual: np.ndarray, cells: np.ndarray, bounds: np.ndarray
    ) -> None:
        """`cells` lists those rows, flat as (candidates, nodes, rows); `bounds` parts the lanes."""
        rows, candidates, nodes = buckets.shape
        counts = np.diff(bounds)
        bits = (rows * nodes).bit_length()
        keys = np.empty((counts.max() + 1, candidates, nodes), np.int64)
        keys[:] = np.left_shift(usual, bits, dtype=np.int64) | rows * nodes
        lanes = np.repeat(np.arange(len(counts)), counts)
        slots = (np.arange(len(cells)) - bounds[lanes]) * len(counts) + lanes
        found = buckets.transpose(1, 2, 0).take(cells).astype(np.int64)
        keys.ravel()[slots] = found << bits | cells % (rows * nodes)
        self._sort(keys, bits)
        self._past_usual = self.bucket >= usual

    def left(self, values: np.ndarray) -> np.ndarray:
        """The sums of (rows, nodes) values."""
        padded = np.zeros(values.size + 1, values.dtype)
        padded[:-1] = values.ravel("F")
        left = accumulate(take(padded, self._index))
        left += self._past_usual * (values.sum(axis=0, dtype=values.dtype) - left[-1])
        return left

    def left_by_class(
        self, labels: np.ndarray, classes: int, weight: np.ndarray
    ) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        return _each_class(self.left, labels, classes, weight)


class Masked:
    """A cut after every bucket, as a sum under a mask. For two or three buckets."""

    def __init__(self, buckets: NDArray[np.uint8], last: int) -> None:
        self._masks = [buckets <= bucket for bucket in range(last)]
        self._cast = self._masks
        self._shape = (last + 1, *buckets.shape[1:])
        self.bucket = np.broadcast_to(np.arange(last + 1)[:, None, None], self._shape)

    is_cut = Histogram.is_cut

    def left(self, values: np.ndarray) -> np.ndarray:
        """The sums of (rows, nodes) values."""
        self._cast = [mask.astype(values.dtype, copy=False) for mask in self._cast]
        left = np.empty(self._shape, values.dtype)
        for bucket, mask in enumerate(self._cast):
            left[bucket] = np.einsum("rcn,rn->cn", mask, values)
        left[-1] = values.sum(axis=0, dtype=values.dtype)
        return left

    def left_by_class(
        self, labels: np.ndarray, classes: int, weight: np.ndarray
    ) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        return _each_class(self.left, labels, classes, weight)


def _each_class(
    add_up: Callable[[np.ndarray], np.ndarray], labels: np.ndarray, classes: int, weight: np.ndarray
) -> tuple[np.ndarray, Iterator[np.ndarray]]:
    """Add up the weights, then each class's in turn. The last class has what is left."""

    def each(rest: np.ndarray) -> Iterator[np.ndarray]:
        for label in range(classes - 1):
            left = add_up(weight * (labels == label))
            rest = rest - left
            yield left
        yield rest

    left_weight = add_up(weight.copy("K"))
    return left_weight, each(left_weight)


Sums = Histogram | Sorted | Masked
