"""Prediction: the trees in batches, the rows in chunks, and a thread for each chunk.

Twin: kernels/predicting.cu
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.bagging import drawn_rows
from gpuforest.backends.cpu.curves import Curve
from gpuforest.backends.cpu.packing import PackedTrees, block_keys, slot_bits
from gpuforest.backends.cpu.permuting import permute
from gpuforest.backends.cpu.reading import Block, Indices, cells_per_row
from gpuforest.backends.cpu.walking import walk
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.errors import Errors, Sums, SumsByBatch
from gpuforest.backends.interface import Bags, Query
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix
from gpuforest.slicing import batches

Visitor = Callable[[slice, Indices, Indices, NDArray[np.int32]], None]
"""Given a chunk of X, rows within it, trees, and the leaves that those broadcast pairs reach.

One chunk's calls come from one thread at a time, with the trees in order.
"""

# What bounds the working memory, whatever the numbers of rows and trees.
NODES_PER_BATCH = 1 << 22
BAG_BYTES_PER_BATCH = 1 << 26
CELLS_PER_CHUNK = 3 << 20
ROWS_PER_CHUNK = 1 << 12
WALKERS_PER_CALL = 1 << 19
NODES_PER_PACKING = 1 << 16
VALUES_PER_ADDITION = 1 << 17
# Less work than this does not repay a thread.
WALKERS_PER_THREAD = 1 << 17
# Packing repays itself from this many walkers on, if few nodes and cells fall to each.
WALKERS_TO_PACK = 1 << 12
NODES_PER_WALKER_TO_PACK = 8
CELLS_PER_WALKER_TO_PACK = 128


class CpuTrees:
    """A forest on the NumPy back end. It keeps nothing between calls but the forest itself."""

    def __init__(self, forest: Forest, threads: int) -> None:
        self._forest = forest
        self._threads = threads

    @property
    def n_trees(self) -> int:
        return self._forest.n_trees

    def to_host(self) -> Forest:
        return self._forest

    def predict(self, X: Matrix, query: Query) -> NDArray[np.float64]:
        forest = self._forest
        totals = np.zeros((X.shape[0], forest.n_channels))
        answered = np.zeros(X.shape[0] if query.out_of_bag else 0)

        def add(chunk: slice, rows: Indices, trees: Indices, leaves: NDArray[np.int32]) -> None:
            leaves_across = leaves + (forest.split_start.take(trees) + trees)
            _add_answers(totals[chunk], forest, rows, leaves_across, query.votes)
            if query.out_of_bag:
                np.add.at(answered[chunk], rows, 1.0)

        self.visit(X, add, query)
        if query.out_of_bag:
            answered[answered == 0] = np.nan
        totals /= answered[:, None] if query.out_of_bag else forest.n_trees
        return totals

    def apply(self, X: Matrix) -> NDArray[np.int32]:
        result = np.empty((X.shape[0], self._forest.n_trees), dtype=np.int32)

        def store(chunk: slice, rows: Indices, trees: Indices, leaves: NDArray[np.int32]) -> None:
            result[chunk, trees[0, 0] : trees[-1, 0] + 1] = leaves.T

        self.visit(X, store, Query())
        return result

    def permute(
        self, X: Matrix, bags: Bags, errors: Errors, groups: NDArray[np.int32]
    ) -> SumsByBatch:
        return permute(self._forest, X, bags, errors, groups, self._threads)

    def curve(self, X: Matrix, query: Query, errors: Errors) -> Sums:
        curve = Curve(self._forest, errors, hard_votes=query.votes is not None)
        self.visit(X, curve.add, query)
        return curve.changes

    def visit(self, X: Matrix, visitor: Visitor, query: Query) -> None:
        """Walk every row down every tree that answers for it, and show the visitor the leaves."""
        forest, bags = self._forest, query.out_of_bag
        n_rows, width = X.shape
        X = X.by_rows()
        walkers = n_rows * forest.n_trees
        if 0 < walkers < WALKERS_TO_PACK and n_rows * width <= CELLS_PER_CHUNK and not bags:
            chunk, trees = slice(0, n_rows), np.arange(forest.n_trees)[:, None]
            rows = np.arange(n_rows)[None, :]
            visitor(chunk, rows, trees, walk(forest, Block.read(X, chunk), rows, trees))
            return

        packs = _packing_repays(forest, X)
        most_nodes = min(NODES_PER_BATCH, 1 << slot_bits(width)) if packs else 2**62
        most_trees = 8 * BAG_BYTES_PER_BATCH // max(n_rows, 1) if bags else None
        threads = min(self._threads, 1 + walkers // WALKERS_PER_THREAD)
        chunks = _chunks(n_rows, cells_per_row(X), forest.n_trees, threads)
        with Workers(threads) as workers:
            for run in batches(forest, most_nodes, most_trees):
                packed = _pack(forest, run, width, workers) if packs else None
                batch = _Batch(forest, run, packed, X, query, workers)
                list(workers.map(partial(batch.visit, visitor), chunks))


class _Batch:
    """Consecutive trees, made ready for all of X."""

    def __init__(
        self,
        forest: Forest,
        trees: range,
        packed: PackedTrees | None,
        X: Matrix,
        query: Query,
        workers: Workers,
    ) -> None:
        self._forest, self._trees, self._X, self._workers = forest, trees, X, workers
        self._packed = packed
        n_rows = X.shape[0]

        self._outside = None
        if bags := query.out_of_bag:
            outside = self._outside = np.empty((len(trees), -(-n_rows // 8)), dtype=np.uint8)
            rows = slice(query.first_row, query.first_row + n_rows)

            def mark(tree: int) -> None:
                outside[tree - trees.start] = np.packbits(_outside_bag(bags, tree)[rows])

            list(workers.map(mark, list(trees)))

    def visit(self, visitor: Visitor, chunk: slice) -> None:
        block = Block.read(self._X, chunk)
        walk_pairs: Callable[..., NDArray[np.int32]]
        if self._packed:
            walk_pairs = partial(self._packed.walk, block, block_keys(block))
        else:
            walk_pairs = partial(walk, self._forest, block)
        for rows, trees in self._pairs(chunk):
            visitor(chunk, rows, trees, walk_pairs(rows, trees, check=self._workers.check))

    def _pairs(self, chunk: slice) -> Iterator[tuple[Indices, Indices]]:
        """Rows and trees: as a row and a column if every pair is wanted, else pair by pair."""
        n_rows, first, last = chunk.stop - chunk.start, self._trees.start, self._trees.stop
        step = max(1, WALKERS_PER_CALL // n_rows)
        for start in range(first, last, step):
            stop = min(start + step, last)
            if self._outside is None:
                yield np.arange(n_rows)[None, :], np.arange(start, stop)[:, None]
                continue
            byte, bit = divmod(chunk.start, 8)
            bits = self._outside[start - first : stop - first, byte : -(-chunk.stop // 8)]
            outside = np.unpackbits(bits, axis=1)[:, bit : bit + n_rows].view(np.bool_)
            trees, rows = np.divmod(np.flatnonzero(outside), n_rows)
            yield rows, trees + start


def _packing_repays(forest: Forest, X: Matrix) -> bool:
    n_rows, width = X.shape
    nodes_per_tree = 2 * len(forest.feature) / forest.n_trees + 1
    if nodes_per_tree > NODES_PER_WALKER_TO_PACK * n_rows:
        return False
    # X is read again for each batch, and the wider it is, the fewer trees a batch holds.
    batch = min(forest.n_trees, max(1, (1 << slot_bits(width)) / nodes_per_tree))
    # Sparse rows are cheap to read, and take long paths.
    return sparse.issparse(X.data) or width <= CELLS_PER_WALKER_TO_PACK * batch


def _pack(forest: Forest, trees: range, width: int, workers: Workers) -> PackedTrees | None:
    """None for a tree with more nodes than a word can number."""
    splits = forest.split_start[trees.stop] - forest.split_start[trees.start]
    if 2 * splits + len(trees) > 1 << slot_bits(width):
        return None
    packed = PackedTrees(forest, trees, width)
    list(workers.map(packed.pack, list(batches(forest, NODES_PER_PACKING, within=trees))))
    return packed


def _outside_bag(bags: Bags, tree: int) -> NDArray[np.bool_]:
    outside = np.ones(bags.rows, dtype=np.bool_)
    outside[drawn_rows(bags, tree)] = False
    return outside


def _chunks(n_rows: int, width: int, n_trees: int, threads: int) -> list[slice]:
    """Runs of rows of equal length, the same number for each thread."""
    if n_rows == 0:
        return []
    # With few trees it takes more rows to fill a call, and threads only hinder short calls.
    longest = max(ROWS_PER_CHUNK, WALKERS_PER_CALL // n_trees)
    longest = max(1, min(longest, CELLS_PER_CHUNK // width))
    length = -(-n_rows // (threads * -(-n_rows // (threads * longest))))
    return [slice(start, min(start + length, n_rows)) for start in range(0, n_rows, length)]


def _add_answers(
    totals: NDArray[np.float64],
    forest: Forest,
    rows: Indices,
    leaves: Indices,
    votes: tuple[int, ...] | None,
) -> None:
    """Add each leaf's answer to its row's total, in order, as `ufunc.at` does."""
    n_channels = forest.n_channels
    flat_totals = totals.reshape(-1)
    entries: np.ndarray
    look_up: Callable[[np.ndarray], Any]
    if forest.is_classifier:
        classes = forest.leaf_class.take(leaves)
        if votes is not None:
            for winners in _winners(forest, classes, votes):
                np.add.at(flat_totals, (rows * n_channels + winners).reshape(-1), 1.0)
            return
        if classes.min(initial=0) >= 0:
            np.add.at(flat_totals, (rows * n_channels + classes).reshape(-1), 1.0)
            return
        entries, look_up = classes, partial(_class_shares, forest.values)
    else:
        entries, look_up = leaves, partial(forest.values.take, axis=0)

    step = max(1, VALUES_PER_ADDITION // n_channels)
    if leaves.ndim == 2 and totals.size >= 512:
        for start in range(0, len(totals), step):
            part = totals[start : start + step]
            for tree_entries in entries[:, start : start + step]:
                part += look_up(tree_entries)
        return
    cells = (rows * n_channels + np.zeros_like(leaves)).reshape(-1, 1)
    entries = entries.reshape(-1)
    for start in range(0, len(entries), step):
        places = cells[start : start + step] + np.arange(n_channels)
        values = look_up(entries[start : start + step])
        np.add.at(flat_totals, places.reshape(-1), values.reshape(-1))


def _winners(
    forest: Forest, classes: NDArray[np.int32], votes: tuple[int, ...]
) -> NDArray[np.int32]:
    """(outputs, ...) the channels that leaves vote for, given their `leaf_class`."""
    winners = np.repeat(classes.reshape(1, -1), len(votes), axis=0)
    mixed = np.flatnonzero(classes < 0)
    step = max(1, VALUES_PER_ADDITION // forest.n_channels)
    for start in range(0, len(mixed), step):
        part = mixed[start : start + step]
        shares = forest.values.take(~classes.take(part), axis=0)
        first = 0
        for output, n_classes in enumerate(votes):
            winners[output, part] = first + shares[:, first : first + n_classes].argmax(axis=1)
            first += n_classes
    return winners.reshape(len(votes), *classes.shape)


def _class_shares(mixed_shares: NDArray[np.float64], classes: np.ndarray) -> np.ndarray:
    """`Forest.leaf_values` without its boolean masks, which would cost more than a short walk."""
    shares = mixed_shares.take(~classes, axis=0, mode="clip")
    pure = (classes >= 0).nonzero()[0]
    if len(pure):
        whole_rows = shares.view(f"V{shares[0].nbytes}").reshape(-1)
        whole_rows[pure] = np.zeros((), dtype=whole_rows.dtype)
        shares.reshape(-1)[pure * shares.shape[1] + classes.take(pure)] = 1.0
    return shares
