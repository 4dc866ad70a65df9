"""What a forest does not store: its inner nodes, derived from the leaves a level at a time."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special
from sklearn import get_config

from gpuforest.backends.interface import Criterion
from gpuforest.forest import Forest
from gpuforest.slicing import batches, take_trees

Indices = NDArray[np.intp]
Floats = NDArray[np.float64]

# Levels are scattered over a part's arrays, so a part should stay in cache.
NODES_PER_PART = 1 << 17
VALUES_PER_TILE = 1 << 21


def parts(forest: Forest) -> Iterator[Forest]:
    """The forest in pieces of the size that suits `Nodes`."""
    return (take_trees(forest, trees) for trees in batches(forest, NODES_PER_PART))


def in_own_units(forest: Forest) -> Forest:
    """The forest with each tree's values scaled to about 1, so their squares do not underflow."""
    if forest.is_classifier:
        return forest
    leaf_start = forest.leaf_start
    largest = np.maximum.reduceat(np.abs(forest.values).max(axis=1), leaf_start[:-1])
    exponent = np.repeat(np.frexp(largest)[1], np.diff(leaf_start))
    return replace(forest, values=np.ldexp(forest.values, -exponent[:, None]))


class Nodes:
    """A forest's nodes, numbered across its trees: the S splits first, and then the leaves."""

    def __init__(self, forest: Forest) -> None:
        self.forest = forest
        self.n_splits = len(forest.feature)
        self.n_nodes = self.n_splits + len(forest.leaf_rows)
        sizes = np.diff(forest.split_start)
        first_split, first_leaf = forest.split_start[:-1], self.n_splits + forest.leaf_start[:-1]

        self.tree = np.repeat(np.arange(forest.n_trees), sizes)
        """(S,) the tree of each split."""
        self.roots = np.where(sizes > 0, first_split, first_leaf)
        """(trees,)"""
        split_base, leaf_base = np.repeat(first_split, sizes), np.repeat(first_leaf, sizes)
        self.left, self.right = (
            split_base + child + (child < 0) * (leaf_base - split_base - child + ~child)
            for child in forest.children.T.astype(np.intp, order="C")
        )

    @cached_property
    def levels(self) -> list[Indices]:
        """The splits at each depth."""
        levels = []
        nodes = self.roots
        while len(splits := nodes.compress(nodes < self.n_splits)):
            levels.append(splits)
            nodes = np.concatenate([self.left.take(splits), self.right.take(splits)])
        return levels

    @cached_property
    def parent(self) -> Indices:
        """(nodes,) a root is its own parent."""
        parent = np.arange(self.n_nodes)
        parent[self.left] = parent[self.right] = np.arange(self.n_splits)
        return parent

    @cached_property
    def depth(self) -> Indices:
        """(nodes,)"""
        depth = np.zeros(self.n_nodes, dtype=np.intp)
        for level, splits in enumerate(self.levels, start=1):
            depth[self.left[splits]] = depth[self.right[splits]] = level
        return depth

    @cached_property
    def preorder(self) -> Indices:
        """(nodes,) each node's place when the trees are listed in turn, depth first."""
        leaves = _leaf_places(self.forest)
        is_split = np.ones(self.n_nodes, dtype=np.bool_)
        is_split[leaves] = False
        return np.concatenate([np.flatnonzero(is_split), leaves])

    @cached_property
    def rows(self) -> NDArray[np.int64]:
        """(nodes,) distinct training rows."""
        return self._add_up(self.forest.leaf_rows.astype(np.int64))

    @cached_property
    def weight(self) -> Floats:
        """(nodes,)"""
        return self._add_up(self.forest.leaf_weight.astype(np.float64))

    def value_tiles(self) -> Iterator[tuple[slice, Floats]]:
        """Some channels at a time, with every node's (nodes, channels) means or class shares."""
        heavy, light, light_share = self._sides
        n_channels = self.forest.n_channels
        width = max(1, VALUES_PER_TILE // self.n_nodes)
        steps = [(s, heavy.take(s), light.take(s), light_share.take(s)) for s in self.levels[::-1]]
        for start in range(0, n_channels, width):
            channels = slice(start, min(start + width, n_channels))
            values = self._leaf_tile(channels)
            for splits, heavier, lighter, share in steps:
                # A step from the heavier child is exact for equal values, whatever their offset.
                mean = values.take(heavier, axis=1)
                mean += (values.take(lighter, axis=1) - mean) * share
                values[:, splits] = mean
            yield channels, values.T

    def values(self, nodes: Indices) -> Floats:
        """(len(nodes), channels) means or class shares."""
        values = np.empty((len(nodes), self.forest.n_channels))
        for channels, tile in self.value_tiles():
            values[:, channels] = tile.T.take(nodes, axis=1).T
        return values

    def gains(self, criterion: Criterion, n_outputs: int) -> Floats:
        """(S,) a split's impurity less the weighted mean of its children's.

        It comes from the gap between the children's values, so nothing large is subtracted.
        """
        heavy, light, light_share = self._sides
        heavy_share = 1 - light_share
        gains = np.zeros(self.n_splits)
        for _, tile in self.value_tiles():
            heavier, lighter = tile.T.take(heavy, axis=1), tile.T.take(light, axis=1)
            gap = lighter - heavier
            if criterion in ("gini", "squared_error"):
                gains += heavy_share * light_share * (gap * gap / n_outputs).sum(axis=0)
                continue
            mean = tile.T[:, : self.n_splits]
            both = heavy_share * _divergence(heavier, mean, -light_share * gap)
            both += light_share * _divergence(lighter, mean, heavy_share * gap)
            gains += both / (n_outputs * np.log(2) if criterion == "entropy" else n_outputs)
        return gains

    def decreases(self, criterion: Criterion, n_outputs: int) -> Floats:
        """(S,) how much each split lowers the impurity of its whole tree."""
        share = self.weight[: self.n_splits] / self.weight.take(self.roots).take(self.tree)
        return share * self.gains(criterion, n_outputs)

    def impurity(self, criterion: Criterion, n_outputs: int) -> Floats:
        """(nodes,) as scikit-learn defines it."""
        heavy, light, light_share = self._sides
        gains = self.gains(criterion, n_outputs)
        impurity = np.concatenate([gains, _leaf_impurity(self.forest, criterion, n_outputs)])
        for splits in reversed(self.levels):
            share = light_share[splits]
            heavier, lighter = impurity[heavy[splits]], impurity[light[splits]]
            impurity[splits] += (1 - share) * heavier + share * lighter
        return impurity

    @cached_property
    def _sides(self) -> tuple[Indices, Indices, Floats]:
        """Each split's heavier child, its lighter child, and the lighter's share of the weight."""
        left_weight, right_weight = self.weight.take(self.left), self.weight.take(self.right)
        swap = (right_weight > left_weight) * (self.right - self.left)
        share = np.minimum(left_weight, right_weight) / self.weight[: self.n_splits]
        return self.left + swap, self.right - swap, share

    def _add_up(self, of_leaves: np.ndarray) -> np.ndarray:
        sums = np.concatenate([np.empty(self.n_splits, dtype=of_leaves.dtype), of_leaves])
        for splits in reversed(self.levels):
            sums[splits] = sums.take(self.left.take(splits)) + sums.take(self.right.take(splits))
        return sums

    def _leaf_tile(self, channels: slice) -> Floats:
        """(channels, nodes) with only the leaves filled in."""
        forest = self.forest
        values = np.empty((channels.stop - channels.start, self.n_nodes))
        leaves = values[:, self.n_splits :]
        if forest.is_classifier:
            leaves[:] = forest.leaf_class == np.arange(channels.start, channels.stop)[:, None]
            leaves[:, np.flatnonzero(forest.leaf_class < 0)] = forest.values[:, channels].T
        else:
            leaves[:] = forest.values[:, channels].T
        return values


def _divergence(child: Floats, parent: Floats, difference: Floats) -> Floats:
    """The sum over channels of `child * ln(child / parent) - difference`."""
    floats = np.finfo(np.float64)
    relative = difference / np.maximum(parent, floats.tiny + floats.tiny * np.abs(difference))
    logarithm = np.log1p(np.maximum(relative, floats.epsneg - 1))
    return np.maximum(child * logarithm - difference, 0).sum(axis=0)


def _leaf_impurity(forest: Forest, criterion: Criterion, n_outputs: int) -> Floats:
    if not forest.is_classifier:
        return forest.leaf_impurity
    shares = forest.values
    terms = shares * (1 - shares) if criterion == "gini" else special.entr(shares) / np.log(2)
    impurity = np.zeros(len(forest.leaf_class))
    impurity[forest.leaf_class < 0] = terms.sum(axis=1) / n_outputs
    return impurity


def _leaf_places(forest: Forest) -> Indices:
    """(L,) each leaf's place when the trees are listed in turn, depth first."""
    # A left leaf comes straight after its parent, and a right leaf straight after another leaf.
    left = forest.children[:, 0]
    parents = np.flatnonzero(left < 0)
    first_leaf = np.repeat(forest.leaf_start[:-1], np.diff(forest.split_start))
    splits_before = np.zeros(len(forest.leaf_rows), dtype=np.intp)
    splits_before[first_leaf.take(parents) + ~left.take(parents)] = parents + 1
    return np.maximum.accumulate(splits_before) + np.arange(len(splits_before))


def node_start(forest: Forest) -> NDArray[np.int64]:
    """(trees + 1,) how many nodes come before each tree."""
    return forest.split_start + forest.leaf_start


def preorder_ids(forest: Forest) -> Indices:
    """(L,) each leaf's number within its tree, in scikit-learn's depth-first numbering."""
    return _leaf_places(forest) - np.repeat(node_start(forest)[:-1], np.diff(forest.leaf_start))


def decision_path(
    forest: Forest, leaves: NDArray[np.integer]
) -> tuple[sparse.csr_matrix | sparse.csr_array, NDArray[np.int64]]:
    """The (rows, nodes) indicator of the nodes above the (rows, trees) leaves, and `node_start`."""
    indicators = [
        _paths(Nodes(take_trees(forest, trees)), leaves[:, trees.start : trees.stop])
        for trees in batches(forest, NODES_PER_PART)
    ]
    kind = sparse.csr_array if get_config()["sparse_interface"] == "sparray" else sparse.csr_matrix
    return kind(sparse.hstack(indicators, format="csr")), node_start(forest)


def _paths(nodes: Nodes, leaves: NDArray[np.integer]) -> sparse.csr_matrix:
    climbers = (nodes.n_splits + nodes.forest.leaf_start[:-1] + leaves).reshape(-1)
    depth = nodes.depth.take(climbers)
    ends = np.concatenate([[0], np.cumsum(depth + 1)])
    columns = np.empty(ends[-1], dtype=np.intp)
    starts = ends[:-1]
    while len(climbers):
        columns[starts + depth] = nodes.preorder.take(climbers)
        below_root = np.flatnonzero(depth)
        climbers = nodes.parent.take(climbers.take(below_root))
        starts, depth = starts.take(below_root), depth.take(below_root) - 1
    structure = (np.ones_like(columns), columns, ends[:: leaves.shape[1]].copy())
    return sparse.csr_matrix(structure, shape=(len(leaves), nodes.n_nodes))
