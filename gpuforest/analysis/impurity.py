"""Feature importance by the decrease in impurity."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.analysis.nodes import Nodes, in_own_units, parts
from gpuforest.backends.interface import Criterion
from gpuforest.forest import Forest


def impurity_importances(
    forest: Forest, criterion: Criterion, n_outputs: int, n_features: int
) -> NDArray[np.float64]:
    """(features,) shares of each tree's decrease, averaged. All zero if no split gains anything."""
    importances = np.zeros(n_features)
    for part in parts(forest):
        nodes = Nodes(in_own_units(part))
        decreases = nodes.decreases(criterion, n_outputs)
        totals = np.bincount(nodes.tree, decreases, minlength=part.n_trees)
        shares = decreases / np.where(totals > 0, totals, 1).take(nodes.tree)
        importances += np.bincount(part.feature, shares, minlength=n_features)
    return importances / (importances.sum() or 1)
