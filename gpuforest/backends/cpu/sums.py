"""Sums over the rows to the left of every cut. There are several ways to the same integers.

Each takes (rows, candidates, nodes) buckets and gives (cuts, candidates, nodes) sums. The last cut
has every row on its left, so it holds the totals.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.rectangles import accumulate, sort_rows, take

ArrayFunction = Callable[[np.ndarray], np.ndarray]


class Sums(ABC):
    @abstractmethod
    def left(self, values: np.ndarray) -> np.ndarray:
        """The sums of (rows, nodes) values."""

    def left_by_class(
        self, labels: np.ndarray, classes: int, weight: np.ndarray
    ) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        """The sums of (rows, nodes) weights, and those of each class in turn."""
        return _each_class(self.left, labels, classes, weight)

    def bucket(self, cut: np.ndarray, candidate: np.ndarray, node: np.ndarray) -> NDArray[np.uint8]:
        """The last bucket on the left of some cuts."""
        return cut.astype(np.uint8)

    def is_cut(self, left_weight: np.ndarray, skip_first: bool) -> NDArray[np.bool_]:
        """Whether a cut follows a bucket that has rows, leaving some on the right.

        With `skip_first`, the cut after bucket 0 does not count.
        """
        is_cut = left_weight < left_weight[-1]
        is_cut[1:] &= left_weight[1:] > left_weight[:-1]
        is_cut[0] &= (left_weight[0] > 0) & (not skip_first)
        return is_cut

    def of_nodes(self, values: np.ndarray) -> np.ndarray:
        """(nodes,) values, ready to broadcast against the sums."""
        return values


class Histogram(Sums):
    """A cut after every bucket. For nodes with more rows than buckets."""

    def __init__(self, buckets: NDArray[np.uint8], n_buckets: int) -> None:
        _, candidates, nodes = buckets.shape
        self._shape = (n_buckets, candidates, nodes)
        self._size = n_buckets * candidates * nodes
        dtype = np.int32 if self._size < 2**31 else np.int64
        self._cell = np.multiply(buckets, candidates * nodes, dtype=dtype)
        self._cell += np.arange(candidates * nodes, dtype=dtype).reshape(candidates, nodes)

    def left(self, values: np.ndarray) -> np.ndarray:
        return accumulate(self._count(self._cell, values, self._size).reshape(self._shape))

    def left_by_class(
        self, labels: np.ndarray, classes: int, weight: np.ndarray
    ) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        dtype = np.int32 if classes * self._size < 2**31 else np.int64
        cell = self._cell + np.multiply(labels, self._size, dtype=dtype)[:, None]
        table = self._count(cell, weight, classes * self._size).reshape(classes, *self._shape)
        accumulate(table.swapaxes(0, 1))
        return table.sum(axis=0, dtype=table.dtype), table

    @staticmethod
    def _count(cell: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
        spread = np.empty_like(cell, dtype=values.dtype)
        spread[...] = values[:, None]
        # Making a sparse row dense adds up its duplicates, at twice the speed of `bincount`.
        row = spread.ravel("K"), cell.ravel("K"), np.array([0, cell.size], cell.dtype)
        return sparse.csr_array(row, shape=(1, size)).toarray()


class Masked(Sums):
    """A cut after every bucket, as a sum under a mask. For two or three buckets."""

    def __init__(self, buckets: NDArray[np.uint8], n_buckets: int) -> None:
        self._masks = [buckets <= bucket for bucket in range(n_buckets - 1)]
        self._shape = (n_buckets, *buckets.shape[1:])

    def left(self, values: np.ndarray) -> np.ndarray:
        self._masks = [mask.astype(values.dtype, copy=False) for mask in self._masks]
        left = np.empty(self._shape, values.dtype)
        for bucket, mask in enumerate(self._masks):
            left[bucket] = np.einsum("rcn,rn->cn", mask, values)
        left[-1] = values.sum(axis=0, dtype=values.dtype)
        return left


class Sorted(Sums):
    """A cut after every row, in the order of the buckets. For small nodes."""

    def __init__(self, buckets: NDArray[np.uint8]) -> None:
        rows, _, nodes = buckets.shape
        self._order: Literal["C", "F"] = "F" if buckets.strides[0] == 1 else "C"
        bits = (rows * nodes).bit_length()
        dtype = np.uint32 if bits <= 24 else np.uint64
        places = np.arange(rows * nodes, dtype=dtype).reshape((rows, nodes), order=self._order)
        keys = np.left_shift(buckets, bits, dtype=dtype)
        keys |= places[:, None]
        sort_rows(keys)
        self._buckets = keys >> bits
        keys &= (1 << bits) - 1
        self._places = keys.astype(np.intp)

    def bucket(self, cut: np.ndarray, candidate: np.ndarray, node: np.ndarray) -> NDArray[np.uint8]:
        return self._buckets[cut, candidate, node].astype(np.uint8)

    def is_cut(self, left_weight: np.ndarray, skip_first: bool) -> NDArray[np.bool_]:
        is_cut = np.zeros_like(self._buckets, dtype=bool)
        np.not_equal(self._buckets[:-1], self._buckets[1:], out=is_cut[:-1])
        return is_cut & (self._buckets > 0) if skip_first else is_cut

    def left(self, values: np.ndarray) -> np.ndarray:
        return accumulate(self._arrange(values))

    def left_by_class(
        self, labels: np.ndarray, classes: int, weight: np.ndarray
    ) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        return _each_class(accumulate, self._arrange(labels), classes, self._arrange(weight))

    def class_terms(
        self, labels: np.ndarray, weight: np.ndarray, term: ArrayFunction
    ) -> tuple[np.ndarray, np.ndarray]:
        """The sum over classes of a `term` of the class's weight, left and right of each cut.

        The cost does not depend on the number of classes: a row that crosses the cut changes only
        its own class's term, by an amount that follows from the rows of that class before it.
        """
        bits = len(labels).bit_length()
        dtype = np.uint32 if int(labels.max()).bit_length() + bits <= 32 else np.uint64
        keys = np.left_shift(self._arrange(labels), bits, dtype=dtype)
        keys |= np.arange(len(labels), dtype=dtype)[:, None, None]
        sort_rows(keys)
        # Where each row, now grouped by class, lies in memory in the order of the buckets.
        steps = np.array(keys.strides) // keys.itemsize
        _, candidate, node = np.indices(keys.shape, sparse=True)
        place = np.multiply(keys & (1 << bits) - 1, steps[0], dtype=np.intp, casting="unsafe")
        place += candidate * steps[1] + node * steps[2]
        own = take(self._arrange(weight).ravel("K"), place)
        through = accumulate(own.copy("K"))

        # The classes fill the same stretches in every candidate's order.
        grouped, boundary = keys[:, 0] >> bits, through[:-1, 0]
        changes = grouped[1:] != grouped[:-1]
        begin, end = np.zeros_like(through[:, 0]), np.empty_like(through[:, 0])
        end[:] = through[-1, 0]
        begin[1:] = np.maximum.accumulate(boundary * changes, axis=0)
        end[:-1] = np.minimum.accumulate(np.where(changes, boundary, end[-1])[::-1], axis=0)[::-1]
        left, right = through - begin[:, None], end[:, None] - through

        def in_bucket_order(change: np.ndarray) -> np.ndarray:
            moved = np.empty_like(keys, dtype=change.dtype)
            moved.ravel("K")[place] = change
            return moved

        gained = in_bucket_order(term(left) - term(left - own))
        lost = in_bucket_order(term(right + own) - term(right))
        remaining = np.zeros_like(lost)
        remaining[:-1] = accumulate(lost[::-1])[-2::-1]
        return accumulate(gained), remaining

    def _arrange(self, values: np.ndarray) -> np.ndarray:
        return take(values.ravel(self._order), self._places)


def _each_class(
    add_up: ArrayFunction, labels: np.ndarray, classes: int, weight: np.ndarray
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
