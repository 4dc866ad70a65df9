"""The out-of-bag error after 1, 2, ... trees."""

from __future__ import annotations

import numpy as np

from gpuforest.backends.errors import Errors, Floats, add_columns
from gpuforest.backends.interface import Query, Trees
from gpuforest.inputs.matrix import Matrix


def error_curve(trees: Trees, matrix: Matrix, query: Query, errors: Errors) -> Floats:
    """(trees,) mean errors over the rows answered so far; NaN while there are none."""
    sums = trees.curve(matrix, query, errors).cumsum(axis=0)
    totals = add_columns(errors.to_floats(np.arange(errors.bands), sums[:, :-1]))
    counts = sums[:, -1] * (errors.y.shape[1] if errors.squared else 1)
    with np.errstate(invalid="ignore"):
        return np.ldexp(totals / counts, errors.exponent)
