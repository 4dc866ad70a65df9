"""Grow a batch of trees together, a level at a time.

All the bags lie in one array of samples. A node is a run of it, and a split reorders its run in
place, left child first. So the finished array lists every leaf's samples from left to right.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.backends.cpu.buckets import thresholds
from gpuforest.backends.cpu.hashing import LEFT, RIGHT, ROOT, Keys, hash_of, tree_keys
from gpuforest.backends.cpu.leaves import LeafMaker
from gpuforest.backends.cpu.rectangles import COUNT_BITS, Block, pack_samples, similar_sizes
from gpuforest.backends.cpu.splitting import Splitter
from gpuforest.backends.cpu.summands import Observations
from gpuforest.backends.interface import Bags
from gpuforest.forest import Forest


class Nodes(NamedTuple):
    """Nodes that are still to be split."""

    start: NDArray[np.int64]
    size: NDArray[np.int64]
    tree: NDArray[np.int64]
    """Numbered within the batch."""
    key: Keys


class Splits(NamedTuple):
    """Nodes that have been split."""

    start: NDArray[np.int64]
    middle: NDArray[np.int64]
    stop: NDArray[np.int64]
    feature: NDArray[np.int64]
    left_code: np.ndarray
    """The highest code on the left."""
    right_code: np.ndarray
    """The lowest code on the right."""
    missing_left: NDArray[np.bool_]
    point: NDArray[np.float64]


Table = TypeVar("Table", Nodes, Splits)


def _select(table: Table, index: np.ndarray) -> Table:
    return table._make(column[index] for column in table)


def _concatenate(tables: Sequence[Table]) -> Table:
    return tables[0]._make(np.concatenate(column) for column in zip(*tables, strict=True))


class Batch:
    """Some consecutive trees while they grow. `first` is the first tree of the whole fit."""

    def __init__(
        self, splitter: Splitter, observations: Observations, bags: Bags, trees: range, first: int
    ) -> None:
        self._splitter, self._observations = splitter, observations
        self._rules = splitter.rules
        self._offset = trees.start - first
        bagged = [pack_samples(bag_counts(bags, tree)) for tree in trees]
        self._samples = np.concatenate(bagged)
        size = np.array([len(bag) for bag in bagged])
        keys = hash_of(tree_keys(bags.seed, trees), ROOT)
        self._roots = Nodes(np.cumsum(size) - size, size, np.arange(len(trees)), keys)
        self._bag_weight = np.zeros(len(trees))

    def grow(self, leaf_maker: LeafMaker) -> Forest:
        rules, lanes = self._rules, self._rules.max_features
        y = self._observations.y(self._samples >> COUNT_BITS)
        start = self._roots.start
        mixed = [np.minimum.reduceat(v, start) < np.maximum.reduceat(v, start) for v in y]
        frontier = self._still_open(self._roots, np.any(mixed, axis=0))
        del y

        nothing = np.empty(0, np.int64)
        splits = [Splits(*[nothing] * 6, np.empty(0, bool), np.empty(0))]
        for depth in range(rules.max_depth):
            if not len(frontier.size):
                break
            blocks = similar_sizes(frontier.size, lanes, self._splitter.block_cells)
            results = [self._split(_select(frontier, nodes), depth) for nodes in blocks]
            splits.append(_concatenate([made for made, _ in results]))
            frontier = _concatenate([children for _, children in results])
        return self._assemble(_concatenate(splits), leaf_maker)

    def _still_open(self, nodes: Nodes, mixed: NDArray[np.bool_]) -> Nodes:
        return _select(nodes, np.flatnonzero(mixed & (nodes.size >= self._rules.min_rows_to_split)))

    def _split(self, nodes: Nodes, depth: int) -> tuple[Splits, Nodes]:
        """Split a block of nodes. Returns the splits made, and the children still to be split."""
        codes = self._splitter.codes
        block = Block(self._samples, nodes.start, nodes.size, self._rules.max_features)
        y = self._observations.y(block.rows)
        summands = self._splitter.criterion.summands(block, y, nodes.tree + self._offset)
        weight = summands.weight.sum(axis=0, dtype=summands.weight.dtype)
        if depth == 0:
            self._bag_weight[nodes.tree] = np.ldexp(weight.astype(float), -summands.weight_scale)
        cuts = self._splitter.best_cuts(block, summands, nodes.key, self._bag_weight[nodes.tree])

        cells = codes.at(block.rows, cuts.feature)
        low = cells <= cuts.last_code.astype(cells.dtype)
        left_code = (cells * low).max(axis=0)
        right_code = (cells | low * codes.missing).min(axis=0)
        goes_left, saw_missing = low, np.zeros(len(weight), bool)
        if codes.has_missing:
            missing = cells == codes.missing
            goes_left, saw_missing = low | missing & cuts.missing_left, missing.any(axis=0)
        left_weight = (summands.weight * goes_left).sum(axis=0, dtype=weight.dtype)
        missing_left = np.where(saw_missing, cuts.missing_left, left_weight > weight - left_weight)

        made = cuts.score > -np.inf
        left_size = self._move(block, nodes.start, goes_left & block.real)
        right_size = self._move(block, nodes.start + left_size, ~goes_left & block.real)
        middle, stop = nodes.start + left_size, nodes.start + nodes.size
        splits = Splits(
            nodes.start, middle, stop, cuts.feature, left_code, right_code, missing_left, cuts.point
        )
        children = Nodes(
            np.concatenate([nodes.start, middle]),
            np.concatenate([left_size, right_size]),
            np.concatenate([nodes.tree, nodes.tree]),
            hash_of(nodes.key, [[LEFT], [RIGHT]]).ravel(),
        )
        mixed = [
            made & self._mixed(y, goes_left, nodes.start),
            made & self._mixed(y, ~goes_left, stop - 1),
        ]
        return _select(splits, np.flatnonzero(made)), self._still_open(
            children, np.concatenate(mixed)
        )

    def _move(self, block: Block, start: NDArray[np.int64], side: np.ndarray) -> NDArray[np.int64]:
        """Write one side of each node at `start`, keeping its order. Returns its size."""
        chosen = np.flatnonzero(side.T)
        bounds = chosen.searchsorted(np.arange(len(start) + 1) * block.width)
        size = bounds[1:] - bounds[:-1]
        places = np.repeat(start - bounds[:-1], size)
        places += np.arange(len(chosen))
        self._samples[places] = block.samples.T.take(chosen)
        return size

    def _mixed(self, y: list[np.ndarray], side: np.ndarray, member: np.ndarray) -> np.ndarray:
        """Whether the targets on one side differ from those of the sample at `member`."""
        reference = self._observations.y(self._samples[member] >> COUNT_BITS)
        differs = y[0] != reference[0]
        for values, own in zip(y[1:], reference[1:], strict=True):
            differs |= values != own
        return (differs & side).any(axis=0)

    def _assemble(self, splits: Splits, leaf_maker: LeafMaker) -> Forest:
        """Number splits and leaves from the runs that they cover."""
        # Parents were recorded before their children, so this is preorder.
        splits = _select(splits, np.argsort(splits.start, kind="stable"))
        leaf_start = np.sort(np.concatenate([self._roots.start, splits.middle]))
        leaf_number = np.empty(len(self._samples) + 1, np.int64)
        leaf_number[leaf_start] = np.arange(len(leaf_start))
        leaf_number[-1] = len(leaf_start)

        first_leaf = leaf_number[np.append(self._roots.start, -1)]
        trees = np.arange(len(self._roots.start))
        split_start = first_leaf - np.arange(len(first_leaf))
        tree = np.repeat(trees, np.diff(split_start))
        number = np.arange(len(tree)) - split_start[tree]
        start, middle, stop = (leaf_number[place] - first_leaf[tree] for place in splits[:3])
        # A subtree of n leaves has n - 1 splits.
        left = np.where(middle - start > 1, number + 1, ~start)
        right = np.where(stop - middle > 1, number + middle - start, ~middle)

        drawn = splits.point if self._rules.extra_trees else None
        leaf_tree = np.repeat(trees + self._offset, np.diff(first_leaf))
        return Forest(
            split_start=split_start,
            feature=splits.feature.astype(np.int32),
            threshold=thresholds(
                self._splitter.codes, splits.feature, splits.left_code, splits.right_code, drawn
            ),
            missing_left=splits.missing_left,
            children=np.stack([left, right], axis=1, dtype=np.int32),
            **leaf_maker.arrays(self._samples, leaf_start, leaf_tree),
        )
