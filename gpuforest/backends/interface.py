"""What a back end is given and what it must do. docs/algorithm.md defines the results."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.errors import Errors, Sums, SumsByBatch
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix

Criterion = Literal["gini", "entropy", "squared_error", "poisson"]

Progress = Callable[[int], object]
"""Told, in the calling thread, how many more trees or rows are done."""


def silent(done: int) -> None:
    """The `Progress` that shows nothing."""


@dataclass(frozen=True, eq=False)
class Binned:
    """X as codes. The arrays live on the back end that made them; any back end takes NumPy's."""

    codes: Any
    """(rows, features) uint8 or uint16, in the layout that suits the back end."""
    bin_start: NDArray[np.int64]
    """(features + 1,) on the host: where each feature's codes begin in `lower` and `upper`."""
    lower: Any
    """(codes,) float64: the smallest value of each code."""
    upper: Any
    """(codes,) float64: the largest."""


@dataclass(frozen=True, eq=False)
class Targets:
    """What the trees predict, on the host."""

    y: NDArray[np.int32] | NDArray[np.float64]
    """(rows, outputs), C order. For a classifier, channels: classes numbered across outputs."""
    n_channels: int
    weight: NDArray[np.float64] | None = None
    """(rows,) positive."""
    class_factors: NDArray[np.float64] | None = None
    """(trees to grow, channels) further weights for each tree; positive for classes in its bag."""

    @property
    def weighted(self) -> bool:
        return self.weight is not None or self.class_factors is not None


@dataclass(frozen=True)
class Bags:
    """Everything that fixes each tree's sample."""

    seed: int
    rows: int
    draws: int
    """Equal to `rows` without bootstrap."""
    bootstrap: bool = True


@dataclass(frozen=True)
class Rules:
    """How nodes are split, with every fraction and default resolved."""

    criterion: Criterion
    max_features: int
    max_depth: int = 2**31 - 1
    min_samples_split: int = 2
    min_samples_leaf: int = 1
    min_weight_fraction_leaf: float = 0.0
    min_impurity_decrease: float = 0.0
    extra_trees: bool = False

    @property
    def classifies(self) -> bool:
        return self.criterion in ("gini", "entropy")

    @property
    def min_rows_to_split(self) -> int:
        return max(self.min_samples_split, 2 * self.min_samples_leaf)

    def sums_counts(self, targets: Targets) -> bool:
        """Whether plain counts serve as sums, in place of scaled integers."""
        return self.classifies and not targets.weighted and targets.y.shape[1] == 1


@dataclass(frozen=True)
class Query:
    """How the trees' answers are combined."""

    votes: tuple[int, ...] | None = None
    """For hard voting, the number of classes of each output. None averages the leaves' values."""
    out_of_bag: Bags | None = None
    """If given, X is the training data and a tree answers only for the rows outside its bag."""
    first_row: int = 0
    """The training row that X begins with, if it is only a part."""


class Trees(Protocol):
    """A forest made ready on one back end. Many threads may use it at once.

    Results are NumPy arrays unless X is on the device; then they stay there too.
    Infinity in X raises ValueError.
    """

    @property
    def n_trees(self) -> int: ...

    def to_host(self) -> Forest: ...

    def predict(self, X: Matrix, query: Query) -> Any:
        """(rows, channels) float64 means over the trees; NaN where no tree answers."""

    def apply(self, X: Matrix) -> Any:
        """(rows, trees) int32 leaves, numbered within each tree."""

    def permute(
        self, X: Matrix, bags: Bags, errors: Errors, groups: NDArray[np.int32]
    ) -> SumsByBatch:
        """How much the out-of-bag rows' errors rise when each group of features is permuted.

        `groups` gives each feature the first feature of its group, or -1 to leave it alone. Yields
        (trees, bands, features + 1, channels) on the host for consecutive runs of trees: by the
        group and by the row's channel. The entry past the features holds the rows' weight.
        """

    def curve(self, X: Matrix, query: Query, errors: Errors) -> Sums:
        """(trees, bands + 1) on the host: how each tree changes the sum of out-of-bag errors.

        The entry past the bands counts the rows that no earlier tree answered for.
        """


class LeafIndex(Protocol):
    """The rows of a table that each leaf holds: its members. docs/quantiles.md defines the results.

    A query is a row of `leaves`, (queries, trees) int32 on the host or as `walk` gives them. `own`,
    (queries,) int32, names the member that each query is. Answers are NumPy arrays.
    """

    def walk(self, X: Matrix) -> Any:
        """The leaves of new rows, left where the index reads them."""

    def in_bag(self, bags: Bags, rows: NDArray[np.intp]) -> NDArray[np.bool_]:
        """(rows, trees) whether the tree drew the training row."""

    def quantiles(self, leaves: Any, own: Any, levels: NDArray[np.float64]) -> NDArray[np.int32]:
        """(queries, levels) the first member other than `own` at which the shares reach the level.

        A tree whose leaf is -1 does not answer. The result is -1 if none does.
        """

    def shares(self, leaves: Any, own: Any, bounds: NDArray[np.int32]) -> NDArray[np.float64]:
        """(queries, probes) the share of the members that are at most `bounds`, of that shape.

        Like `quantiles`, it leaves out `own` and leaves of -1. NaN if no tree answers.
        """

    def nearest(self, leaves: Any, own: Any, k: int) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
        """(queries, k) the members other than `own` that share most leaves, and how many.

        The earlier member wins a tie. Both are 0 after the last member that shares any.
        """

    def squares(self, leaves: Any, own: Any, groups: NDArray[np.int32]) -> NDArray[np.int64]:
        """(queries,) the squared counts of shared leaves, added over the group of `own`."""


class Backend(Protocol):
    """The hot stages. Everything else is written once, on top of them."""

    name: str
    """``"cpu"`` or ``"cuda:N"``."""

    def bin(self, X: Matrix, max_bins: int) -> Binned:
        """Find each feature's codes and encode X. Infinity raises ValueError."""

    def count_classes(self, targets: Targets, bags: Bags, trees: range) -> NDArray[np.int64]:
        """(trees, channels) draws of each class in each bag."""

    def grow(
        self,
        binned: Binned,
        targets: Targets,
        bags: Bags,
        rules: Rules,
        trees: range,
        progress: Progress = silent,
    ) -> Trees:
        """Grow the trees with these consecutive indices."""

    def load(self, forest: Forest) -> Trees: ...

    def index(self, trees: Trees, leaves: Any, ranks: Any = None, weight: Any = None) -> LeafIndex:
        """Index the rows for which this back end's `trees.apply` gave `leaves`.

        Row `i` is member `ranks[i]`, an int32, or member `i`. Member `j` weighs `weight[j]`, or 1.
        """
