"""Flat trees as scikit-learn's own, which is the form that other tools read."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self, overload

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.tree._tree import NODE_DTYPE, TREE_LEAF, TREE_UNDEFINED, Tree
from sklearn.utils import Tags

from gpuforest.analysis.nodes import NODES_PER_PART, Nodes, node_start
from gpuforest.backends.interface import Criterion
from gpuforest.forest import Forest
from gpuforest.inputs.containers import open_features
from gpuforest.inputs.gpu import on_host
from gpuforest.inputs.schema import Schema
from gpuforest.slicing import batches, take_trees

# In long float64 data, a lower share of a feature's splits can need float64 by chance.
SHARE_TO_REFUSE = 0.25


@dataclass(frozen=True, eq=False, repr=False)
class LazyTrees(Sequence[BaseEstimator]):
    """A forest's trees as fitted scikit-learn trees, each made when it is asked for."""

    forest: Forest
    template: BaseEstimator
    """An unfitted tree with the right parameters."""
    criterion: Criterion
    schema: Schema
    max_features: int
    n_classes: tuple[int, ...]
    """Of each output; 1 in a regressor."""
    hard_votes: bool

    def __len__(self) -> int:
        return self.forest.n_trees

    def __repr__(self) -> str:
        return f"<{len(self)} {type(self.template).__name__} trees>"

    @overload
    def __getitem__(self, index: int) -> BaseEstimator: ...
    @overload
    def __getitem__(self, index: slice) -> list[BaseEstimator]: ...
    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return [self[tree] for tree in chosen]
        self._check_precision(take_trees(self.forest, range(chosen, chosen + 1)))
        return next(self._convert(range(chosen, chosen + 1)))

    def __iter__(self) -> Iterator[BaseEstimator]:
        self._check_precision(self.forest)
        for trees in batches(self.forest, NODES_PER_PART):
            yield from self._convert(trees)

    def _check_precision(self, forest: Forest) -> None:
        features, affected = np.unique(forest.feature[forest.needs_float64], return_counts=True)
        if not len(features):
            return
        splits = np.bincount(forest.feature)[features]
        labels = self.schema.labels or range(self.schema.n_features)
        columns = ", ".join(
            f"column {labels[feature]!r} ({some:,} of its {total:,} splits)"
            for feature, some, total in zip(features, affected, splits, strict=True)
        )
        message = (
            "scikit-learn casts X to float32, which merges values that splits keep apart in "
            f"{columns}, so its predictions for such values would differ. Before fitting, subtract "
            "an offset from such a column, rescale it, or cast it to float32."
        )
        if (affected / splits).max() >= SHARE_TO_REFUSE:
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)

    def _convert(self, trees: range) -> Iterator[BaseEstimator]:
        part = take_trees(self.forest, trees)
        nodes, starts = Nodes(part), node_start(part)
        order = np.empty(nodes.n_nodes, dtype=np.intp)
        order[nodes.preorder] = np.arange(nodes.n_nodes)
        records, values = self._records(nodes).take(order), self._values(nodes, order)
        depths = np.maximum.reduceat(nodes.depth[order], starts[:-1])
        for start, stop, depth in zip(starts[:-1], starts[1:], depths, strict=True):
            tree = Tree(self.schema.n_features, self._class_counts, len(self.n_classes))
            arrays = {"nodes": records[start:stop], "values": values[start:stop]}
            tree.__setstate__({"max_depth": depth, "node_count": stop - start, **arrays})
            yield self._estimator(tree)

    @cached_property
    def _class_counts(self) -> np.ndarray:
        return np.array(self.n_classes, dtype=np.intp)

    def _records(self, nodes: Nodes) -> np.ndarray:
        forest = nodes.forest
        records = np.zeros(nodes.n_nodes, dtype=NODE_DTYPE)
        records["impurity"] = nodes.impurity(self.criterion, len(self.n_classes))
        records["n_node_samples"] = nodes.rows
        records["weighted_n_node_samples"] = nodes.weight
        splits, leaves = records[: nodes.n_splits], records[nodes.n_splits :]
        first_node = node_start(forest)[nodes.tree]
        splits["left_child"] = nodes.preorder[nodes.left] - first_node
        splits["right_child"] = nodes.preorder[nodes.right] - first_node
        splits["feature"] = forest.feature
        splits["threshold"] = forest.threshold
        splits["missing_go_to_left"] = forest.missing_left
        leaves["left_child"] = leaves["right_child"] = TREE_LEAF
        leaves["feature"] = leaves["threshold"] = TREE_UNDEFINED
        return records

    def _values(self, nodes: Nodes, order: np.ndarray) -> np.ndarray:
        """(nodes, outputs, most classes)"""
        channels = np.split(nodes.values(order), np.cumsum(self.n_classes)[:-1], axis=1)
        values = np.zeros((len(order), len(self.n_classes), max(self.n_classes)))
        for output, part in enumerate(channels):
            values[:, output, : part.shape[1]] = part
        if self.hard_votes:
            leaves = order >= nodes.n_splits
            winners = values[leaves].argmax(axis=2, keepdims=True)
            values[leaves] = winners == np.arange(values.shape[2])
        return values

    def _estimator(self, tree: Tree) -> BaseEstimator:
        estimator = clone(self.template)
        estimator.tree_ = tree
        estimator.n_features_in_ = self.schema.n_features
        estimator.n_outputs_ = len(self.n_classes)
        estimator.max_features_ = self.max_features
        if self.forest.is_classifier:
            # Inside scikit-learn's forests too, a tree's classes are positions in the forest's.
            classes = [np.arange(count, dtype=np.float64) for count in self.n_classes]
            several = len(classes) > 1
            estimator.classes_ = classes if several else classes[0]
            estimator.n_classes_ = tree.n_classes.copy() if several else tree.n_classes[0]
        return estimator


class ColumnEncoder(TransformerMixin, BaseEstimator):
    """Turns categories, times and long integers into the numbers that the trees were grown on."""

    def __init__(self, schema: Schema) -> None:
        self.schema = schema

    def fit(self, X: Any, y: Any = None) -> Self:
        """The encodings are those of the exported model, and stay as they are."""
        return self

    def transform(self, X: Any) -> Any:
        source = open_features(X)
        self.schema.check(source, type(self).__name__)
        return on_host(self.schema.encode(source).data)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Each column stays one feature, under its own name."""
        names = self.schema.labels if input_features is None else input_features
        if names is None:
            names = [f"x{index}" for index in range(self.n_features_in_)]
        return np.array(names, dtype=object)

    @property
    def n_features_in_(self) -> int:
        return self.schema.n_features

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
