"""Similar rows and outliers, for every forest."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_scalar

from gpuforest.analysis.proximity import nearest_rows, outlier_scores
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.placement import within_reach
from gpuforest.inputs.gpu import beside
from gpuforest.inputs.targets import encode_classes, read_outputs


class Proximity(BaseForest):
    """`proximities` and `outlier_scores`."""

    def proximities(self, X: Any, reference: Any = None, *, k: int = 10) -> tuple[Any, Any]:
        """Find the rows of a reference table that most often share a leaf with each row of X.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)
        reference : like X, of shape (n_reference, n_features), default=None
            The rows to search, such as the training data. None searches the other rows of X.
        k : int, default=10
            How many rows to find for each.

        Returns
        -------
        rows : array of shape (n_samples, k)
            Positions in the reference: the closest first, and the earlier on a tie.
        shares : array of shape (n_samples, k)
            The share of the trees in which the two rows meet. It is 0 for the rows that complete
            a list when fewer than k meet. Both are CuPy arrays if X is on a GPU.
        """
        matrix = self._matrix(X)
        placement, queries = self._place(matrix)
        searched = queries if reference is None else self._matrix(reference)
        check_scalar(k, "k", Integral, min_val=1)
        if k > (available := searched.shape[0] - (reference is None)):
            raise ValueError(f"k={k}, but there are only {available:,} rows to choose from.")
        with self._progress(matrix.shape[0], "Searching", "row") as progress:
            rows, shares = nearest_rows(
                placement.backend,
                placement.trees,
                None if reference is None else queries,
                within_reach(searched, placement.backend),
                int(k),
                progress,
            )
        return beside(rows, matrix.data), beside(shares, matrix.data)

    def outlier_scores(self, X: Any, y: Any = None) -> Any:
        """Score how rarely each row shares a leaf with the other rows of its class in X.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or (n_samples, n_outputs), default=None
            The class labels, for a classifier. A regressor takes none, and compares all rows.

        Returns
        -------
        scores : array of shape (n_samples,)
            Breiman's score, in median deviations above the class's median. Higher is stranger.
            A CuPy array if X is on a GPU.
        """
        matrix = self._matrix(X)
        placement, reachable = self._place(matrix)
        rows = matrix.shape[0]
        if is_classifier(self):
            labels = encode_classes(read_outputs(y, rows))[0]
            groups = labels[:, 0]
            if labels.shape[1] > 1:
                groups = np.unique(labels, axis=0, return_inverse=True)[1].ravel().astype(np.int32)
        elif y is None:
            groups = np.zeros(rows, np.int32)
        else:
            raise ValueError("A regressor has no classes, so its outlier_scores takes no y.")
        with self._progress(rows, "Scoring", "row") as progress:
            scores = outlier_scores(placement.backend, placement.trees, reachable, groups, progress)
        return beside(scores, matrix.data)
