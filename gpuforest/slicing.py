"""Runs of a forest's trees, so that work on its nodes can go a bounded piece at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuforest.forest import Forest


def batches(
    forest: Forest, most_nodes: int, most_trees: int | None = None, within: range | None = None
) -> Iterator[range]:
    """Consecutive runs of trees, each as long as the bounds allow, and of one tree at least."""
    within = range(forest.n_trees) if within is None else within
    node_start = forest.split_start + forest.leaf_start
    start = within.start
    while start < within.stop:
        fitting = int(node_start.searchsorted(node_start[start] + most_nodes, side="right")) - 1
        stop = min(fitting, within.stop, within.stop if most_trees is None else start + most_trees)
        stop = max(stop, start + 1)
        yield range(start, stop)
        start = stop


def take_trees(forest: Forest, trees: range) -> Forest:
    """A forest of these consecutive trees, made of views where it can be."""
    starts = forest.split_start[trees.start : trees.stop + 1]
    splits = slice(starts[0], starts[-1])
    leaves = slice(starts[0] + trees.start, starts[-1] + trees.stop)
    leaf_class, value_rows = forest.leaf_class[leaves], leaves
    if forest.is_classifier:
        mixed = leaf_class < 0
        first = ~leaf_class[mixed.argmax()] if mixed.any() else np.int32(0)
        value_rows = slice(first, first + np.count_nonzero(mixed))
        leaf_class = leaf_class + mixed * first
    return Forest(
        split_start=starts - starts[0],
        feature=forest.feature[splits],
        threshold=forest.threshold[splits],
        missing_left=forest.missing_left[splits],
        needs_float64=forest.needs_float64[splits],
        children=forest.children[splits],
        leaf_rows=forest.leaf_rows[leaves],
        leaf_weight=forest.leaf_weight[leaves],
        leaf_class=leaf_class,
        leaf_impurity=forest.leaf_impurity[leaves],
        values=forest.values[value_rows],
    )
