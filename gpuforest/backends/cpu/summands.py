"""What each row of a block adds to its node's sums: a count, or an integer scaled to the node."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain, repeat

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.rectangles import Block, accumulate, columns, take
from gpuforest.backends.cpu.sums import ArrayFunction, Sorted, Sums
from gpuforest.backends.interface import Targets

SUM_BITS = 52

# Above this many classes, sorted rows are scored one at a time rather than a class at a time.
FEW_CLASSES = 12


def exponent(x: np.ndarray) -> NDArray[np.int32]:
    """The exponent that `frexp` gives, which for an integer is its bit length."""
    return np.frexp(x)[1]


@dataclass(frozen=True, eq=False)
class Weights:
    """A block's scaled weights."""

    unit: NDArray[np.float64]
    """What one draw of each row weighs; broadcasts to (rows, nodes)."""
    scale: NDArray[np.int32]
    """(nodes,) the power of two that the user's weights were multiplied by."""


@dataclass(frozen=True, eq=False)
class Summands:
    """What the rows of a block add to the sums. Arrays are (rows, nodes) or (nodes,)."""

    weight: np.ndarray
    labels: list[np.ndarray] = field(default_factory=list)
    """For each output of a classifier, its labels, numbered from zero."""
    classes: list[int] = field(default_factory=list)
    amounts: list[NDArray[np.float64]] = field(default_factory=list)
    """For each output of a regressor."""
    weight_scale: NDArray[np.int32] | int = 0
    target_scale: NDArray[np.int32] | int = 0
    most_draws: int = 0
    """Where the weights are counts: no node has more."""

    @staticmethod
    def of_classes(
        weight: np.ndarray, y: list[np.ndarray], weight_scale: NDArray[np.int32] | int = 0
    ) -> Summands:
        labels, classes = zip(*map(number_classes, y), strict=True)
        return Summands(weight, list(labels), list(classes), weight_scale=weight_scale)

    @property
    def outputs(self) -> int:
        return len(self.labels) + len(self.amounts)

    @property
    def most_classes(self) -> int:
        return max(self.classes, default=0)

    def of_nodes(self, nodes: NDArray[np.intp]) -> Summands:
        """Enough of the given nodes to score them."""
        labels = [columns(each, nodes) for each in self.labels]
        amounts = [columns(each, nodes) for each in self.amounts]
        return replace(self, weight=columns(self.weight, nodes), labels=labels, amounts=amounts)

    def left(self, sums: Sums) -> tuple[np.ndarray, Iterable[np.ndarray]]:
        """The weight left of each cut, and each channel's sum there in turn."""
        if self.amounts:
            return sums.left(self.weight), map(sums.left, self.amounts)
        outputs = map(sums.left_by_class, self.labels, self.classes, repeat(self.weight))
        weight, first = next(outputs)
        return weight, chain(first, chain.from_iterable(channels for _, channels in outputs))

    def terms(self, sums: Sums, term: ArrayFunction) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The weight left of each cut, and a term of each class's weight added up on each side."""
        if self.most_classes > FEW_CLASSES and isinstance(sums, Sorted):
            weight = sums.left(self.weight)
            terms = (sums.class_terms(labels, self.weight, term) for labels in self.labels)
        else:
            weight, channels = self.left(sums)
            terms = ((term(left), term(left[-1] - left)) for left in channels)
        left_terms, right_terms = next(terms)
        for left, right in terms:
            left_terms += left
            right_terms += right
        return weight, left_terms, right_terms


class Observations:
    """The targets and weights of the rows in a block."""

    def __init__(self, targets: Targets, classifies: bool) -> None:
        dtype = np.min_scalar_type(targets.n_channels) if classifies else np.float64
        self._columns = np.ascontiguousarray(targets.y.T, dtype=dtype)
        self._targets = targets

    def y(self, rows: NDArray[np.int64]) -> list[np.ndarray]:
        """Each output's targets, shaped like `rows`."""
        return [take(column, rows) for column in self._columns]

    def differ(self, rows: NDArray[np.int64], start: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether the targets differ within each run of rows."""
        differ = np.zeros(len(start), bool)
        for column in self._columns:
            y = column.take(rows)
            differ |= np.minimum.reduceat(y, start) < np.maximum.reduceat(y, start)
        return differ

    def mixed(self, y: list[np.ndarray], side: np.ndarray, member: np.ndarray) -> np.ndarray:
        """(nodes,) whether the targets differ among the rows on a side. `member` is one of them."""
        differs = reduce(np.logical_or, map(np.not_equal, y, self.y(member)))
        return (differs & side).any(axis=0)

    def weights(self, block: Block, y: list[np.ndarray], tree: NDArray[np.int64]) -> Weights:
        """`tree` numbers each node's tree among those being grown."""
        row_weight, factors = self._targets.weight, self._targets.class_factors
        weight = np.ones((1, 1)) if row_weight is None else take(row_weight, block.rows)
        if factors is not None:
            for labels in y:
                weight = weight * take(factors.ravel(), tree * factors.shape[1] + labels)
        scale = SUM_BITS - exponent(block.draws) - exponent(weight.max(axis=0))
        return Weights(np.maximum(1, np.rint(np.ldexp(weight, scale))), scale)


def scaled_amounts(block: Block, weights: Weights, values: np.ndarray) -> NDArray[np.float64]:
    """(rows, nodes) integers that stand for weight times value, for values within (-1, 1)."""
    return block.counts * np.rint(weights.unit * values)


def number_classes(labels: np.ndarray) -> tuple[np.ndarray, int]:
    """Renumber (rows, nodes) labels in order from zero; where many, only those in each node."""
    low = labels.min()
    labels = labels - low
    classes = int(labels.max()) + 1
    if classes <= 2:
        return labels, classes
    if classes <= 64:
        bits = np.left_shift(
            1, labels, dtype=np.min_scalar_type(1 << classes - 1), casting="unsafe"
        )
        present = np.bitwise_or.reduce(bits, axis=0)
        return np.bitwise_count(present & bits - 1), int(np.bitwise_count(present).max())
    order = np.argsort(labels, axis=0, kind="stable")
    ascending = np.take_along_axis(labels, order, axis=0)
    rank = np.zeros_like(labels)
    rank[1:] = ascending[1:] != ascending[:-1]
    accumulate(rank)
    numbered = np.empty_like(labels)
    np.put_along_axis(numbered, order, rank, axis=0)
    return numbered, int(rank[-1].max()) + 1
