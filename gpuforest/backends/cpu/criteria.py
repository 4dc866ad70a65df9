"""How good a cut is. The order of the floating-point operations is part of the model.

Twin: kernels/criteria.cuh
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.logarithm import LN_2, log2, x_log2_x
from gpuforest.backends.cpu.rectangles import Block, holding, take
from gpuforest.backends.cpu.summands import (
    FEW_CLASSES,
    Observations,
    Summands,
    exponent,
    scaled_amounts,
)
from gpuforest.backends.cpu.sums import ArrayFunction, Sums
from gpuforest.backends.interface import Bags, Rules, Targets

# An estimate rounds a few times a row, by 2**-53 of terms under 64 times the node's total.
ERROR_PER_ROW = 2.0**-42


class Scores(NamedTuple):
    """Arrays are (cuts, candidates, nodes)."""

    score: NDArray[np.float64]
    left_weight: np.ndarray
    error: NDArray[np.float64] | None = None
    """(nodes,) for an estimate: a cut that trails another by more than this is really worse."""


class Criterion(ABC):
    @abstractmethod
    def summands(self, block: Block, y: list[np.ndarray], tree: np.ndarray) -> Summands: ...

    @abstractmethod
    def scores(self, summands: Summands, sums: Sums) -> Scores: ...

    def estimates(self, summands: Summands, sums: Sums) -> Scores:
        """Something that ranks a node's cuts nearly as the scores do, if that is much quicker."""
        return self.scores(summands, sums)

    @abstractmethod
    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        """The weighted impurity that a score removes. `whole` has every row in one bucket."""


class Counted(Criterion):
    """Criteria on plain counts."""

    def summands(self, block: Block, y: list[np.ndarray], tree: np.ndarray) -> Summands:
        draws = int(block.draws.max())
        counts = block.counts.astype(holding(draws), copy=False)
        return replace(Summands.of_classes(counts, y), most_draws=draws)


class CountedGini(Counted):
    def scores(self, summands: Summands, sums: Sums) -> Scores:
        weight, left_squares, right_squares = self._squares(summands, sums)
        # Products that fit in narrow integers are exact in float64 too, and cost less there.
        largest = int(weight[-1].max()) ** 3 // 4
        dtype = np.promote_types(left_squares.dtype, holding(largest))
        left_weight = weight.astype(dtype if dtype.itemsize < 8 else np.float64, copy=False)
        right_weight = left_weight[-1] - left_weight
        score = left_squares * right_weight
        score += right_squares * left_weight
        right_weight *= left_weight
        return Scores(np.divide(score, right_weight, dtype=np.float64), weight)

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        weight, squares, _ = self._squares(summands, whole)
        return score - np.divide(squares, weight, dtype=np.float64)

    def _squares(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return summands.terms(sums, partial(np.square, dtype=holding(summands.most_draws**2)))


class CountedEntropy(Counted):
    def __init__(self, draws: int) -> None:
        self._scale = 46 - draws.bit_length()
        terms = x_log2_x(np.arange(draws + 1, dtype=np.float64))
        # The entries and their sums are integers under 2**53, so float64 is exact.
        self._table = np.rint(np.ldexp(terms, self._scale))

    def _term(self, count: np.ndarray) -> np.ndarray:
        return take(self._table, count.astype(np.intp))

    def scores(self, summands: Summands, sums: Sums) -> Scores:
        weight, score, right = summands.terms(sums, self._term)
        score += right
        score -= self._term(weight)
        score -= self._term(weight[-1] - weight)
        return Scores(score, weight)

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        weight, terms, _ = summands.terms(whole, self._term)
        return np.ldexp(score - (terms - self._term(weight)), -self._scale)


class Scaled(Criterion):
    """Criteria on integers scaled to each node."""

    def __init__(self, observations: Observations, rules: Rules) -> None:
        self._observations, self._rules = observations, rules

    def summands(self, block: Block, y: list[np.ndarray], tree: np.ndarray) -> Summands:
        weights = self._observations.weights(block, y, tree)
        weight = block.counts * weights.unit
        if self._rules.classifies:
            return Summands.of_classes(weight, y, weights.scale)
        if self._rules.criterion != "poisson":
            y = [values - values.min(axis=0) for values in y]
        scale = -exponent(np.max([values.max(axis=0) for values in y], axis=0))
        amounts = [scaled_amounts(block, weights, np.ldexp(values, scale)) for values in y]
        return Summands(weight, amounts=amounts, weight_scale=weights.scale, target_scale=scale)


class Squares(Scaled):
    """Squared error, which on class indicators is Gini."""

    def scores(self, summands: Summands, sums: Sums) -> Scores:
        left_weight, channels = summands.left(sums)
        right_weight = left_weight[-1] - left_weight

        def square(left: np.ndarray) -> np.ndarray:
            right = left[-1] - left
            right *= left_weight
            difference = left * right_weight
            difference -= right
            difference *= difference
            return difference

        score = _add(map(square, channels))
        right_weight *= left_weight
        score /= right_weight
        return Scores(score, left_weight)

    def estimates(self, summands: Summands, sums: Sums) -> Scores:
        if summands.most_classes <= FEW_CLASSES:
            return self.scores(summands, sums)
        weight, left, right = summands.terms(sums, np.square)
        estimate = left / weight + right / (weight[-1] - weight)
        return Scores(estimate, weight, _error(summands, weight[-1, 0]))

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        scale = -summands.weight_scale - 2 * summands.target_scale
        return np.ldexp(score / whole.left(summands.weight), scale) / summands.outputs


class Entropy(Scaled):
    def scores(self, summands: Summands, sums: Sums) -> Scores:
        def both_sides(left: np.ndarray) -> np.ndarray:
            return x_log2_x(left) + x_log2_x(left[-1] - left)

        weight, channels = summands.left(sums)
        score = _add(map(both_sides, channels)) - summands.outputs * both_sides(weight)
        return Scores(score, weight)

    def estimates(self, summands: Summands, sums: Sums) -> Scores:
        def term(x: np.ndarray) -> np.ndarray:
            result = np.maximum(x, 1)
            np.log2(result, out=result)
            result *= x
            return result

        weight, left, right = summands.terms(sums, term)
        estimate = left + right - summands.outputs * (term(weight) + term(weight[-1] - weight))
        return Scores(estimate, weight, _error(summands, weight[-1, 0]))

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        weight, channels = summands.left(whole)
        before = _add(map(x_log2_x, channels)) - summands.outputs * x_log2_x(weight)
        return np.ldexp(score - before, -summands.weight_scale) / summands.outputs


class Poisson(Scaled):
    def scores(self, summands: Summands, sums: Sums) -> Scores:
        return self._scores(summands, sums, log2)

    def estimates(self, summands: Summands, sums: Sums) -> Scores:
        largest = np.max([amounts.sum(axis=0) for amounts in summands.amounts], axis=0)
        return self._scores(summands, sums, np.log2)._replace(error=_error(summands, largest))

    def _scores(self, summands: Summands, sums: Sums, logarithm: ArrayFunction) -> Scores:
        left_weight, channels = summands.left(sums)
        right_weight = left_weight[-1] - left_weight

        def both_sides(left: np.ndarray) -> np.ndarray:
            right = left[-1] - left
            score = left * logarithm(left / left_weight) + right * logarithm(right / right_weight)
            return strike_out(score, (left > 0) & (right > 0))

        return Scores(_add(map(both_sides, channels)), left_weight)

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        weight, channels = summands.left(whole)
        before = _add(total * log2(total / weight) for total in channels)
        scale = -summands.weight_scale - summands.target_scale
        return np.ldexp((score - before) * LN_2, scale) / summands.outputs


def strike_out(score: NDArray[np.float64], legal: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Make the scores NaN where they are not legal, in place."""
    # Setting every bit makes a NaN. A masked assignment would branch, at ten times the cost.
    score.view(np.int64)[...] |= legal.view(np.int8) - 1
    return score


def _add(terms: Iterator[np.ndarray]) -> np.ndarray:
    """Add in order, into the first term."""
    total = next(terms)
    for term in terms:
        total += term
    return total


def _error(summands: Summands, total: np.ndarray) -> NDArray[np.float64]:
    """A generous bound on the rounding in two estimates and two scores."""
    return total * (ERROR_PER_ROW * (len(summands.weight) + 64) * summands.outputs**2)


def make_criterion(
    rules: Rules, targets: Targets, bags: Bags, observations: Observations
) -> Criterion:
    if rules.sums_counts(targets):
        return CountedGini() if rules.criterion == "gini" else CountedEntropy(int(bags.draws))
    if rules.criterion == "entropy":
        return Entropy(observations, rules)
    if rules.criterion == "poisson":
        return Poisson(observations, rules)
    return Squares(observations, rules)
