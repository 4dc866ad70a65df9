"""Questions that a forest answers from the rows that each tree did not draw."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import Bunch

from gpuforest.analysis.curve import error_curve
from gpuforest.analysis.permutation import permutation_importance, plan_passes
from gpuforest.backends.errors import Errors
from gpuforest.estimators.base import BaseForest
from gpuforest.inputs.groups import feature_names, read_groups
from gpuforest.inputs.targets import channel_slices


class OutOfBag(BaseForest):
    """`oob_permutation_importance` and `oob_curve`."""

    def oob_permutation_importance(
        self, X: Any, y: Any, *, groups: Any = None, metric: str | None = None
    ) -> Bunch:
        """Measure how much each tree's out-of-bag error rises when a feature is permuted.

        Rows count by the fit's `sample_weight`, and several outputs are averaged.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)
            The training data, unchanged and in the same order.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The training targets.
        groups : dict or list of lists of columns, default=None
            Sets of columns to permute together, by name or position. The result then has an entry
            for each group, in place of one for each feature. Groups may overlap.
        metric : {"misclassification", "brier", "squared_error"}, default=None
            The error. By default, misclassification or squared error.

        Returns
        -------
        result : Bunch
            importances_mean, importances_std : ndarray of shape (n_features,)
                Over the trees.
            importances : ndarray of shape (n_features, n_estimators)
                NaN for a tree that has no out-of-bag row.
            feature_names : ndarray of shape (n_features,)
            metric : str
            class_importances_mean : ndarray of shape (n_features, n_classes)
                Of a classifier: the rise among the rows of each class, in the order of `classes_`.
                A list of them with several outputs.
        """
        state = self._fitted
        metrics = ("misclassification", "brier") if state.classes else ("squared_error",)
        metric = metrics[0] if metric is None else metric
        if metric not in metrics:
            raise ValueError(f"metric must be one of {metrics} for this model, not {metric!r}.")
        names, columns = (
            (feature_names(state.schema), None)
            if groups is None
            else read_groups(groups, state.schema)
        )
        data = self._training_data(X, y)
        weight = state.sample_weight
        if weight is not None and state.kept is not None:
            weight = weight[state.kept]
        n_classes = tuple(map(len, state.classes))
        errors = Errors.of(data.targets.y, n_classes, metric != "misclassification", weight)
        placement, matrix = self._place(data.matrix)
        passes = plan_passes(columns, state.schema.n_features)
        with self._progress(len(passes) * placement.trees.n_trees, "Permuting", "tree") as progress:
            found = permutation_importance(
                placement.trees, matrix, data.bags, errors, passes, progress
            )

        result = Bunch(
            importances_mean=found.mean,
            importances_std=found.std,
            importances=found.by_tree,
            feature_names=np.array(names, dtype=object),
            metric=metric,
        )
        if state.classes:
            by_output = [found.by_channel[:, part] for part in channel_slices(state.classes)]
            result.class_importances_mean = by_output if state.n_outputs > 1 else by_output[0]
        return result

    def oob_curve(self, X: Any, y: Any) -> np.ndarray:
        """Measure the out-of-bag error of the first 1, 2, ... trees.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)
            The training data, unchanged and in the same order.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            The training targets.

        Returns
        -------
        errors : ndarray of shape (n_estimators,)
            The share misclassified, or the mean squared error, among the rows that have been out
            of bag so far. As in `oob_score_`, every row of positive weight counts once.
        """
        data, state = self._training_data(X, y), self._fitted
        errors = Errors.of(data.targets.y, tuple(map(len, state.classes)), not state.classes)
        placement, matrix = self._place(data.matrix)
        query = replace(self._query(state), out_of_bag=data.bags)
        return error_curve(placement.trees, matrix, query, errors)
