"""The rise in each tree's out-of-bag error when each group of features is permuted.

A permutation gives each row a *donor* of the group's values. The row keeps its path until a split
on the group sends the donor's value the other way. So one walk finds those first turns for all
groups at once, and only the *detours* from them are walked again.

Twin: kernels/permuting.cu
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from math import isqrt

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.backends.cpu.cells import Cells
from gpuforest.backends.cpu.hashing import SHIFT, SHUFFLE, Keys, below, hash_of, tree_keys
from gpuforest.backends.cpu.reading import Indices
from gpuforest.backends.cpu.walking import MOVING_SHARE
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.errors import Errors, Floats, Sums, SumsByBatch, add_columns
from gpuforest.backends.interface import Bags
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix
from gpuforest.slicing import batches, take_trees

SHUFFLE_ROUNDS = 4
# A batch of trees is one thread's task. These bound its memory, unless one tree exceeds them.
NODES_PER_BATCH = 1 << 17
ROWS_PER_BATCH = 1 << 17
SUMS_PER_BATCH = 1 << 21
# The arrays of a step stay in cache, yet are long enough for threads to share the interpreter.
WALKERS_PER_PIECE = 1 << 14
VALUES_PER_PIECE = 1 << 18


def permute(
    forest: Forest, X: Matrix, bags: Bags, errors: Errors, groups: NDArray[np.int32], threads: int
) -> SumsByBatch:
    """See `Trees.permute`."""
    cells = Cells(X)
    sums_per_tree = errors.bands * (len(groups) + 1) * forest.n_channels
    most_trees = min(ROWS_PER_BATCH // bags.rows, SUMS_PER_BATCH // sums_per_tree)
    with Workers(threads) as workers:

        def work(trees: range) -> Sums:
            donors = _Donors(bags, trees, cells)
            part = take_trees(forest, trees)
            splits, rises = _Splits(part, cells, groups, donors), _Rises(part, errors, len(groups))
            for start in range(0, len(donors.rows), WALKERS_PER_PIECE):
                _permute_piece(splits, donors, rises, start, workers.check)
            return rises.sums

        yield from workers.map(work, list(batches(forest, NODES_PER_BATCH, most_trees)))


def shuffled(key: Keys, count: int) -> Indices:
    """A random place for each of `count` ranks: a Feistel network on a square that holds them."""
    side = isqrt(max(count - 1, 0)) + 1
    rounds = below(hash_of(hash_of(key, np.arange(SHUFFLE_ROUNDS))[:, None], np.arange(side)), side)
    wrapped = np.tile(np.arange(side), 2)
    high, low = np.repeat(np.arange(side), side), np.tile(np.arange(side), side)
    for steps in rounds:
        high, low = low, wrapped.take(high + steps.take(low))
    square = high * side + low
    places = square[:count].copy()
    while len(beyond := np.flatnonzero(places >= count)):
        places[beyond] = square.take(places.take(beyond))
    return places


class _Donors:
    """Each tree's out-of-bag rows, and the ring in which a row's donor lies `shift` places on."""

    def __init__(self, bags: Bags, trees: range, cells: Cells) -> None:
        self._keys = tree_keys(bags.seed, trees)
        rows = [np.flatnonzero(bag_counts(bags, tree) == 0) for tree in trees]
        self._counts = np.array([len(own) for own in rows])
        keys = hash_of(self._keys, SHUFFLE)[:, None]
        places = np.concatenate(list(map(shuffled, keys, self._counts.tolist())))

        self.rows = np.concatenate(rows)
        self.trees = np.repeat(np.arange(len(trees)), self._counts)
        self.offsets = cells.row_offsets(self.rows)
        # Each ring is laid out twice, so that no place needs wrapping.
        self.places = places + 2 * (self._counts.cumsum() - self._counts).take(self.trees)
        self.ring = np.empty(2 * len(self.rows), dtype=np.intp)
        self.ring[self.places] = self.offsets
        self.ring[self.places + self._counts.take(self.trees)] = self.offsets

    def shifts(self, trees: Indices, groups: Indices) -> Indices:
        """Zero, which makes a row its own donor, for features that are left alone."""
        hashes = hash_of(hash_of(self._keys, SHIFT).take(trees), groups)
        others = np.maximum(self._counts - 1, 0).take(trees)
        return (1 + below(hashes, others)) * (groups >= 0)


class _Splits:
    """Trees as tables by node: the splits, then the leaves, which are their own children."""

    def __init__(
        self, forest: Forest, cells: Cells, groups: NDArray[np.int32], donors: _Donors
    ) -> None:
        self.cells, self.count = cells, len(forest.feature)
        n_leaves, sizes = len(forest.leaf_rows), np.diff(forest.split_start)
        first_split, first_leaf = forest.split_start[:-1], self.count + forest.leaf_start[:-1]
        trees = np.repeat(np.arange(forest.n_trees), sizes)
        children = forest.children.astype(np.intp)
        as_splits, as_leaves = (
            first_split[trees, None] + children,
            first_leaf[trees, None] + ~children,
        )
        leaves = np.arange(self.count, self.count + n_leaves)

        def padded(of_splits: np.ndarray, of_leaves: float) -> np.ndarray:
            return np.concatenate([of_splits, np.full(n_leaves, of_leaves, dtype=of_splits.dtype)])

        self.roots = np.where(sizes > 0, first_split, first_leaf)
        self.children = np.append(np.where(children < 0, as_leaves, as_splits), leaves.repeat(2))
        self.column = padded(cells.column_offsets(forest.feature.astype(np.intp)), 0)
        self.group = padded(groups.take(forest.feature), -1)
        self.shift = padded(donors.shifts(trees, self.group[: self.count]), 0)
        self._threshold = padded(forest.threshold, np.inf)
        self._missing_right = padded(~forest.missing_left, False)

    def goes_right(self, nodes: Indices, places: Indices) -> NDArray[np.bool_]:
        """For the cells at these places: one for each node, or several rows of them."""
        values = self.cells.take(places.reshape(-1)).reshape(places.shape)
        right = values > self._threshold.take(nodes, mode="wrap")
        if self.cells.has_missing:
            right |= np.isnan(values) & self._missing_right.take(nodes, mode="wrap")
        return right

    def child(self, nodes: Indices, right: NDArray[np.bool_]) -> Indices:
        return self.children.take(nodes + nodes + right, mode="wrap")

    def walk(self, step: Callable[..., Indices], nodes: Indices, *carried: np.ndarray) -> Indices:
        """The leaves that walkers reach by repeating ``nodes = step(nodes, *carried)``."""
        ends, walkers = np.empty_like(nodes), np.arange(len(nodes))
        while len(nodes):
            nodes = step(nodes, *carried)
            moving = nodes < self.count
            if np.count_nonzero(moving) < MOVING_SHARE * len(nodes):
                ends[walkers] = nodes
                kept = moving.nonzero()[0]
                nodes, walkers = nodes.take(kept), walkers.take(kept)
                carried = tuple(array.take(kept) for array in carried)
        return ends - self.count


def _permute_piece(
    splits: _Splits, donors: _Donors, rises: _Rises, start: int, check: Callable[[], object]
) -> None:
    piece = slice(start, start + WALKERS_PER_PIECE)
    rows, trees = donors.rows[piece], donors.trees[piece]
    offsets, places = donors.offsets[piece], donors.places[piece]
    turns = []

    def follow_path(nodes: Indices, walkers: Indices, own: Indices, place: Indices) -> Indices:
        check()
        donor = donors.ring.take(place + splits.shift.take(nodes, mode="wrap"), mode="wrap")
        both = np.stack([own, donor])
        both += splits.column.take(nodes, mode="wrap")
        right, donor_right = splits.goes_right(nodes, both)
        turned = (right != donor_right).nonzero()[0]
        turns.append([array.take(turned) for array in (walkers, nodes, donor, donor_right)])
        return splits.child(nodes, right)

    def follow_detour(nodes: Indices, group: Indices, own: Indices, to_donor: Indices) -> Indices:
        check()
        cells = to_donor * (splits.group.take(nodes, mode="wrap") == group)
        cells += own
        cells += splits.column.take(nodes, mode="wrap")
        return splits.child(nodes, splits.goes_right(nodes, cells))

    leaves = splits.walk(follow_path, splits.roots[trees], np.arange(len(rows)), offsets, places)
    rises.add_weights(trees, rows)

    walkers, nodes, donor, right = map(np.concatenate, zip(*turns, strict=True))
    groups = splits.group.take(nodes)
    firsts = _first_turns(walkers, groups, rises.n_features)
    for part in np.array_split(firsts, 1 + len(firsts) // (2 * WALKERS_PER_PIECE)):
        who, group = walkers.take(part), groups.take(part)
        own, begin = offsets.take(who), splits.child(nodes.take(part), right.take(part))
        ends = splits.walk(follow_detour, begin, group, own, donor.take(part) - own)
        rises.add(trees.take(who), group, rows.take(who), leaves.take(who), ends)


def _first_turns(walkers: Indices, groups: NDArray[np.int32], n_features: int) -> Indices:
    """Where each pair of a walker and a group first occurs, ordered by walker."""
    bits = len(walkers).bit_length()
    packed = (walkers * n_features + groups) << bits | np.arange(len(walkers))
    packed.sort()
    is_first = np.diff(packed >> bits, prepend=-1) != 0
    return packed.compress(is_first) & ((1 << bits) - 1)


class _Rises:
    """The sums of one batch of trees."""

    def __init__(self, forest: Forest, errors: Errors, n_features: int) -> None:
        self._forest, self._errors, self.n_features = forest, errors, n_features
        shape = forest.n_trees, errors.bands, n_features + 1, forest.n_channels
        self.sums = np.zeros(shape, dtype=np.int64)
        if not errors.squared:
            classes = forest.leaf_class
            self._votes = np.repeat(classes[None, :], len(errors.n_classes), axis=0)
            self._votes[:, classes < 0] = errors.winners(forest.values)[~classes[classes < 0]].T

    def add_weights(self, trees: Indices, rows: Indices) -> None:
        groups = np.full(len(rows), self.n_features)
        for output in range(self._errors.y.shape[1]):
            self._add(trees, groups, rows, output, np.ones(len(rows)))

    def add(
        self, trees: Indices, groups: np.ndarray, rows: Indices, old: Indices, new: Indices
    ) -> None:
        """For rows that permuting a group has moved from the `old` leaves to the `new`."""
        errors = self._errors
        step = max(1, VALUES_PER_PIECE // (self._forest.n_channels if errors.squared else 1))
        measure = self._squared_rises if errors.squared else self._wrong_votes
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            y = errors.y.take(rows[part], axis=0)
            for output, rises in enumerate(measure(y, old[part], new[part])):
                changed = (rises != 0).nonzero()[0]
                terms = np.ldexp(rises.take(changed), -errors.exponent, dtype=np.float64)
                changed += start
                self._add(trees[changed], groups[changed], rows[changed], output, terms)

    def _wrong_votes(self, y: np.ndarray, old: Indices, new: Indices) -> Iterator[np.ndarray]:
        for votes, labels in zip(self._votes, y.T, strict=True):
            yield np.subtract(votes.take(old) == labels, votes.take(new) == labels, dtype=np.int8)

    def _squared_rises(self, y: np.ndarray, old: Indices, new: Indices) -> Iterator[np.ndarray]:
        before, after = self._forest.leaf_values(old), self._forest.leaf_values(new)
        if self._forest.is_classifier:
            labels, y = y, np.zeros_like(before)
            np.put_along_axis(y, labels, 1.0, axis=1)
        # Factored, because the two squares of an outlier's error would cancel.
        rises = (after - before) * ((after - y) + (before - y))
        return map(add_columns, np.split(rises, self._errors.channel_start[1:-1], axis=1))

    def _add(
        self, trees: Indices, groups: np.ndarray, rows: Indices, output: int, terms: Floats
    ) -> None:
        errors = self._errors
        if errors.weight is not None:
            terms = terms * errors.weight.take(rows)
        bands, amounts = errors.to_integers(terms)
        channels = errors.y[rows, output] if errors.n_classes else output
        _, n_bands, n_groups, n_channels = self.sums.shape
        places = ((trees * n_bands + bands) * n_groups + groups) * n_channels + channels
        np.add.at(self.sums.reshape(-1), places, amounts)
