"""`max_leaf_nodes` and `ccp_alpha`, applied to grown trees."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.analysis.nodes import Floats, Indices, Nodes, in_own_units, parts
from gpuforest.backends.interface import Criterion
from gpuforest.forest import Forest

Mask = NDArray[np.bool_]


def prune(
    forest: Forest,
    criterion: Criterion,
    n_outputs: int,
    max_leaf_nodes: int | None,
    ccp_alpha: float,
) -> Forest:
    """Keep the splits that best-first growth would make, then prune them by cost-complexity."""
    if max_leaf_nodes is None and ccp_alpha == 0:
        return forest
    pruned = []
    for part in parts(forest):
        if max_leaf_nodes is not None and np.diff(part.split_start).max() >= max_leaf_nodes:
            nodes = Nodes(in_own_units(part))
            kept = _best_first(nodes, nodes.decreases(criterion, n_outputs), max_leaf_nodes - 1)
            part = _keep(Nodes(part), kept, criterion, n_outputs)
        if ccp_alpha > 0:
            nodes = Nodes(part)
            kept = _worth_their_cost(nodes, nodes.decreases(criterion, n_outputs) - ccp_alpha)
            part = _keep(nodes, kept, criterion, n_outputs)
        pruned.append(part)
    return Forest.concatenate(pruned)


def _best_first(nodes: Nodes, decreases: Floats, most_splits: int) -> Mask:
    """The splits made by always taking the best open one; on a tie, the first in preorder.

    A split's turn is set by the worst split on its path, its bottleneck. Those with one bottleneck
    are made in a run, so only the run in which a tree's budget ends has to be looked at again.
    """
    rank = np.empty(nodes.n_splits, dtype=np.intp)
    rank[np.lexsort((-decreases, nodes.tree))] = np.arange(nodes.n_splits)
    n_trees = nodes.forest.n_trees
    budget = np.full(n_trees, most_splits)
    kept = np.zeros(nodes.n_splits, dtype=np.bool_)
    undecided = np.arange(nodes.n_splits)
    while len(undecided):
        trees, own_rank = nodes.tree[undecided], rank[undecided]
        bottleneck = _path_maximum(own_rank, _parents_among(nodes, undecided))

        # Ranks rise from tree to tree, so sorting leaves each tree's entries in the same places.
        counts = np.bincount(trees, minlength=n_trees)
        crowded = counts > budget
        last_run = np.full(n_trees, nodes.n_splits)
        last_run[crowded] = np.sort(bottleneck)[(np.cumsum(counts) - counts + budget)[crowded]]

        made = bottleneck < last_run[trees]
        budget -= np.bincount(trees[made], minlength=n_trees)
        in_last_run = (bottleneck == last_run[trees]) & (budget[trees] > 0)
        opens_run = in_last_run & (own_rank == bottleneck)
        budget[trees[opens_run]] -= 1
        kept[undecided[made | opens_run]] = True
        undecided = undecided[in_last_run & ~opens_run]
    return kept


def _parents_among(nodes: Nodes, splits: Indices) -> Indices:
    """Where each split's parent is in the ascending `splits`; its own place if it is not there."""
    parents = nodes.parent[splits]
    places = splits.searchsorted(parents)
    return np.where(splits[places] == parents, places, np.arange(len(splits)))


def _path_maximum(values: Indices, above: Indices) -> Indices:
    """The largest value between each node and its root, by doubling the reach of `above`."""
    while True:
        values = np.maximum(values, values.take(above))
        further = above.take(above)
        if np.array_equal(further, above):
            return np.maximum(values, values.take(above))
        above = further


def _worth_their_cost(nodes: Nodes, profits: Floats) -> Mask:
    """The smallest subtree with the greatest total profit, which is where weakest links lead."""
    best = np.zeros(nodes.n_nodes)
    for splits in reversed(nodes.levels):
        below = best[nodes.left[splits]] + best[nodes.right[splits]]
        best[splits] = np.maximum(profits[splits] + below, 0)
    kept = best[: nodes.n_splits] > 0
    for splits in nodes.levels[1:]:
        kept[splits] &= kept[nodes.parent[splits]]
    return kept


def _keep(nodes: Nodes, kept: Mask, criterion: Criterion, n_outputs: int) -> Forest:
    """The forest of the kept splits, whose ancestors must be kept too."""
    forest = nodes.forest
    splits = np.flatnonzero(kept)
    children = np.stack([nodes.left[splits], nodes.right[splits]], axis=1)
    leaves = np.setdiff1d(np.append(children, nodes.roots), splits, assume_unique=True)
    leaves = leaves[np.argsort(nodes.preorder[leaves])]

    split_start = splits.searchsorted(forest.split_start)
    sizes = np.diff(split_start)
    leaf_start = split_start[:-1] + np.arange(forest.n_trees)
    number = np.empty(nodes.n_nodes, dtype=np.int32)
    number[splits] = np.arange(len(splits)) - np.repeat(split_start[:-1], sizes)
    number[leaves] = ~(np.arange(len(leaves)) - np.repeat(leaf_start, sizes + 1))

    if forest.is_classifier:
        leaf_class = np.append(np.full(nodes.n_splits, -1, np.int32), forest.leaf_class)[leaves]
        mixed = leaf_class < 0
        leaf_class[mixed] = ~np.arange(np.count_nonzero(mixed))
        values, impurity = nodes.values(leaves[mixed]), forest.leaf_impurity
    else:
        leaf_class = forest.leaf_class
        values, impurity = nodes.values(leaves), nodes.impurity(criterion, n_outputs)[leaves]
    return Forest(
        split_start=split_start.astype(np.int64),
        feature=forest.feature[splits],
        threshold=forest.threshold[splits],
        missing_left=forest.missing_left[splits],
        needs_float64=forest.needs_float64[splits],
        children=number[children],
        leaf_rows=nodes.rows[leaves].astype(np.int32),
        leaf_weight=nodes.weight[leaves].astype(forest.leaf_weight.dtype.name),
        leaf_class=leaf_class,
        leaf_impurity=impurity,
        values=values,
    )
