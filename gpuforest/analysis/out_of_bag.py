"""Predictions for the training rows, each by the trees that did not draw it."""

from __future__ import annotations

import warnings
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.interface import Query, Trees
from gpuforest.inputs.gpu import on_host
from gpuforest.inputs.matrix import Matrix


def predict(trees: Trees, matrix: Matrix, query: Query) -> NDArray[np.float64]:
    """(rows, channels) for every row of the user's X, on the host; NaN if never out of bag."""
    values = on_host(trees.predict(matrix, query))
    if matrix.kept is None:
        return values
    everything = np.empty((matrix.data.shape[0], values.shape[1]))
    everything[matrix.kept] = values
    # Rows of weight zero are out of every bag.
    dropped = np.delete(np.arange(len(everything)), matrix.kept)
    by_all_trees = replace(query, out_of_bag=None)
    everything[dropped] = on_host(trees.predict(replace(matrix, kept=dropped), by_all_trees))
    return everything


def answered(
    y: np.ndarray, values: NDArray[np.float64], kept: NDArray[np.intp] | None
) -> tuple[np.ndarray, NDArray[np.float64]]:
    """The targets and predictions to score: those of the kept rows that were ever out of bag."""
    if kept is not None:
        values = values[kept]
    never = np.isnan(values[:, 0])
    if not never.any():
        return y, values
    warnings.warn(
        f"Some inputs do not have OOB scores: {never.sum():,} of {len(never):,} rows were drawn by "
        "every tree, and are left out of oob_score_. More trees would cover them.",
        stacklevel=2,
    )
    return y[~never], values[~never]
