"""The best cut of each node in a block.

Twin: kernels/splitting.cu
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.buckets import Buckets, RandomBuckets, ZoomedBuckets
from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.criteria import Criterion, strike_out
from gpuforest.backends.cpu.features import FeatureDraws
from gpuforest.backends.cpu.hashing import Keys
from gpuforest.backends.cpu.rectangles import Block, lane
from gpuforest.backends.cpu.summands import FEW_CLASSES, Summands
from gpuforest.backends.cpu.sums import Histogram, Masked, Sorted, Sums
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.interface import Rules


@dataclass(eq=False)
class Cuts:
    """One cut for each node; none where the score is -inf."""

    score: NDArray[np.float64]
    feature: NDArray[np.int64]
    codes: np.ndarray
    """(rows, nodes) in that feature."""
    goes_left: NDArray[np.bool_]
    """(rows, nodes)"""
    point: NDArray[np.float64]
    """The value that an extra tree drew."""

    def improve(self, later: Cuts, wins_tie: NDArray[np.bool_] | bool = False) -> None:
        better = (later.score > self.score) | (later.score == self.score) & wins_tie
        for name, values in vars(later).items():
            getattr(self, name)[..., better] = values[..., better]


@dataclass(frozen=True, eq=False)
class Splitter:
    """Everything about the search for cuts that is fixed for a whole fit."""

    codes: Codes
    entries: sparse.csr_array | None
    """The codes that are not their feature's usual one, if the search is to read only those."""
    draws: FeatureDraws
    criterion: Criterion
    rules: Rules
    workers: Workers
    block_cells: int
    sorted_rows: int
    outputs: int

    @property
    def cells_per_row(self) -> int:
        """How much of a block a row takes up."""
        if self.entries is None:
            return max(self.draws.cells_per_row, self.outputs)
        return 1 + self.outputs + self.entries.nnz // (2 * self.entries.shape[0])

    @property
    def most_nodes(self) -> int:
        """A block may keep a table of its nodes by all the features."""
        return max(1, 4 * self.block_cells // self.codes.n_features)


class Search:
    """The search in one block."""

    def __init__(
        self,
        splitter: Splitter,
        block: Block,
        summands: Summands,
        keys: Keys,
        bag_weight: NDArray[np.float64],
    ) -> None:
        self._splitter, self._rules, self._criterion = splitter, splitter.rules, splitter.criterion
        self._block, self._summands, self._keys = block, summands, keys
        self._bag_weight = bag_weight

    def best_cuts(self) -> Cuts:
        best = self._best()
        if self._rules.min_impurity_decrease > 0:
            whole = Histogram(np.zeros_like(self._block.cells(1, np.uint8)), 1)
            decrease = self._criterion.decrease(self._summands, whole, best.score)[0, 0]
            best.score[decrease < self._rules.min_impurity_decrease * self._bag_weight] = -np.inf
        return best

    def _best(self) -> Cuts:
        features = self._splitter.draws.candidates(self._block, self._keys)
        step = max(1, self._splitter.block_cells // self._block.rows.size)
        best = self._among(features[:step])
        for first in range(step, len(features), step):
            best.improve(self._among(features[first : first + step]))
        return best

    def _among(self, features: NDArray[np.int64]) -> Cuts:
        """The best cuts among some of the candidates."""
        self._splitter.workers.check()
        codes = self._splitter.codes
        buckets: Buckets
        if self._rules.extra_trees:
            buckets = RandomBuckets(codes, self._block, features, self._keys)
        else:
            buckets = ZoomedBuckets(codes, self._block, features)
        if buckets.missing is None:
            return self._along(buckets, buckets.of_cells, missing_first=False)[0]

        # Missing rows make a bucket of their own: after the others, then before them.
        present = buckets.of_cells * ~buckets.missing
        cuts, rank = self._along(buckets, present + buckets.missing * (present.max() + 1), False)
        other_cuts, other_rank = self._along(buckets, present + ~buckets.missing, True)
        cuts.improve(other_cuts, wins_tie=other_rank < rank)
        return cuts

    def _along(
        self, buckets: Buckets, ordered: NDArray[np.uint8], missing_first: bool
    ) -> tuple[Cuts, np.ndarray]:
        """The best cuts along one order of the buckets, and where they rank in a tie."""
        sums = self._sums(ordered)
        score = self._scores(ordered, sums, missing_first)
        peak = np.fmax.reduce(score, axis=0, initial=-np.inf)
        best = peak.max(axis=0)
        candidate, node = (peak == best).argmax(axis=0), np.arange(len(best))
        bucket = sums.bucket((lane(score, candidate) == best).argmax(axis=0), candidate, node)
        cuts = Cuts(
            best,
            buckets.features[candidate, node],
            lane(buckets.cells, candidate),
            lane(ordered, candidate) <= bucket,
            buckets.point(candidate, node),
        )
        return cuts, (candidate << 8) + bucket - missing_first

    def _sums(self, ordered: NDArray[np.uint8]) -> Sums:
        """The quickest way to add up these buckets."""
        rows, n_buckets = len(ordered), int(ordered.max()) + 1
        classes = self._summands.most_classes
        if n_buckets <= 3:
            return (Masked if classes <= FEW_CLASSES else Histogram)(ordered, n_buckets)
        # A histogram's cost grows with its buckets and its classes; that of sorting hardly does.
        table = n_buckets / 256 * max(1, classes / FEW_CLASSES)
        if rows <= self._splitter.sorted_rows * table:
            return Sorted(ordered)
        return Histogram(ordered, n_buckets)

    def _scores(self, ordered: np.ndarray, sums: Sums, missing_first: bool) -> NDArray[np.float64]:
        """(cuts, candidates, nodes) scores; NaN where a cut is illegal, or known not to win."""
        criterion, summands = self._criterion, self._summands
        many_cuts = len(ordered) > 4 and not self._rules.extra_trees
        score, weight, error = (criterion.estimates if many_cuts else criterion.scores)(
            summands, sums
        )
        legal = self._legal(sums, weight, missing_first)
        strike_out(score, legal)
        if error is None:
            return score

        floor = np.fmax.reduce(np.fmax.reduce(score, axis=0), axis=0) - error
        contenders = np.unravel_index(np.flatnonzero(score >= floor), score.shape)
        _, candidate, node = contenders
        if not 0 < len(node) <= 2 * score[0].size:
            return strike_out(criterion.scores(summands, sums).score, legal)
        goes_right = ordered[:, candidate, node] > sums.bucket(*contenders)
        halves = Histogram(goes_right.view(np.uint8)[:, None], 2)
        score.fill(np.nan)
        score[contenders] = criterion.scores(summands.of_nodes(node), halves).score[0, 0]
        return score

    def _legal(self, sums: Sums, weight: np.ndarray, missing_first: bool) -> NDArray[np.bool_]:
        rules = self._rules
        legal = sums.is_cut(weight, skip_first=missing_first)
        if rules.min_samples_leaf > 1:
            rows = sums.left(self._block.real.astype(np.int32))
            legal &= np.minimum(rows, rows[-1] - rows) >= rules.min_samples_leaf
        if rules.min_weight_fraction_leaf > 0:
            lighter = np.minimum(weight, weight[-1] - weight).astype(np.float64)
            least = rules.min_weight_fraction_leaf * self._bag_weight
            scale = np.broadcast_to(self._summands.weight_scale, least.shape)
            legal &= np.ldexp(lighter, -sums.of_nodes(scale)) >= sums.of_nodes(least)
        return legal
