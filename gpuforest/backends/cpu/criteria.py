"""How good a cut is. The order of the floating-point operations is part of the model.

Twin: kernels/criteria.cuh
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.logarithm import LN_2, log2, x_log2_x
from gpuforest.backends.cpu.rectangles import Block
from gpuforest.backends.cpu.summands import (
    Observations,
    exponent,
    number_classes,
    scaled_amounts,
)
from gpuforest.backends.cpu.sums import Sorted, Sums
from gpuforest.backends.interface import Bags, Rules, Targets

# Above this many classes, sorted counts are scored a row at a time rather than a class at a time.
FEW_CLASSES = 16


@dataclass(frozen=True, eq=False)
class Summands:
    """What the rows of a block add to the sums. Arrays are (rows, nodes) or (nodes,)."""

    weight: np.ndarray
    labels: list[tuple[np.ndarray, int]]
    """For each output of a classifier, its labels from zero and their number."""
    amounts: list[NDArray[np.float64]]
    """For each output of a regressor."""
    weight_scale: NDArray[np.int32] | int = 0
    target_scale: NDArray[np.int32] | int = 0

    @property
    def outputs(self) -> int:
        return len(self.labels) + len(self.amounts)

    def left(self, sums: Sums) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        """The weight left of each cut, and each channel's sum there in turn."""
        if self.amounts:
            return sums.left(self.weight), map(sums.left, self.amounts)
        weight, first = sums.left_by_class(*self.labels[0], self.weight)
        others = (sums.left_by_class(*labels, self.weight)[1] for labels in self.labels[1:])
        return weight, chain(first, chain.from_iterable(others))


class Criterion(Protocol):
    def summands(self, block: Block, y: list[np.ndarray], tree: np.ndarray) -> Summands: ...

    def scores(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        """The score of each cut, and the weight on its left."""

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        """The weighted impurity that a score removes. `whole` has every row in one bucket."""


class Counts:
    """Criteria on plain counts, which add an integer term for each class on each side."""

    def term(self, count: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def summands(self, block: Block, y: list[np.ndarray], tree: np.ndarray) -> Summands:
        # The narrowest integers that hold a count's square.
        dtype = np.min_scalar_type(-(int(block.counts.sum(axis=0).max()) ** 2) - 1)
        return Summands(block.counts.astype(dtype), [number_classes(y[0])], [])

    def terms(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The terms left and right of each cut, and the weight on its left."""
        labels, classes = summands.labels[0]
        if classes > FEW_CLASSES and type(sums) is Sorted:
            return *sums.class_terms(labels, summands.weight, self.term), sums.left(summands.weight)
        weight, channels = summands.left(sums)
        terms = ((self.term(left), self.term(left[-1] - left)) for left in channels)
        left_terms, right_terms = next(terms)
        for left, right in terms:
            left_terms += left
            right_terms += right
        return left_terms, right_terms, weight


class CountedGini(Counts):
    def term(self, count: np.ndarray) -> np.ndarray:
        return count * count

    def scores(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        left_squares, right_squares, weight = self.terms(summands, sums)
        # Products that fit in narrow integers are exact in float64 too, and cost less there.
        largest = int(weight[-1].max()) ** 3 // 4
        dtype = np.promote_types(weight.dtype, np.min_scalar_type(-largest - 1))
        left_weight = weight.astype(dtype if dtype.itemsize < 8 else np.float64, copy=False)
        right_weight = left_weight[-1] - left_weight
        score = left_squares * right_weight
        score += right_squares * left_weight
        right_weight *= left_weight
        return np.divide(score, right_weight, dtype=np.float64), weight

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        squares, _, weight = self.terms(summands, whole)
        return score - squares / weight


class CountedEntropy(Counts):
    def __init__(self, draws: int) -> None:
        self._scale = 46 - draws.bit_length()
        terms = x_log2_x(np.arange(draws + 1, dtype=np.float64))
        self._table = np.rint(np.ldexp(terms, self._scale))

    def term(self, count: np.ndarray) -> np.ndarray:
        # The entries and their sums are integers under 2**53, so float64 is exact.
        return self._table[count]

    def scores(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        left, right, weight = self.terms(summands, sums)
        return left + right - self.term(weight) - self.term(weight[-1] - weight), weight

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        terms, _, weight = self.terms(summands, whole)
        return np.ldexp(score - (terms - self.term(weight)), -self._scale)


class Scaled:
    """Criteria on integers scaled to each node."""

    def __init__(self, observations: Observations, rules: Rules) -> None:
        self._observations, self._rules = observations, rules

    def summands(self, block: Block, y: list[np.ndarray], tree: np.ndarray) -> Summands:
        weights = self._observations.weights(block, y, tree)
        weight = block.counts * weights.unit
        if self._rules.classifies:
            return Summands(weight, [number_classes(labels) for labels in y], [], weights.scale)
        if self._rules.criterion != "poisson":
            y = [values - values.min(axis=0) for values in y]
        scale = -exponent(np.max([values.max(axis=0) for values in y], axis=0))
        amounts = [scaled_amounts(block, weights, np.ldexp(values, scale)) for values in y]
        return Summands(weight, [], amounts, weights.scale, scale)


class Squares(Scaled):
    """Squared error, which on class indicators is Gini."""

    def scores(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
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
        return score, left_weight

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        scale = -summands.weight_scale - 2 * summands.target_scale
        return np.ldexp(score / whole.left(summands.weight), scale) / summands.outputs


class Entropy(Scaled):
    def scores(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        def both_sides(left: np.ndarray) -> np.ndarray:
            return x_log2_x(left) + x_log2_x(left[-1] - left)

        weight, channels = summands.left(sums)
        return _add(map(both_sides, channels)) - summands.outputs * both_sides(weight), weight

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        weight, channels = summands.left(whole)
        before = _add(map(x_log2_x, channels)) - summands.outputs * x_log2_x(weight)
        return np.ldexp(score - before, -summands.weight_scale) / summands.outputs


class Poisson(Scaled):
    def scores(self, summands: Summands, sums: Sums) -> tuple[np.ndarray, np.ndarray]:
        left_weight, channels = summands.left(sums)
        right_weight = left_weight[-1] - left_weight

        def both_sides(left: np.ndarray) -> np.ndarray:
            right = left[-1] - left
            score = left * log2(left / left_weight) + right * log2(right / right_weight)
            score[(left == 0) | (right == 0)] = -np.inf
            return score

        return _add(map(both_sides, channels)), left_weight

    def decrease(self, summands: Summands, whole: Sums, score: np.ndarray) -> np.ndarray:
        weight, channels = summands.left(whole)
        before = _add(total * log2(total / weight) for total in channels)
        scale = -summands.weight_scale - summands.target_scale
        return np.ldexp((score - before) * LN_2, scale) / summands.outputs


def _add(terms: Iterator[np.ndarray]) -> np.ndarray:
    """Add in order, into the first term."""
    total = next(terms)
    for term in terms:
        total += term
    return total


def make_criterion(
    rules: Rules, targets: Targets, bags: Bags, observations: Observations
) -> Criterion:
    if rules.sums_counts(targets):
        return CountedGini() if rules.criterion == "gini" else CountedEntropy(int(bags.draws))
    kinds = {"gini": Squares, "squared_error": Squares, "entropy": Entropy, "poisson": Poisson}
    return kinds[rules.criterion](observations, rules)
