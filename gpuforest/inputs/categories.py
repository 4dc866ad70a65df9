"""Categories as one number a level, ordered by the target. docs/inputs.md has the measurements."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.interface import Targets
from gpuforest.inputs.columns import Column, Levels, as_levels

MAX_RANKED_LEVELS = 32
# With fewer rows a level, an order learnt from the target would give the target away.
MIN_ROWS_PER_RANKED_LEVEL = 20
FOLDS = 5
# Each level's mean is drawn towards the overall mean as if by this many rows.
PRIOR_ROWS = 1.0
POWER_ITERATIONS = 30


@dataclass(frozen=True, eq=False)
class Categories:
    """The number that stands for each level of a column."""

    names: NDArray[np.object_]
    """(levels,) sorted strings."""
    values: NDArray[np.float32]
    """(levels,)"""
    unseen: float
    """For any other level."""

    def encode(self, column: Column) -> NDArray[np.float32]:
        """(rows,) NaN where missing."""
        levels = as_levels(column)
        per_level = np.full(len(levels.names), self.unseen, dtype=np.float32)
        if len(self.names):
            position = np.searchsorted(self.names, levels.names).clip(max=len(self.names) - 1)
            known = self.names[position] == levels.names
            per_level[known] = self.values[position[known]]
        return levels.spread(per_level)


@dataclass(frozen=True, eq=False)
class CategoryLearner:
    """Learns the category columns of one fit."""

    targets: Targets
    kept: NDArray[np.intp] | None
    """The rows that `targets` describes; None for all."""
    seed: int

    def learn(self, levels: Levels) -> tuple[Categories, NDArray[np.float32]]:
        """The encoding for new rows, and the training column, which gives no row's target away."""
        rows = np.arange(len(levels.codes)) if self.kept is None else self.kept
        present = np.flatnonzero(levels.codes[rows] >= 0)
        rows = rows[present]
        occurs = np.bincount(levels.codes[rows], minlength=len(levels.names)) > 0
        names, codes = levels.names[occurs], (np.cumsum(occurs) - 1)[levels.codes[rows]]

        few = len(names) <= MAX_RANKED_LEVELS
        if few and len(rows) <= MIN_ROWS_PER_RANKED_LEVEL * len(names):
            categories = Categories(names, np.arange(len(names), dtype=np.float32), np.nan)
            return categories, categories.encode(levels)

        weight = self._weight[present]
        amount = weight * self._scores(present, codes, len(names))
        sums, totals = np.bincount(codes, amount), np.bincount(codes, weight)
        means = sums / (totals + PRIOR_ROWS)
        if few:
            # Ranks, because levels with equal means may still differ in company with other columns.
            order = np.argsort(means, kind="stable")
            unseen = np.interp(0.0, means[order], np.arange(len(names)))
            categories = Categories(names, np.argsort(order).astype(np.float32), float(unseen))
            return categories, categories.encode(levels)

        categories = Categories(names, means.astype(np.float32), 0.0)
        cells = codes * FOLDS + self._folds[present]
        sums, totals = (_outside_fold(cells, part, len(names)) for part in (amount, weight))
        column = categories.encode(levels)
        column[rows] = (sums / (totals + PRIOR_ROWS))[cells]
        return categories, column

    @cached_property
    def _weight(self) -> NDArray[np.float64]:
        weight = self.targets.weight
        return np.ones(len(self.targets.y)) if weight is None else weight / weight.mean()

    @cached_property
    def _folds(self) -> NDArray[np.integer]:
        # RandomState's stream is frozen, so a saved model finds the same folds under any NumPy.
        return np.random.RandomState(self.seed % 2**32).randint(FOLDS, size=len(self.targets.y))

    def _scores(self, rows: np.ndarray, codes: np.ndarray, n_levels: int) -> NDArray[np.float64]:
        """(rows,) the targets as one number each, of mean 0 and size at most 1."""
        y, weight = self.targets.y[rows], self._weight[rows]
        if y.dtype.kind == "f":
            y = _standardised(y, weight)
            channels, amounts = np.broadcast_to(np.arange(y.shape[1]), y.shape), y
        else:
            present = np.bincount(y.ravel()) > 0
            channels, amounts = (np.cumsum(present) - 1)[y], np.ones(y.shape)
        if y.shape[1] == 1 and channels.max() <= 1:
            return _standardised(y[:, 0].astype(np.float64), weight)
        cells = (np.repeat(codes, y.shape[1]), channels.ravel())
        sums = sparse.csr_array(((amounts * weight[:, None]).ravel(), cells))
        axis = _principal_axis(sums, np.bincount(codes, weight, n_levels))
        if self.targets.y.dtype.kind != "f":
            # Evenly spaced, so that no two classes fall on one point.
            axis = np.argsort(np.argsort(axis, kind="stable")).astype(np.float64)
        return _standardised((amounts * axis[channels]).sum(axis=1), weight)


def _standardised(values: np.ndarray, weight: np.ndarray) -> np.ndarray:
    values = values - np.average(values, axis=0, weights=weight)
    return values / (np.abs(values).max() or 1.0)


def _outside_fold(cells: np.ndarray, amount: np.ndarray, n_levels: int) -> np.ndarray:
    """(levels * folds,) sums over the other folds: subtraction would leave a trace of its own."""
    inside = np.bincount(cells, amount, n_levels * FOLDS).reshape(n_levels, FOLDS)
    return sum(np.roll(inside, shift, axis=1) for shift in range(1, FOLDS)).ravel()  # type: ignore[union-attr]


def _principal_axis(sums: sparse.csr_array, totals: np.ndarray) -> NDArray[np.float64]:
    """(channels,) the direction in which the levels' mean targets differ most."""
    overall = sums.sum(axis=0) / totals.sum()
    axis = np.sqrt(np.arange(1.0, sums.shape[1] + 1))
    for _ in range(POWER_ITERATIONS):
        deviation = (sums @ axis - totals * (overall * axis).sum()) / (totals + PRIOR_ROWS)
        step = sums.T @ deviation - overall * (totals * deviation).sum()
        if not step.any():
            break
        axis = step / np.abs(step).max()
    return axis
