"""The best cut of each node in a block.

Twin: kernels/splitting.cu
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.buckets import Buckets, RandomBuckets, ZoomedBuckets
from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.criteria import Criterion, strike_out
from gpuforest.backends.cpu.features import FeatureDraws
from gpuforest.backends.cpu.hashing import Keys
from gpuforest.backends.cpu.rectangles import Block, columns
from gpuforest.backends.cpu.summands import FEW_CLASSES, Summands
from gpuforest.backends.cpu.sums import Histogram, Masked, Sorted, Sums
from gpuforest.backends.interface import Rules

# What it costs to score some lanes apart from the others, in cuts scored.
CUTS_PER_GROUP = 1 << 15
CUTS_PER_PICKED_CELL = 0.1
# In a sparse search, how many marks can be read in the time of a dense cell, or of an entry.
MARKS_PER_CELL = 4
MARKS_PER_ENTRY = 6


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

    def improve(self, later: Cuts) -> None:
        better = later.score > self.score
        for name, values in vars(later).items():
            getattr(self, name)[..., better] = values[..., better]


@dataclass(frozen=True, eq=False)
class Lanes:
    """Lanes that are scored together. Once picked out, each stands as a node with one candidate."""

    buckets: NDArray[np.uint8]
    """(rows, candidates, nodes)"""
    last: NDArray[np.uint8]
    """(candidates, nodes) no row has a later bucket."""
    number: NDArray[np.intp]
    """(candidates, nodes) among the lanes of the block."""
    node: NDArray[np.intp] | None = None
    """The nodes of the block that they belong to; None for all, in order."""
    missing_first: bool = False

    def pick(self, lanes: NDArray[np.intp]) -> Lanes:
        node = lanes % self.last.shape[1] if self.node is None else self.node[lanes]
        buckets = columns(self.buckets, lanes)[:, None]
        last, number = self.last.take(lanes)[None], self.number.take(lanes)[None]
        return Lanes(buckets, last, number, node, self.missing_first)

    def with_missing_first(self) -> Lanes:
        """Move the last bucket to the front."""
        buckets = self.buckets + 1
        buckets *= self.buckets != self.last
        return replace(self, buckets=buckets, missing_first=True)

    def by_length(self) -> Iterator[Lanes]:
        """In groups, as every lane of a group pays for as many cuts as its longest has."""
        rows = len(self.buckets)
        cost = CUTS_PER_GROUP + CUTS_PER_PICKED_CELL * self.buckets.size
        cuts = min(rows, int(self.last.max()) + 1)
        if (cuts - 2) * self.last.size > cost:
            saved = np.bincount(self.last.ravel())[:cuts].cumsum() * np.arange(cuts)[::-1]
            if saved.max() > cost:
                short = self.last <= saved.argmax()
                for lanes in np.flatnonzero(short & (self.last > 0)), np.flatnonzero(~short):
                    if len(lanes):
                        yield from self.pick(lanes).by_length()
                return
        yield self


@dataclass(frozen=True, eq=False)
class Splitter:
    """Everything about the search for cuts that is fixed for a whole fit."""

    codes: Codes
    entries: sparse.csr_array | None
    """(features, rows) codes that are not their feature's usual one, if only those are searched."""
    draws: FeatureDraws
    criterion: Criterion
    rules: Rules
    check: Callable[[], object]
    block_cells: int
    sorted_rows: int
    outputs: int

    def cells_per_row(self, width: int) -> int:
        """How much of a block a row takes up, in a node of this size."""
        if self.entries is None:
            return max(self.draws.cells_per_row, self.outputs)
        read = self.draws.cells_per_row * min(width, self.rows_worth_a_column) // width
        return 1 + self.outputs + read // MARKS_PER_CELL

    @cached_property
    def rows_worth_a_column(self) -> int:
        """In larger nodes it is quicker to read all of a feature's entries than the node's rows."""
        assert self.entries is not None
        features, rows = self.entries.shape
        return (
            int(MARKS_PER_ENTRY * self.entries.nnz / features + rows / 8 / self.draws.cells_per_row)
            + 1
        )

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
        self._splitter.check()
        codes = self._splitter.codes
        buckets: Buckets
        if self._rules.extra_trees:
            buckets = RandomBuckets(codes, self._block, features, self._keys)
        else:
            buckets = ZoomedBuckets(codes, self._block, features)
        number = np.arange(features.size).reshape(features.shape)
        every = Lanes(buckets.of_cells, buckets.last, number)
        groups = list(every.by_length())
        if len(with_missing := np.flatnonzero(buckets.has_missing & (buckets.last > 1))):
            groups += every.pick(with_missing).with_missing_first().by_length()
        best, winner, rank = self._choose(groups, features.shape)

        ordered = columns(buckets.of_cells, winner)
        goes_left = ordered <= (rank >> 1).astype(np.uint8)
        if len(with_missing):
            goes_left |= (ordered == buckets.last.take(winner)) & (rank & 1 > 0)
        cells = columns(buckets.cells, winner)
        return Cuts(best, features.take(winner), cells, goes_left, buckets.point(winner))

    def _choose(
        self, groups: list[Lanes], shape: tuple[int, ...]
    ) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.intp]]:
        """Each node's best score, its lane, and its rank there: 2 * bucket + missing_left."""
        scored, peaks = [], np.full(shape, -np.inf)
        for lanes in groups:
            sums = self._sums(lanes)
            score = self._scores(lanes, sums)
            peak = np.fmax.reduce(score, axis=0, initial=-np.inf)
            peaks.ravel()[lanes.number] = np.maximum(peak, peaks.take(lanes.number))
            scored.append((lanes, sums, score, peak))
        best = peaks.max(axis=0)
        winner = (peaks == best).argmax(axis=0) * len(best) + np.arange(len(best))
        rank = np.full(len(best), 511)
        for lanes, sums, score, peak in scored:
            own = slice(None) if lanes.node is None else lanes.node
            won = np.flatnonzero((lanes.number == winner[own]) & (peak == best[own]))
            node = lanes.number.take(won) % len(best)
            cut = (columns(score, won) == best[node]).argmax(axis=0)
            bucket = sums.bucket(cut, *np.divmod(won, peak.shape[1])).astype(np.intp)
            rank[node] = np.minimum(rank[node], 2 * bucket - lanes.missing_first)
        return best, winner, rank

    def _sums(self, lanes: Lanes) -> Sums:
        """The quickest way to add up these buckets."""
        ordered = lanes.buckets
        rows, n_buckets = len(ordered), int(lanes.last.max()) + 1
        classes = self._summands.most_classes
        if n_buckets <= 3:
            return (Masked if classes <= FEW_CLASSES else Histogram)(ordered, n_buckets)
        # A histogram's cost grows with its buckets and its classes; that of sorting hardly does.
        table = n_buckets / 256 * max(1, classes / FEW_CLASSES)
        if rows <= self._splitter.sorted_rows * table:
            return Sorted(ordered)
        return Histogram(ordered, n_buckets)

    def _scores(self, lanes: Lanes, sums: Sums) -> NDArray[np.float64]:
        """(cuts, candidates, nodes) scores; NaN where a cut is illegal, or known not to win."""
        criterion, summands, ordered = self._criterion, self._summands, lanes.buckets
        if lanes.node is not None:
            summands = summands.of_nodes(lanes.node)
        many_cuts = len(ordered) > 4 and not self._rules.extra_trees
        score, weight, error = (criterion.estimates if many_cuts else criterion.scores)(
            summands, sums
        )
        legal = self._legal(sums, weight, lanes.node, lanes.missing_first)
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

    def _legal(
        self, sums: Sums, weight: np.ndarray, node: NDArray[np.intp] | None, missing_first: bool
    ) -> NDArray[np.bool_]:
        rules, real = self._rules, self._block.real
        legal = sums.is_cut(weight, skip_first=missing_first)
        if rules.min_samples_leaf > 1:
            rows = sums.left((real if node is None else columns(real, node)).astype(np.int32))
            legal &= np.minimum(rows, rows[-1] - rows) >= rules.min_samples_leaf
        if rules.min_weight_fraction_leaf > 0:
            lighter = np.minimum(weight, weight[-1] - weight).astype(np.float64)
            least = rules.min_weight_fraction_leaf * self._bag_weight
            scale = np.broadcast_to(self._summands.weight_scale, least.shape)
            if node is not None:
                least, scale = least[node], scale[node]
            legal &= np.ldexp(lighter, -sums.of_nodes(scale)) >= sums.of_nodes(least)
        return legal
