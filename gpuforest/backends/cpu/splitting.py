"""The best cut of each node in a block.

Twin: kernels/splitting.cu
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.buckets import MOST_BUCKETS, Buckets, RandomBuckets, ZoomedBuckets
from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.criteria import Criterion, Summands
from gpuforest.backends.cpu.features import candidates
from gpuforest.backends.cpu.hashing import Keys
from gpuforest.backends.cpu.rectangles import Block
from gpuforest.backends.cpu.sums import Histogram, Sorted, Sums
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.interface import Rules


@dataclass(eq=False)
class Cuts:
    """One cut for each node; none where the score is -inf."""

    score: NDArray[np.float64]
    feature: NDArray[np.int64]
    last_code: NDArray[np.int64]
    """Codes up to this one go left."""
    missing_left: NDArray[np.bool_]
    point: NDArray[np.float64]
    """The value that an extra tree drew."""

    def improve(self, later: Cuts) -> None:
        better = later.score > self.score
        for name, values in vars(later).items():
            np.copyto(getattr(self, name), values, where=better)


@dataclass(frozen=True, eq=False)
class Splitter:
    """The search for cuts, with everything about it that is fixed for a whole fit."""

    codes: Codes
    criterion: Criterion
    rules: Rules
    workers: Workers
    block_cells: int
    sorted_rows: int

    def best_cuts(
        self, block: Block, summands: Summands, keys: Keys, bag_weight: NDArray[np.float64]
    ) -> Cuts:
        features = candidates(self.codes, block, keys, self.rules.max_features)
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

        def best_of(ordered: np.ndarray, first_bucket: int) -> list[np.ndarray]:
            sums = self._sums(ordered)
            score = self._legal_scores(block, summands, sums, least_weight, first_bucket)
            candidate = score.max(axis=0).argmax(axis=0)
            cut = score[:, candidate, nodes].argmax(axis=0), candidate, nodes
            return [score[cut], candidate, sums.bucket[cut].astype(np.int64) - first_bucket]

        nodes = np.arange(len(keys))
        missing_left = np.zeros(len(keys), bool)
        if buckets.missing is None:
            score, candidate, bucket = best_of(buckets.of_cells, 0)
        else:
            # Missing rows make a bucket of their own: after the others, then before them.
            present = buckets.of_cells * ~buckets.missing
            right = best_of(present + buckets.missing * (present.max() + 1), 0)
            left = best_of(present + ~buckets.missing, 1)
            earlier = (
                left[1] * (MOST_BUCKETS + 1) + left[2] < right[1] * (MOST_BUCKETS + 1) + right[2]
            )
            missing_left = (left[0] > right[0]) | (left[0] == right[0]) & earlier
            score, candidate, bucket = (
                np.where(missing_left, *pair) for pair in zip(left, right, strict=True)
            )

        lanes = candidate, nodes
        point = buckets.point[lanes] if isinstance(buckets, RandomBuckets) else np.zeros(len(keys))
        return Cuts(score, features[lanes], buckets.last_code(lanes, bucket), missing_left, point)

    def _sums(self, buckets: NDArray[np.uint8]) -> Sums:
        return Sorted(buckets) if len(buckets) <= self.sorted_rows else Histogram(buckets)

    def _legal_scores(
        self,
        block: Block,
        summands: Summands,
        sums: Sums,
        least_weight: NDArray[np.float64],
        first_bucket: int,
    ) -> NDArray[np.float64]:
        """(cuts, candidates, nodes) scores, -inf where a rule forbids the cut."""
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
        np.copyto(score, -np.inf, where=~legal)
        return score
