"""The fitted trees as flat arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees laid end to end: S splits, each tree's in preorder, and L leaves, left to right.

    A tree has one more leaf than it has splits. Its root is split 0, or leaf 0 if it has no split.
    A channel is a class of any output, or a regression output.
    """

    split_start: NDArray[np.int64]
    """(trees + 1,) where each tree's splits begin."""
    feature: NDArray[np.int32]
    """(S,)"""
    threshold: NDArray[np.float64]
    """(S,) ``x <= threshold`` goes left."""
    missing_left: NDArray[np.bool_]
    """(S,)"""
    needs_float64: NDArray[np.bool_]
    """(S,) whether rounding X to float32 would send some of the split's own rows the other way."""
    children: NDArray[np.int32]
    """(S, 2) left and right, numbered within the tree: a split, or ``~leaf`` if negative."""
    leaf_rows: NDArray[np.int32]
    """(L,) distinct training rows."""
    leaf_weight: NDArray[np.int32] | NDArray[np.float64]
    """(L,) draws as int32 if the fit had no weights, else their weight as float64."""
    leaf_class: NDArray[np.int32]
    """(L,) a pure leaf's class, or ``~row`` of `values` if negative. Empty in a regressor."""
    leaf_impurity: NDArray[np.float64]
    """(L,) in a regressor. Empty in a classifier, whose values give it."""
    values: NDArray[np.float64]
    """(rows, channels) in leaf order: a regressor's means, or the class shares of mixed leaves.

    With several outputs every leaf of a classifier counts as mixed.
    """

    @property
    def n_trees(self) -> int:
        return len(self.split_start) - 1

    @property
    def n_channels(self) -> int:
        return self.values.shape[1]

    @property
    def is_classifier(self) -> bool:
        return len(self.leaf_class) > 0

    @property
    def leaf_start(self) -> NDArray[np.int64]:
        """(trees + 1,) where each tree's leaves begin."""
        return self.split_start + np.arange(self.n_trees + 1)

    def arrays(self) -> dict[str, np.ndarray]:
        """Every stored array, by field name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def leaf_values(self, leaves: NDArray[np.integer] | slice) -> NDArray[np.float64]:
        """(leaves, channels) values of the given leaves, numbered across the forest."""
        if not self.is_classifier:
            return self.values[leaves]
        classes = self.leaf_class[leaves]
        pure = classes >= 0
        values = np.zeros((len(classes), self.n_channels))
        values[pure, classes[pure]] = 1.0
        values[~pure] = self.values[~classes[~pure]]
        return values

    @staticmethod
    def concatenate(parts: Sequence[Forest]) -> Forest:
        """One forest of the parts' trees, in order."""
        if len(parts) == 1:
            return parts[0]
        arrays = {
            field.name: np.concatenate([getattr(part, field.name) for part in parts])
            for field in fields(Forest)
        }
        splits = np.concatenate([np.diff(part.split_start) for part in parts])
        arrays["split_start"] = np.concatenate([[0], np.cumsum(splits)])
        mixed = arrays["leaf_class"] < 0
        arrays["leaf_class"][mixed] = ~np.arange(np.count_nonzero(mixed), dtype=np.int32)
        return Forest(**arrays)
