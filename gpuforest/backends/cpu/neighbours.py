"""The index from leaves to rows, and the questions that it answers.

Twin: kernels/neighbours.cu
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.bagging import drawn_rows
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.interface import Bags, Trees
from gpuforest.inputs.matrix import Matrix

Integers = NDArray[np.int64]
Members = NDArray[np.int32]

WHOLE_SHARE = 2.0**32
WEIGHT_BITS = 31
# A chunk holds this much work, or one query.
ENTRIES_PER_CHUNK = 1 << 16
# SciPy's product clears a counter for every row, so its chunks are longer.
ENTRIES_PER_PRODUCT = 1 << 20
# A sort key holds a query of the chunk, a member, and its place in the chunk.
QUERIES_PER_CHUNK = 1 << 11
PLACE_BITS = 21
# Bisecting one leaf for one level costs about as much as sorting this many members.
MEMBERS_PER_BISECTION = 64
TREES_PER_TRANSPOSE = 16


class CpuLeafIndex:
    """The `LeafIndex` on NumPy."""

    def __init__(
        self,
        trees: Trees,
        leaves: Members,
        ranks: Members | None,
        weight: NDArray[np.float64] | None,
        threads: int,
    ) -> None:
        self._trees, self._threads = trees, threads
        self._leaf_start = trees.to_host().leaf_start
        self._rows, n_trees = leaves.shape
        self._members = np.empty(leaves.size, np.int32)
        self._start = np.zeros(self._leaf_start[-1] + 1, np.int64)
        self._running = None if weight is None else np.empty(leaves.size, np.int64)
        names = np.arange(self._rows) if ranks is None else ranks

        def fill(first: int) -> None:
            columns = np.ascontiguousarray(leaves[:, first : first + TREES_PER_TRANSPOSE])
            for tree, column in enumerate(columns.T, start=first):
                self._list_members(tree, column.astype(np.int64), names, weight)

        with Workers(threads) as workers:
            list(workers.map(fill, list(range(0, n_trees, TREES_PER_TRANSPOSE))))

    def _list_members(
        self, tree: int, leaves: Integers, names: np.ndarray, weight: NDArray[np.float64] | None
    ) -> None:
        first, stop = self._leaf_start[tree : tree + 2]
        places = slice(tree * self._rows, (tree + 1) * self._rows)
        sizes = np.bincount(leaves, minlength=stop - first)
        self._start[first + 1 : stop + 1] = places.start + np.cumsum(sizes)
        self._members[places] = np.sort(leaves << 31 | names) & (2**31 - 1)
        if weight is not None and self._running is not None:
            self._running[places] = _running_weights(weight[self._members[places]], sizes)

    def walk(self, X: Matrix) -> Members:
        return self._trees.apply(X)

    def in_bag(self, bags: Bags, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        def mark(tree: int) -> NDArray[np.bool_]:
            drawn = np.zeros(bags.rows, np.bool_)
            drawn[drawn_rows(bags, tree)] = True
            return drawn[rows]

        with Workers(self._threads) as workers:
            return np.stack(list(workers.map(mark, list(range(len(self._leaf_start) - 1)))), 1)

    def quantiles(
        self, leaves: Members, own: Members | None, levels: NDArray[np.float64]
    ) -> Members:
        begin, size = self._spans(leaves)
        own = np.full(len(leaves), -1, np.int32) if own is None else own
        result = np.full((len(leaves), len(levels)), -1, np.int32)

        def solve(search: Callable[[_Leaves, Integers], np.ndarray], queries: np.ndarray) -> None:
            reached = self._weigh(begin[queries], size[queries], own[queries, None])
            answers = np.count_nonzero(reached.weight, axis=1)[:, None]
            needed = np.maximum(1, (levels * answers * WHOLE_SHARE).astype(np.int64))
            result[queries] = np.where(answers > 0, search(reached, needed), -1)

        entries, pairs = size.sum(axis=1), leaves.shape[1] * len(levels)
        most = min(MEMBERS_PER_BISECTION * pairs, 1 << PLACE_BITS)
        few, many = (
            np.flatnonzero((entries > 0) & (entries <= most)),
            np.flatnonzero(entries > most),
        )
        work = entries[few] + leaves.shape[1] + len(levels)
        self._each(lambda chunk: solve(self._sort, few[chunk]), work, ENTRIES_PER_CHUNK)
        work = np.full(len(many), pairs)
        self._each(lambda chunk: solve(self._bisect, many[chunk]), work, ENTRIES_PER_CHUNK)
        return result

    def shares(self, leaves: Members, own: Members, bounds: Members) -> NDArray[np.float64]:
        result = np.full(bounds.shape, np.nan)

        def add(chunk: slice) -> None:
            reached = self._weigh(*self._spans(leaves[chunk]), own[chunk, None])
            whole = np.count_nonzero(reached.weight, axis=1) * WHOLE_SHARE
            for bound, column in zip(bounds[chunk].T, result[chunk].T, strict=True):
                none, probe = np.zeros_like(reached.size), bound[:, None]
                count = self._count_at_most(reached.begin, none, reached.size, probe)
                np.divide(self._add_shares(reached, count, probe), whole, column, where=whole > 0)

        self._each(add, np.full(len(leaves), leaves.shape[1]), ENTRIES_PER_CHUNK)
        return result

    def _spans(self, leaves: Members) -> tuple[Integers, Integers]:
        """Where each leaf's members begin, and how many they are: none where the leaf is -1."""
        across = np.maximum(leaves, 0) + self._leaf_start[:-1]
        begin = self._start.take(across)
        return begin, (self._start[1:].take(across) - begin) * (leaves >= 0)

    def _weigh(self, begin: Integers, size: Integers, own: np.ndarray) -> _Leaves:
        own_weight = np.zeros_like(size)
        if own.max() >= 0:
            count = self._count_at_most(begin, np.zeros_like(size), size, own)
            before = self._weight_of_first(begin, np.maximum(count - 1, 0))
            own_weight = self._weight_of_first(begin, count) - before
        weight = self._weight_of_first(begin, size) - own_weight
        return _Leaves(begin, size, own, own_weight, weight)

    def _weight_of_first(self, begin: Integers, count: Integers) -> Integers:
        if self._running is None:
            return count
        return self._running.take(begin + count - 1) * (count > 0)

    def _count_at_most(
        self, begin: Integers, low: Integers, high: Integers, most: np.ndarray
    ) -> Integers:
        """How many of each leaf's members are at most `most`, given that it is in [low, high]."""
        last, end = begin + low - 1, begin + high
        for bit in reversed(range(int((high - low).max()).bit_length())):
            probe = last + (1 << bit)
            last += ((probe < end) & (self._members.take(probe, mode="clip") <= most)) << bit
        return last + 1 - begin

    def _add_shares(self, leaves: _Leaves, count: Integers, probe: np.ndarray) -> Integers:
        """(queries,) the shares of each leaf's first `count` members, which are at most `probe`."""
        through = self._weight_of_first(leaves.begin, count)
        through = through - leaves.own_weight * (leaves.own <= probe)
        return _share(through, np.maximum(leaves.weight, 1)).sum(axis=1)

    def _sort(self, leaves: _Leaves, needed: Integers) -> np.ndarray:
        """Gather every member with its share, and add the shares up in the members' order."""
        sizes = leaves.size.ravel()
        firsts = np.cumsum(sizes) - sizes
        order = np.arange(sizes.sum())
        places = order + np.repeat(leaves.begin.ravel() - firsts, sizes)
        members = self._members.take(places)
        per_query = leaves.size.sum(axis=1)

        if self._running is None:
            through = order - np.repeat(firsts - 1, sizes)
        else:
            through = self._running.take(places)
        if leaves.own_weight.any():
            past_own = np.repeat(leaves.own, per_query) <= members
            through -= np.repeat(leaves.own_weight, sizes) * past_own
        running = _share(through, np.repeat(np.maximum(leaves.weight, 1), sizes))
        shares, firsts = np.diff(running, prepend=0), firsts[sizes > 0]
        shares[firsts] = running[firsts]

        keys = np.repeat(np.arange(len(needed)) << 31, per_query) | members
        keys = np.sort(keys << PLACE_BITS | order)
        sums = np.cumsum(shares.take(keys & ((1 << PLACE_BITS) - 1)))
        totals = np.count_nonzero(leaves.weight, axis=1) * int(WHOLE_SHARE)
        found = np.searchsorted(sums, needed + (np.cumsum(totals) - totals)[:, None])
        return keys.take(found, mode="clip") >> PLACE_BITS & (2**31 - 1)

    def _bisect(self, leaves: _Leaves, needed: Integers) -> np.ndarray:
        """Search the members' numbers, which costs a huge leaf only the logarithm of its size."""
        leaves = leaves.repeat(needed.shape[1])
        low, high = np.zeros((needed.size, 1), np.int64), np.full((needed.size, 1), self._rows - 1)
        fewest, most = np.zeros_like(leaves.size), leaves.size
        for _ in range((self._rows - 1).bit_length()):
            probe = (low + high) // 2
            count = self._count_at_most(leaves.begin, fewest, most, probe)
            reached = (self._add_shares(leaves, count, probe) >= needed.ravel())[:, None]
            low, high = np.where(reached, low, probe + 1), np.where(reached, probe, high)
            fewest, most = np.where(reached, fewest, count), np.where(reached, count, most)
        return high.reshape(needed.shape)

    def nearest(self, leaves: Members, own: Members | None, k: int) -> tuple[Members, Members]:
        members, counts = np.zeros((2, len(leaves), k), np.int32)
        n_trees = leaves.shape[1]

        def select(chunk: slice, shared: Any) -> None:
            sizes = np.diff(shared.indptr)
            if own is not None:
                shared.data[shared.indices == np.repeat(own[chunk], sizes)] = 0
            keys = np.repeat(np.arange(len(sizes)) * (n_trees + 1) + n_trees, sizes) - shared.data
            keys = np.sort(keys * self._rows + shared.indices)
            listed = np.arange(k) < sizes[:, None]
            best = keys[(shared.indptr[:-1, None] + np.arange(k))[listed]]
            counts[chunk][listed] = n_trees - best // self._rows % (n_trees + 1)
            members[chunk][listed] = best % self._rows

        self._each_product(select, leaves)
        return members * (counts > 0), counts

    def squares(self, leaves: Members, own: Members, groups: Members) -> Integers:
        sums = np.empty(len(leaves), np.int64)

        def add(chunk: slice, shared: Any) -> None:
            alike = groups[shared.indices] == np.repeat(groups[own[chunk]], np.diff(shared.indptr))
            squares = np.square(shared.data * alike, dtype=np.int64)
            sums[chunk] = np.add.reduceat(squares, shared.indptr[:-1])

        self._each_product(add, leaves)
        return sums

    @cached_property
    def _holds(self) -> Any:
        """(leaves, rows) sparse: 1 where the leaf holds the row."""
        return _indicator(self._members, self._start, self._rows)

    def _each_product(self, task: Callable[[slice, Any], None], leaves: Members) -> None:
        """Give the task each chunk's sparse (queries, rows) counts of shared leaves."""
        holds, n_trees = self._holds, leaves.shape[1]

        def multiply(chunk: slice) -> None:
            across = (leaves[chunk] + self._leaf_start[:-1]).ravel()
            starts = np.arange(0, across.size + 1, n_trees)
            task(chunk, _indicator(across, starts, holds.shape[0]) @ holds)

        work = np.minimum(self._spans(leaves)[1].sum(axis=1), self._rows) + n_trees
        self._each(multiply, work, ENTRIES_PER_PRODUCT)

    def _each(self, task: Callable[[slice], None], work: np.ndarray, most: int) -> None:
        with Workers(self._threads) as workers:
            list(workers.map(task, list(_chunks(work, most))))


@dataclass(frozen=True, eq=False)
class _Leaves:
    """(queries, trees) the leaves that some queries reach."""

    begin: Integers
    size: Integers
    own: np.ndarray
    """(queries, 1) the member to leave out, or -1."""
    own_weight: Integers
    weight: Integers
    """Without the query's own."""

    def repeat(self, times: int) -> _Leaves:
        return _Leaves(*(getattr(self, field.name).repeat(times, 0) for field in fields(self)))


def _share(through: Integers, weight: Integers) -> Integers:
    return np.ceil(through / weight * WHOLE_SHARE).astype(np.int64)


def _running_weights(weight: NDArray[np.float64], sizes: np.ndarray) -> Integers:
    """The running sums of consecutive leaves' weights, each leaf scaled to its heaviest."""
    sizes = sizes[sizes > 0]
    firsts = np.cumsum(sizes) - sizes
    exponents = np.frexp(np.maximum.reduceat(weight, firsts))[1]
    scaled = np.rint(np.ldexp(weight, np.repeat(WEIGHT_BITS - exponents, sizes)))
    integers = np.maximum(1, scaled.astype(np.int64))
    sums = np.cumsum(integers)
    return sums - np.repeat(sums[firsts] - integers[firsts], sizes)


def _indicator(columns: np.ndarray, starts: np.ndarray, width: int) -> Any:
    """With the narrowest indices, since a product copies the operand whose indices are narrower."""
    dtype = sparse.get_index_dtype(maxval=max(len(columns), width))
    indices = columns.astype(dtype, copy=False), starts.astype(dtype, copy=False)
    return sparse.csr_array((np.ones(len(columns), np.int32), *indices), (len(starts) - 1, width))


def _chunks(work: np.ndarray, most: int) -> Iterator[slice]:
    """Runs of queries with at most this much work between them, or of one query."""
    before = np.concatenate([[0], np.cumsum(work)])
    start = 0
    while start < len(work):
        stop = int(np.searchsorted(before, before[start] + most, side="right")) - 1
        stop = min(max(stop, start + 1), start + QUERIES_PER_CHUNK)
        yield slice(start, stop)
        start = stop
