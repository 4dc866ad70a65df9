"""What a loaded forest must satisfy before any walk or kernel may trust it."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest import limits
from gpuforest.forest import Forest
from gpuforest.slicing import batches

# The checks make a dozen passes, so they go in pieces that stay in cache.
NODES_PER_PIECE = 1 << 16


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise ValueError(complaint)


def require_shape(name: str, array: np.ndarray | None, *shape: int) -> None:
    """An absent array passes."""
    if array is not None:
        require(array.shape == shape, f"{name} has shape {array.shape}, where {shape} is needed")


def require_range(name: str, array: np.ndarray | None, low: float, high: float) -> None:
    """Both ends are allowed, and NaN is not. An absent array passes."""
    if array is not None and array.size:
        require(low <= array.min() and array.max() <= high, f"{name} is out of range")


def check_forest(
    forest: Forest, n_features: int, n_outputs: int, n_classes: int | None = None
) -> None:
    """ValueError unless this is a canonical forest; `n_classes` is their total over the outputs."""
    starts = forest.split_start
    require(starts.ndim == 1 and 2 <= len(starts) <= limits.MAX_TREES + 1, "no count of trees")
    require_range("split_start", starts, 0, forest.feature.size)
    require_range("the size of a tree", np.diff(starts), 0, limits.MAX_ROWS - 1)
    require(starts[0] == 0, "split_start does not begin at 0")
    n_splits = int(starts[-1])
    n_leaves = n_splits + forest.n_trees

    for name in ("feature", "threshold", "missing_left", "needs_float64"):
        require_shape(name, getattr(forest, name), n_splits)
    require_shape("children", forest.children, n_splits, 2)
    require_shape("leaf_rows", forest.leaf_rows, n_leaves)
    require_shape("leaf_weight", forest.leaf_weight, n_leaves)
    require_range("feature", forest.feature, 0, n_features - 1)
    require_range("threshold", forest.threshold, -np.inf, np.inf)
    require_range("leaf_rows", forest.leaf_rows, 1, limits.MAX_ROWS)
    floats = np.finfo(np.float64)
    require_range("leaf_weight", forest.leaf_weight, float(floats.smallest_subnormal), floats.max)

    if n_classes is None:
        require_shape("leaf_class", forest.leaf_class, 0)
        require_shape("leaf_impurity", forest.leaf_impurity, n_leaves)
        require_range("leaf_impurity", forest.leaf_impurity, 0, np.inf)
        require_shape("values", forest.values, n_leaves, n_outputs)
        require_range("values", forest.values, -floats.max, floats.max)
    else:
        require_shape("leaf_class", forest.leaf_class, n_leaves)
        require_shape("leaf_impurity", forest.leaf_impurity, 0)
        highest = n_classes - 1 if n_outputs == 1 else -1
        require_range("leaf_class", forest.leaf_class, -n_leaves, highest)
        rows = ~forest.leaf_class.compress(forest.leaf_class < 0)
        require(np.array_equal(rows, np.arange(len(rows))), "mixed leaves are out of order")
        require_shape("values", forest.values, len(rows), n_classes)
        require_range("values", forest.values, 0, 1 + 1e-9)

    for trees in batches(forest, NODES_PER_PIECE):
        part = starts[trees.start : trees.stop + 1]
        _check_order(forest.children[part[0] : part[-1]], part - part[0])


def _check_order(children: NDArray[np.int32], starts: NDArray[np.int64]) -> None:
    """Splits are in preorder and leaves run from left to right, so each node has one parent.

    By induction from the last split, the leaves below any split are consecutive and the splits
    below it follow it without a gap. It is then enough that each root spans its whole tree.
    """
    sizes = np.diff(starts)
    own, base = np.arange(len(children)), np.repeat(starts[:-1], sizes)
    left, right = children.T.astype(np.intp, order="C")
    within = own - base
    forward = ((left < 0) | (left == within + 1)) & ((right < 0) | (right > within))
    inside = np.maximum(left, right) < np.repeat(sizes, sizes)
    require((forward & inside).all(), "a child is out of range, or comes before its parent")

    # Where a child is a leaf, these stay on the split.
    to_left, to_right = np.maximum(own, base + left), np.maximum(own, base + right)
    first, last = ~left.take(_end_of_chain(to_left)), ~right.take(_end_of_chain(to_right))
    last_on_left = first + (left >= 0) * (last.take(to_left) - first)
    first_on_right = last + (right >= 0) * (first.take(to_right) - last)
    adjacent = first_on_right == last_on_left + 1
    follows = (right < 0) | (right == within + first_on_right - first)
    roots = starts[:-1][sizes > 0]
    whole = (first[roots] == 0) & (last[roots] == sizes[sizes > 0])
    require((adjacent & follows).all() and whole.all(), "the nodes are not a tree in preorder")


def _end_of_chain(step: NDArray[np.intp]) -> NDArray[np.intp]:
    """Where repeated steps come to rest. The stride doubles, so depth costs only its logarithm."""
    while not np.array_equal(further := step.take(step), step):
        step = further
    return step
