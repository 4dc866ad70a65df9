"""The best cut of each node in a block.

Twin: kernels/splitting.cu
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.buckets import Buckets, RandomBuckets, ZoomedBuckets
from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.criteria import Criterion, Summands
from gpuforest.backends.cpu.features import FeatureDraws
from gpuforest.backends.cpu.hashing import Keys
from gpuforest.backends.cpu.rectangles import Block, lane
from gpuforest.backends.cpu.sums import Histogram, Masked, MostlyOneBucket, Sorted, Sums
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
            np.copyto(getattr(self, name), values, where=better)


@dataclass(frozen=True, eq=False)
class Splitter:
    """The search for cuts, with everything about it that is fixed for a whole fit."""

    codes: Codes
    draws: FeatureDraws
    criterion: Criterion
    rules: Rules
    workers: Workers
    block_cells: int
    sorted_rows: int

    def best_cuts(
        self, block: Block, summands: Summands, keys: Keys, bag_weight: NDArray[np.float64]
    ) -> Cuts:
        features = self.draws.candidates(block, keys)
        least_weight = self.rules.min_weight_fraction_leaf * bag_weight
        step = max(1, self.block_cells // block.rows.size)
        best = self._search(block, summands, features[:step], keys, least_weight)
        for first in range(step, len(features), step):
            piece = features[first : first + step]
            best.improve(self._search(block, summands, piece, keys, least_weight))

        if self.rules.min_impurity_decrease > 0:
            whole = Histogram(np.zeros_like(block.cells(1, np.uint8)))
            decrease = self.criterion.decrease(summands, whole, best.score)[0, 0]
            best.score[decrease < self.rules.min_impurity_decrease * bag_weight] = -np.inf
        return best

    def _search(
        self,
        block: Block,
        summands: Summands,
        features: NDArray[np.int64],
        keys: Keys,
        least_weight: NDArray[np.float64],
    ) -> Cuts:
        """The best cuts among some of the candidates."""
        self.workers.check()
        cells = self.codes.of_block(block, features)
        buckets: Buckets
        if self.rules.extra_trees:
            buckets = RandomBuckets(self.codes, cells, features, keys)
        else:
            buckets = ZoomedBuckets(self.codes, cells)

        def cuts_by(
            ordered: np.ndarray, usual: np.ndarray | None, first: int
        ) -> tuple[Cuts, np.ndarray]:
            """The best cuts along these buckets, from `first` on, and their rank in a tie."""
            sums = self._sums(block, summands, ordered, usual)
            score = self._legal_scores(block, summands, sums, least_weight, first)
            peak = np.fmax.reduce(score, axis=0, initial=-np.inf)
            best = peak.max(axis=0)
            candidate = (peak == best).argmax(axis=0)
            cut = (lane(score, candidate) == best).argmax(axis=0)
            bucket = sums.bucket[cut, candidate, nodes].astype(np.uint8)
            point = (
                buckets.point[candidate, nodes]
                if isinstance(buckets, RandomBuckets)
                else np.zeros(len(keys))
            )
            goes_left = lane(ordered, candidate) <= bucket
            cuts = Cuts(best, features[candidate, nodes], lane(cells, candidate), goes_left, point)
            return cuts, (candidate << 8) + bucket - first

        nodes = np.arange(len(keys))
        if buckets.missing is None:
            usual = None
            if isinstance(buckets, ZoomedBuckets) and self.codes.mostly_usual:
                usual = buckets.of_codes(self.codes.usual[features].clip(buckets.low, buckets.high))
            return cuts_by(buckets.of_cells, usual, 0)[0]

        # Missing rows make a bucket of their own: after the others, then before them.
        present = buckets.of_cells * ~buckets.missing
        cuts, rank = cuts_by(present + buckets.missing * (present.max() + 1), None, 0)
        left, left_rank = cuts_by(present + ~buckets.missing, None, 1)
        cuts.improve(left, wins_tie=left_rank < rank)
        return cuts

    def _sums(
        self, block: Block, summands: Summands, buckets: NDArray[np.uint8], usual: np.ndarray | None
    ) -> Sums:
        """The quickest way to add up these buckets. Every way gives the same sums."""
        rows = len(buckets)
        classes = max((count for _, count in summands.labels), default=2)
        last = int(buckets.max())
        if last <= 2 and classes <= 16:
            return Masked(buckets, last)
        if usual is not None and rows >= 32:
            unusual = ((buckets != usual) & block.real[:, None]).transpose(1, 2, 0)
            if np.count_nonzero(unusual) < buckets.size // 8:
                cells = np.flatnonzero(unusual)
                bounds = cells.searchsorted(np.arange(usual.size + 1) * rows)
                if np.diff(bounds).max() < min(rows // 3, last):
                    return MostlyOneBucket(buckets, usual, cells, bounds)
        cost = classes / 12 if summands.weight.dtype.kind == "i" and classes > 12 else 1
        return (
            Sorted(buckets)
            if rows * 256 <= self.sorted_rows * (last + 1) * cost
            else Histogram(buckets)
        )

    def _legal_scores(
        self,
        block: Block,
        summands: Summands,
        sums: Sums,
        least_weight: NDArray[np.float64],
        first_bucket: int,
    ) -> NDArray[np.float64]:
        """(cuts, candidates, nodes) scores, NaN where a rule forbids the cut."""
        score, weight = self.criterion.scores(summands, sums)
        legal = sums.is_cut(weight)
        if first_bucket:
            legal &= sums.bucket >= first_bucket
        if self.rules.min_samples_leaf > 1:
            rows = sums.left(block.real.astype(np.int32))
            legal &= np.minimum(rows, rows[-1] - rows) >= self.rules.min_samples_leaf
        if self.rules.min_weight_fraction_leaf > 0:
            lighter = np.minimum(weight, weight[-1] - weight).astype(np.float64)
            legal &= np.ldexp(lighter, -summands.weight_scale) >= least_weight
        # Setting every bit makes a NaN. A masked assignment would branch, at ten times the cost.
        score.view(np.int64)[...] |= legal.view(np.int8) - 1
        return score
