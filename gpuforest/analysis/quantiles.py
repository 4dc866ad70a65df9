"""Meinshausen's quantiles, and intervals calibrated out of bag. docs/quantiles.md has the rules."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuforest.analysis.neighbours import walks
from gpuforest.backends.interface import Backend, Bags, Progress, Trees
from gpuforest.inputs.matrix import Matrix

Floats = NDArray[np.float64]

# These fix the coverage to about 0.2 points, however many rows there are.
CALIBRATION_ROWS = 20_000
# A coverage near 1 takes more, so that this many are expected outside their intervals.
CALIBRATION_MISSES = 200
# More than a share's rounding, so that a target exactly at the level is inside.
LEVEL_MARGIN = 2.0**-30


@dataclass(frozen=True, eq=False)
class Sample:
    """The training rows of positive weight."""

    y: Floats
    """(rows,)"""
    leaves: NDArray[np.int32]
    """(rows, trees) where each row falls, whether or not the tree drew it."""


@dataclass(frozen=True)
class Calibration:
    """How to draw the intervals of one coverage."""

    level: float
    """Of the lower quantile. The upper is as far from 1."""
    stretch: float = 0.0
    """Each end moves out by this many times the sum of the width and `least_width`."""
    least_width: float = 0.0


class Distributions:
    """Each row's distribution of y: the training targets in its leaves, on one back end."""

    def __init__(
        self, backend: Backend, trees: Trees, sample: Sample, weight: Floats | None, bags: Bags
    ) -> None:
        self.trees = trees
        self._leaves, self._bags = sample.leaves, bags
        self._order = np.argsort(sample.y, kind="stable")
        self._y = sample.y[self._order]
        self._weight = None if weight is None else weight[self._order]
        ranks = np.empty(len(self._y), np.int32)
        ranks[self._order] = np.arange(len(ranks))
        self._index = backend.index(trees, sample.leaves, ranks, self._weight)
        self._calibrations: dict[float, Calibration] = {}

    def quantiles(self, X: Matrix, levels: Floats, progress: Progress) -> Floats:
        """(rows, levels)"""
        result = np.empty((X.shape[0], len(levels)))
        for piece, leaves in walks(self._index, X, self._leaves.shape[1], progress):
            result[piece] = self._y[self._index.quantiles(leaves, None, levels)]
        return result

    def intervals(self, X: Matrix, coverage: float, progress: Progress) -> Floats:
        """(rows, 2)"""
        if coverage not in self._calibrations:
            self._calibrations[coverage] = self._calibrate(coverage)
        found = self._calibrations[coverage]
        bounds = self.quantiles(X, np.array([found.level, 1 - found.level]), progress)
        return bounds + found.stretch * (np.diff(bounds) + found.least_width) * np.array([-1, 1])

    def _calibrate(self, coverage: float) -> Calibration:
        """Judge training rows by the other rows, in the trees that did not draw them."""
        rows = len(self._y)
        count = min(rows, max(CALIBRATION_ROWS, math.ceil(CALIBRATION_MISSES / (1 - coverage))))
        ranks = ((2 * np.arange(count) + 1) * rows // (2 * count)).astype(np.int32)
        leaves = self._leaves[self._order[ranks]]
        leaves[self._index.in_bag(self._bags, self._order[ranks])] = -1
        answered = leaves.max(axis=1) >= 0
        ranks, leaves = ranks[answered], leaves[answered]
        if coverage * (len(ranks) + 1) > len(ranks):
            raise ValueError(
                f"coverage={coverage} needs about {round(coverage / (1 - coverage)) or 1:,} "
                f"out-of-bag rows to calibrate on, but the fit has {len(ranks):,}. Ask for less, "
                "or fit more rows or trees."
            )

        y, depth = self._y[ranks], self._depths(leaves, ranks)
        weight = np.ones(len(y)) if self._weight is None else self._weight[ranks]
        # The new row counts among those to cover, at the mean weight.
        needed = coverage * (len(y) + 1) * (math.fsum(weight) / len(y))
        # Few trees cover less than the whole forest will, by a loss that is inverse to their
        # number. Halving them shows how large it is.
        answers = leaves >= 0
        halved = np.where(np.logical_xor.accumulate(answers, axis=1), leaves, np.int32(-1))
        gain = 1 - np.count_nonzero(answers) / answers.size
        depths = np.concatenate([depth, self._depths(halved, ranks)])
        level = -_least_reaching(-depths, np.outer([1 + gain, -gain], weight).ravel(), needed)
        if level > 0:
            return Calibration(min(max(level - LEVEL_MARGIN, 0), 0.5))

        # Too many targets lie beyond all of their neighbours' for any quantiles to cover.
        beyond = depth == 0
        if not beyond.any():
            return Calibration(0.0)
        extremes = self._index.quantiles(leaves[beyond], ranks[beyond], np.array([0.0, 1.0]))
        low, high = self._y[extremes].T
        excess = np.maximum(low - y[beyond], y[beyond] - high)
        least_width = math.fsum(excess) / len(excess)
        stretches = np.zeros(len(y))
        stretches[beyond] = excess / (high - low + least_width)
        return Calibration(0.0, _least_reaching(stretches, weight, needed), least_width)

    def _depths(self, leaves: NDArray[np.int32], ranks: NDArray[np.int32]) -> Floats:
        """For each training row, the highest level whose interval reaches its target."""
        y = self._y[ranks]
        ends = [np.searchsorted(self._y, y, "left"), np.searchsorted(self._y, y, "right")]
        bounds = (np.stack(ends, axis=1) - 1).astype(np.int32)
        below, through = self._index.shares(leaves, ranks, bounds).T
        return np.minimum(through, 1 - below)


def _least_reaching(values: Floats, weight: Floats, needed: float) -> float:
    """The smallest value from which on the weights add up to `needed`, or else the largest."""
    distinct, inverse = np.unique(values, return_inverse=True)
    short = np.flatnonzero(np.cumsum(np.bincount(inverse, weight))[:-1] < needed)
    return float(distinct[short[-1] + 1 if len(short) else 0])
