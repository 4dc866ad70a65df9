"""Rows walked down the trees, a level at a time, on the forest's own arrays.

A walker is one row in one tree. Nothing is prepared beforehand, so the cost follows the number of
walkers and not the size of the forest. For many rows, packing.py is faster.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.reading import Block, Indices, SparseCells
from gpuforest.backends.cpu.workers import carry_on
from gpuforest.forest import Forest

# Below this many walkers, NumPy's cost per call outweighs Python's cost per step.
FEW_WALKERS = 40
# Finished walkers idle until only this share still moves: dropping them costs as much as a step.
MOVING_SHARE = 0.6


def descend(
    forest: Forest, splits: Indices, values: NDArray[np.floating], has_missing: bool = True
) -> NDArray[np.int32]:
    """The child that each value takes at each split, which is numbered across the forest."""
    right = values > forest.threshold.take(splits)
    if has_missing:
        right |= np.isnan(values) & ~forest.missing_left.take(splits)
    return forest.children.take(splits + splits + right)


def walk(
    forest: Forest,
    block: Block,
    rows: Indices,
    trees: Indices,
    start: NDArray[np.integer] | None = None,
    check: Callable[[], object] = carry_on,
) -> NDArray[np.int32]:
    """The leaf that each of the block's `rows` reaches in each of `trees`, numbered within it.

    The two arrays are broadcast. `start` has the result's shape and gives the node where each
    walker begins, in the form of `Forest.children`; by default that is the root. `check` is called
    at each level, and may raise to end the walk.
    """
    base = forest.split_start.take(trees)
    if start is None:
        start = (forest.split_start.take(trees + 1) > base) - 1
    few = 0 if isinstance(block.cells, SparseCells) else FEW_WALKERS
    pairs = np.broadcast(rows * block.width, base, start)
    if 0 < pairs.size <= few:
        return np.array(_walk_one_by_one(forest, block, pairs), dtype=np.int32).reshape(pairs.shape)

    zeros = np.zeros(pairs.shape, dtype=np.intp)
    nodes = (zeros + start).astype(np.int32).reshape(-1)
    walkers = (nodes >= 0).nonzero()[0]
    base = (zeros + base).take(walkers)
    offset = (zeros + rows * block.width).take(walkers)
    splits = base + nodes.take(walkers)
    while len(walkers) > few:
        check()
        values = block.cells.take(offset + forest.feature.take(splits))
        child = descend(forest, splits, values, block.has_missing)
        # Splits are in preorder and leaves are negative, so a finished walker stays where it is.
        splits = np.maximum(splits, base + child)
        moving = child >= 0
        if np.count_nonzero(moving) < MOVING_SHARE * len(walkers):
            nodes[walkers] = child
            kept = moving.nonzero()[0]
            walkers, base, offset, splits = (a.take(kept) for a in (walkers, base, offset, splits))
    leaves = ~nodes
    if len(walkers):
        rest = np.broadcast(offset, base, splits - base)
        leaves[walkers] = _walk_one_by_one(forest, block, rest)
    return leaves.reshape(pairs.shape)


def _walk_one_by_one(forest: Forest, block: Block, walkers: Iterable[Any]) -> list[int]:
    """The leaf for each offset of a row, first split of a tree, and node within that tree."""
    assert not isinstance(block.cells, SparseCells)
    # Memory views give Python's numbers, which are quick to index with and compare as float64.
    cells, feature, threshold = block.cells.data, forest.feature.data, forest.threshold.data
    missing_left, children = forest.missing_left.data, forest.children.data
    leaves = []
    for walker in walkers:
        offset, base, node = map(int, walker)
        while node >= 0:
            split = base + node
            value = cells[offset + feature[split]]
            left = value <= threshold[split] or (value != value and missing_left[split])
            node = children[split, 0 if left else 1]
        leaves.append(~node)
    return leaves
