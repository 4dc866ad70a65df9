"""Grow a batch of trees together, a frontier of nodes at a time.

All the bags lie in one array of samples. A node is a run of it, and a split reorders its run in
place, left child first. So the finished array lists every leaf's samples from left to right.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.bagging import bag_counts
from gpuforest.backends.cpu.hashing import LEFT, RIGHT, ROOT, Keys, hash_of, tree_keys
from gpuforest.backends.cpu.leaves import LeafMaker
from gpuforest.backends.cpu.rectangles import Block, Samples, similar_sizes
from gpuforest.backends.cpu.sparse_splitting import SparseSearch
from gpuforest.backends.cpu.splitting import Cuts, Search, Splitter
from gpuforest.backends.cpu.summands import Observations
from gpuforest.backends.cpu.thresholds import place_thresholds
from gpuforest.backends.interface import Bags
from gpuforest.forest import Forest


class Nodes(NamedTuple):
    """Nodes that are still to be split."""

    start: NDArray[np.int64]
    size: NDArray[np.int64]
    tree: NDArray[np.int64]
    """Numbered within the batch."""
    key: Keys
    depth: NDArray[np.int64]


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


# Nodes this many times smaller than the largest are set aside, so that planning need not sort them.
SIZES_IN_PLAY = 8
NODES_WORTH_SETTING_ASIDE = 256

NO_SPLITS = Splits._make(np.empty(0, dtype) for dtype in [int] * 6 + [bool, float])

Table = TypeVar("Table", Nodes, Splits)


def _select(table: Table, index: np.ndarray) -> Table:
    return type(table)(*(column.take(index) for column in cast(Any, table)))


def _concatenate(tables: Sequence[Table]) -> Table:
    return type(tables[0])(*map(np.concatenate, zip(*tables, strict=True)))


class Batch:
    """Some consecutive trees while they grow. `first` is the first tree of the whole fit."""

    def __init__(
        self, splitter: Splitter, observations: Observations, bags: Bags, trees: range, first: int
    ) -> None:
        self._splitter, self._observations = splitter, observations
        self._rules = splitter.rules
        self._offset = trees.start - first

        def bagged() -> Iterator[NDArray[np.int64]]:
            for tree in trees:
                splitter.check()
                yield bag_counts(bags, tree)

        self._samples = samples = Samples(bagged())
        size = samples.bag_size
        start = np.cumsum(size) - size
        self._roots = Nodes(
            start,
            size,
            tree=np.arange(len(trees)),
            key=hash_of(tree_keys(bags.seed, trees), ROOT),
            depth=np.zeros_like(size),
        )
        self._bag_weight = np.zeros(len(trees))

    def grow(self, leaf_maker: LeafMaker) -> Forest:
        samples = self._samples
        mixed = self._observations.differ(samples.rows(samples.packed), self._roots.start)
        frontier, splits = self._still_open(self._roots, mixed), [NO_SPLITS]
        while len(frontier.size):
            if len(frontier.size) < NODES_WORTH_SETTING_ASIDE:
                frontier = self._advance(frontier, splits)
                continue
            floor, aside = frontier.size.max() // SIZES_IN_PLAY, []
            while frontier.size.max(initial=0) > 2 * floor:
                small = frontier.size <= floor
                aside.append(_select(frontier, np.flatnonzero(small)))
                frontier = self._advance(_select(frontier, np.flatnonzero(~small)), splits)
            frontier = _concatenate([frontier, *aside])
        return self._assemble(_concatenate(splits), leaf_maker)

    def _still_open(self, nodes: Nodes, mixed: NDArray[np.bool_]) -> Nodes:
        rules = self._rules
        allowed = (nodes.size >= rules.min_rows_to_split) & (nodes.depth < rules.max_depth)
        return _select(nodes, np.flatnonzero(allowed & mixed))

    def _advance(self, frontier: Nodes, splits: list[Splits]) -> Nodes:
        """Split the largest nodes and any that fill a block. The rest wait for more to join."""
        splitter = self._splitter
        parts: list[Nodes] = []
        waiting = []
        blocks = similar_sizes(
            frontier.size, splitter.cells_per_row, splitter.block_cells, splitter.most_nodes
        )
        for members, worthwhile in blocks:
            if worthwhile or not parts:
                made, children = self._split(_select(frontier, members))
                splits.append(made)
                parts.append(children)
            else:
                waiting.append(members)
        if waiting:
            parts.append(_select(frontier, np.concatenate(waiting)))
        return _concatenate(parts)

    def _split(self, nodes: Nodes) -> tuple[Splits, Nodes]:
        """Split a block of nodes. Returns the splits made, and the children that are still open."""
        observations = self._observations
        lanes = self._splitter.cells_per_row(int(nodes.size[0]))
        block = Block(self._samples, nodes.start, nodes.size, lanes)
        y = observations.y(block.rows)
        summands = self._splitter.criterion.summands(block, y, nodes.tree + self._offset)
        weight = summands.weight.sum(axis=0, dtype=summands.weight.dtype)
        if (roots := nodes.depth == 0).any():
            unscaled = np.ldexp(weight.astype(np.float64), -summands.weight_scale)
            self._bag_weight[nodes.tree[roots]] = unscaled[roots]
        bag_weight = self._bag_weight[nodes.tree]
        search = Search if self._splitter.entries is None else SparseSearch
        cuts = search(self._splitter, block, summands, nodes.key, bag_weight).best_cuts()

        goes_left = cuts.goes_left
        left_weight = (summands.weight * goes_left).sum(axis=0, dtype=weight.dtype)
        routing = self._routing(cuts, left_is_heavier=left_weight > weight - left_weight)
        left_size = block.partition(goes_left)
        middle, stop = nodes.start + left_size, nodes.start + nodes.size
        splits = Splits(nodes.start, middle, stop, cuts.feature, *routing, cuts.point)
        made = cuts.score > -np.inf
        mixed = [
            made & observations.mixed(y, side, self._samples.rows(self._samples.packed[member]))
            for side, member in [(goes_left, nodes.start), (~goes_left, stop - 1)]
        ]
        children = Nodes(
            np.concatenate([nodes.start, middle]),
            np.concatenate([left_size, stop - middle]),
            np.concatenate([nodes.tree] * 2),
            hash_of(nodes.key, [[LEFT], [RIGHT]]).ravel(),
            np.concatenate([nodes.depth + 1] * 2),
        )
        children = self._still_open(children, np.concatenate(mixed))
        return splits if made.all() else _select(splits, np.flatnonzero(made)), children

    def _routing(
        self, cuts: Cuts, left_is_heavier: NDArray[np.bool_]
    ) -> tuple[np.ndarray, np.ndarray, NDArray[np.bool_]]:
        """The codes on either side of each cut, and whether missing values go left."""
        codes = self._splitter.codes
        left_codes, missing_left = cuts.codes * cuts.goes_left, left_is_heavier
        if codes.has_missing:
            missing = cuts.codes == codes.missing
            went_left = (missing & cuts.goes_left).any(axis=0)
            missing_left = np.where(missing.any(axis=0), went_left, left_is_heavier)
            left_codes *= ~missing
        right_codes = cuts.codes | cuts.goes_left * codes.missing
        return left_codes.max(axis=0), right_codes.min(axis=0), missing_left

    def _assemble(self, splits: Splits, leaf_maker: LeafMaker) -> Forest:
        """Number splits and leaves from the runs that they cover."""
        # Parents were recorded before their children, so this is preorder.
        splits = _select(
            splits, np.sort(splits.start << 32 | np.arange(len(splits.start))) & 0xFFFFFFFF
        )
        leaf_start = np.sort(np.concatenate([self._roots.start, splits.middle]))
        leaf_number = np.empty(len(self._samples.packed) + 1, np.int64)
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
            **place_thresholds(
                self._splitter.codes, splits.feature, splits.left_code, splits.right_code, drawn
            ),
            missing_left=splits.missing_left,
            children=np.stack([left, right], axis=1, dtype=np.int32),
            **leaf_maker.arrays(self._samples, leaf_start, leaf_tree),
        )
