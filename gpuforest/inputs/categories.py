"""Categories as one number a level, ordered by the target. docs/inputs.md has the measurements."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.interface import Targets
from gpuforest.inputs.columns import Column, Levels, Values, as_levels
from gpuforest.inputs.text import is_gap, is_plain_fraction, meaning

MAX_RANKED_LEVELS = 32
# With fewer rows a level, an order learnt from the target would give the target away.
MIN_ROWS_PER_LEVEL = 20
FOLDS = 5
# Each level's mean is drawn towards the overall mean as if by this many rows.
PRIOR_ROWS = 1.0
POWER_ITERATIONS = 30
GROUPS_PER_CLASS = 16

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Categories:
    """The number that stands for each level of a column."""

    names: NDArray[np.object_]
    """(levels,) sorted strings."""
    values: NDArray[np.float32]
    """(levels,)"""
    unseen: float
    """For any other level."""

    def gives_away(self, rows: int) -> bool:
        """Whether, if learnt from this many rows, `encode` would tell them their own targets."""
        return len(self.names) > MAX_RANKED_LEVELS and rows <= MIN_ROWS_PER_LEVEL * len(self.names)

    def encode(self, column: Column) -> NDArray[np.float32]:
        """(rows,) NaN where missing."""
        levels = as_levels(column)
        if not len(self.names):
            return levels.spread(np.full(len(levels.names), self.unseen, dtype=np.float32))
        if isinstance(column, Values) and len(levels.names):
            self._check_parsed(levels.names)
        position = np.searchsorted(self.names, levels.names).clip(max=len(self.names) - 1)
        per_level = self.values[position]
        for index in np.flatnonzero(self.names[position] != levels.names):
            per_level[index] = self._respelt(levels.names[index])
        return levels.spread(per_level)

    def _respelt(self, name: str) -> float:
        """The number for a name that the fit did not see, but may know in another spelling."""
        if is_gap(name):
            return np.nan
        same = [] if (meant := meaning(name)) is None else self._spellings.get(meant, [])
        return self.values[same[0]] if len(same) == 1 else self.unseen

    def _check_parsed(self, names: NDArray[np.object_]) -> None:
        """Refuse numbers and times that cannot say which level they stand for."""
        if not self._spellings and any(meaning(name) is not None for name in names):
            raise ValueError(
                f"It held text such as {self.names[0]!r} at fit, but now holds values such as "
                f"{names[0]}. Give the levels themselves, and not their codes."
            )
        for name in names:
            same = self._spellings.get(meaning(name), [])
            # Fractions that differ only beyond float32 share a meaning, but not a value.
            if len(same) > 1 and not all(map(is_plain_fraction, self.names[same])):
                raise ValueError(
                    f"Its value {name} may be any of the levels {self.names[same].tolist()}. Read "
                    "the column as text."
                )

    @cached_property
    def _spellings(self) -> dict[Hashable, list[int]]:
        """The positions of the levels that spell each number, truth value or time."""
        spellings: dict[Hashable, list[int]] = {}
        for position, name in enumerate(self.names):
            if (meant := meaning(name)) is not None:
                spellings.setdefault(meant, []).append(position)
        return spellings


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
        if few and len(rows) <= MIN_ROWS_PER_LEVEL * len(names):
            categories = Categories(names, np.arange(len(names), dtype=np.float32), np.nan)
            return categories, categories.encode(levels)

        sample = Sample(codes, len(names), self.targets.y[present], self._weight[present])
        if few:
            # Ranks, because levels with equal means may still differ in company with other columns.
            means = sample.means(sample.weight)
            unseen = np.interp(means[-1], np.sort(means[:-1]), np.arange(len(names)))
            categories = Categories(names, _ranks(means[:-1]).astype(np.float32), float(unseen))
            return categories, categories.encode(levels)

        folds = self._folds[present]
        summary, crossed = sample.means, sample.cross_fit(sample.means, folds)
        if sample.is_multiclass:
            # Means suit classes that lie along a scale; favourites suit unrelated ones.
            favourites = sample.cross_fit(sample.favourites, folds)
            if sample.purity(favourites) > sample.purity(crossed):
                summary, crossed = sample.favourites, favourites
        values = summary(sample.weight).astype(np.float32)
        categories = Categories(names, values[:-1], float(values[-1]))
        column = categories.encode(levels)
        column[rows] = crossed
        return categories, column

    @cached_property
    def _weight(self) -> Floats:
        weight = self.targets.weight
        return np.ones(len(self.targets.y)) if weight is None else weight / weight.mean()

    @cached_property
    def _folds(self) -> NDArray[np.integer]:
        # RandomState's stream is frozen, so a saved model finds the same folds under any NumPy.
        return np.random.RandomState(self.seed % 2**32).randint(FOLDS, size=len(self.targets.y))


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows that have a level.

    A summary takes row weights and gives (levels + 1,) numbers; the last is for a level of no rows.
    """

    codes: NDArray[np.intp]
    n_levels: int
    y: np.ndarray
    weight: Floats

    @property
    def is_multiclass(self) -> bool:
        return self.y.dtype.kind == "i" and self.y.shape[1] == 1 and self._channels.max() > 1

    def means(self, weight: Floats) -> Floats:
        """Summary: the mean score."""
        return self._per_level(weight * self._scores) / (self._per_level(weight) + PRIOR_ROWS)

    def favourites(self, weight: Floats) -> Floats:
        """Summary: the place of the most over-represented class, plus its excess share."""
        levels, classes, cell_of_row = self._cells
        shares = np.bincount(self._channels[:, 0], self.weight) / self.weight.sum()
        totals = self._per_level(weight)[levels]
        excess = np.bincount(cell_of_row, weight) - totals * shares[classes]
        excess /= totals + PRIOR_ROWS
        most = np.zeros(self.n_levels + 1)
        np.maximum.at(most, levels, excess)
        wins = (excess == most[levels]) & (excess > 0)
        place = np.where(most > 0, 0, self._axis[shares.argmax()])
        np.maximum.at(place, levels[wins], self._axis[classes[wins]])
        return place + most

    def cross_fit(self, summary: Callable[[Floats], Floats], folds: np.ndarray) -> Floats:
        """(rows,) each row's level, summarised from the other folds."""
        by_fold = np.array([summary(self.weight * (folds != fold)) for fold in range(FOLDS)])
        return by_fold[folds, self.codes]

    def purity(self, values: Floats) -> float:
        """The Gini score of cutting the rows, in the order of `values`, into equal groups."""
        n_classes = len(self._axis)
        n_groups = min(GROUPS_PER_CLASS * n_classes, len(values) // MIN_ROWS_PER_LEVEL + 1)
        groups = np.searchsorted(np.sort(values), values) * n_groups // len(values)
        cells = sparse.csr_array((self.weight, (groups, self._channels[:, 0]))).tocoo()
        return float((cells.data**2 / np.bincount(groups, self.weight)[cells.row]).sum())

    def _per_level(self, amounts: Floats) -> np.ndarray:
        return np.bincount(self.codes, amounts, self.n_levels + 1)

    @cached_property
    def _channels(self) -> NDArray[np.intp]:
        """(rows, outputs), numbering only the classes that occur."""
        if self.y.dtype.kind == "f":
            return np.broadcast_to(np.arange(self.y.shape[1]), self.y.shape)
        return (np.cumsum(np.bincount(self.y.ravel()) > 0) - 1)[self.y]

    @cached_property
    def _amounts(self) -> Floats:
        """(rows, outputs) what each row adds to its channels."""
        return self._standardised(self.y) if self.y.dtype.kind == "f" else np.ones(self.y.shape)

    @cached_property
    def _cells(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The level and the class of each pair that occurs, and each row's pair."""
        n_classes = len(self._axis)
        cells, inverse = np.unique(
            self.codes * n_classes + self._channels[:, 0], return_inverse=True
        )
        return cells // n_classes, cells % n_classes, inverse

    @cached_property
    def _axis(self) -> Floats:
        """(channels,) their places on the line along which the levels differ most."""
        cells = (np.repeat(self.codes, self.y.shape[1]), self._channels.ravel())
        sums = sparse.csr_array(((self._amounts * self.weight[:, None]).ravel(), cells))
        axis = _principal_axis(sums, self._per_level(self.weight)[:-1])
        # Classes are evenly spaced, so that no two fall on one point.
        return axis if self.y.dtype.kind == "f" else _ranks(axis).astype(np.float64)

    @cached_property
    def _scores(self) -> Floats:
        """(rows,) the targets as one number each."""
        if self.y.shape[1] == 1 and not self.is_multiclass:
            return self._standardised(self.y[:, 0])
        return self._standardised((self._amounts * self._axis[self._channels]).sum(axis=1))

    def _standardised(self, values: np.ndarray) -> Floats:
        """With mean 0 and size at most 1, so that float32 holds them in any units."""
        values = values - np.average(values, axis=0, weights=self.weight)
        return values / (np.abs(values).max() or 1.0)


def _ranks(values: np.ndarray) -> NDArray[np.intp]:
    return np.argsort(np.argsort(values, kind="stable"))


def _principal_axis(sums: sparse.csr_array, totals: Floats) -> Floats:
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
