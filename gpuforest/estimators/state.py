"""Everything that a fit leaves behind, apart from the trees, as plain data."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.interface import Bags, Criterion
from gpuforest.inputs.schema import Schema
from gpuforest.inputs.targets import Classes


@dataclass(frozen=True, eq=False)
class FittedState:
    """With a `Forest` and the parameters, this is the whole model: see `BaseForest._adopt`."""

    schema: Schema
    n_outputs: int
    classes: Classes
    """Empty for a regressor."""
    criterion: Criterion
    bags: Bags
    """Of the newest trees; of every tree if there is a `fingerprint`."""
    fingerprint: str | None = None
    """Of the training data. None if the trees did not all draw from the same rows by `bags`."""
    sample_weight: NDArray[np.float64] | None = None
    """(rows,) as the user gave it."""
    class_weight: NDArray[np.float64] | None = None
    """(channels,) the weights that all trees share."""
    kept: NDArray[np.intp] | None = None
    """The rows of positive weight, which `bags` counts; None for all."""
    oob_values: NDArray[np.float64] | None = None
    """(rows, channels) out-of-bag predictions."""
    oob_score: float | None = None
