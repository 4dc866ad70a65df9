"""The search for cuts where nearly every cell holds its feature's usual code, such as zero.

Only the other cells, the *entries*, are read. A lane's usual rows get what its entries leave over.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.buckets import zoom
from gpuforest.backends.cpu.criteria import strike_out
from gpuforest.backends.cpu.rectangles import Block
from gpuforest.backends.cpu.splitting import Cuts, Search
from gpuforest.backends.cpu.sums import Sums

CODE_BITS = 16
SAMPLED_FEATURES = 256


class Listed(Sums):
    """Sums at a flat list of cuts, as (2, 1, cuts): those on the left, then the totals."""

    def __init__(self, keys: NDArray[np.int64], bits: int, size: np.ndarray, block: Block) -> None:
        """Each key holds a lane and a code, above `bits` that hold the flat place of a row.

        `size` is (nodes, candidates): how many keys each lane has, one at least. A place past the
        block's last stands for the lane's usual rows.
        """
        keys.sort()
        self._places = keys & (1 << bits) - 1
        self._usual = np.flatnonzero(self._places == block.rows.size)
        keys >>= bits
        self._usual_lane = keys.take(self._usual) >> CODE_BITS
        self._candidates, size = size.shape[1], size.ravel()
        last = np.cumsum(size) - 1
        self._first = last - size + 1

        code = keys.astype(np.uint16)
        bucket = code >> zoom(code[self._first], code[last]).repeat(size)
        is_cut = np.empty(len(keys), bool)
        np.not_equal(bucket[1:], bucket[:-1], out=is_cut[:-1])
        is_cut[last] = False
        self._cuts = np.flatnonzero(is_cut)
        self.keys = keys.take(self._cuts)
        """The lane, and the last code on the left, of each cut."""
        self.per_node = np.diff(
            self._cuts.searchsorted(last[self._candidates - 1 :: self._candidates]), prepend=0
        )

    def left(self, values: np.ndarray) -> np.ndarray:
        total = values.sum(axis=0, dtype=values.dtype)
        lane_total = total.repeat(self._candidates)
        listed = values.ravel("F").take(self._places, mode="clip")
        listed[self._usual] = 0
        rest = lane_total - np.add.reduceat(listed, self._first, dtype=values.dtype)
        listed[self._usual] = rest.take(self._usual_lane)
        # Each lane begins by taking back the one before it, so one running sum serves for all.
        listed[self._first[1:]] -= lane_total[:-1]
        np.cumsum(listed, out=listed)
        left = np.empty((2, 1, len(self._cuts)), values.dtype)
        listed.take(self._cuts, out=left[0, 0], mode="wrap")
        left[1] = self.of_nodes(total)
        return left

    def of_nodes(self, values: np.ndarray) -> np.ndarray:
        return values.repeat(self.per_node)


class Entries(NamedTuple):
    """The entries of some lanes, which are numbered node by node."""

    lane: NDArray[np.int64]
    place: NDArray[np.int64]
    """Of the row in the block, numbered node by node."""
    code: np.ndarray


class SparseSearch(Search):
    def _best(self) -> Cuts:
        splitter, block = self._splitter, self._block
        splitter.check()
        if block.width > splitter.rows_worth_a_column:
            features = splitter.draws.first_that_vary(
                block, self._keys, self._known, self._share()
            ).T.copy()
            entries = self._down_columns(features, np.arange(len(features)))
        else:
            features = splitter.draws.candidates(block, self._keys).T.copy()
            entries = self._along_rows(features)

        counts = np.bincount(entries.lane, minlength=features.size).reshape(features.shape)
        has_usual = counts < block.size[:, None]
        with_usual = np.flatnonzero(has_usual)
        bits = block.rows.size.bit_length()
        keys = np.concatenate([entries.lane, with_usual])
        keys <<= CODE_BITS
        keys |= np.concatenate([entries.code, splitter.codes.usual[features.take(with_usual)]])
        keys <<= bits
        keys[: len(entries.lane)] |= entries.place
        keys[len(entries.lane) :] |= block.rows.size
        return self._first_best(Listed(keys, bits, counts + has_usual, block), features)

    def _along_rows(self, features: NDArray[np.int64]) -> Entries:
        """The entries of (nodes, candidates) features, from the marks of the nodes' rows."""
        block, marks = self._block, self._splitter.draws.marks
        assert marks is not None
        nodes, n_features = len(features), self._splitter.codes.n_features
        rows = np.ascontiguousarray(block.rows)
        place, feature = marks.among(rows, features)
        real = np.flatnonzero(block.real.take(place))
        place, feature = place.take(real), feature.take(real)
        step = place // nodes
        node = place - step * nodes
        lanes = np.empty((nodes, n_features), np.int32)
        np.put_along_axis(lanes, features, np.arange(features.size).reshape(features.shape), 1)
        lane = lanes.take(node * n_features + feature).astype(np.int64)
        return Entries(
            lane, node * block.width + step, self._splitter.codes.at(rows.take(place), feature)
        )

    def _down_columns(self, features: NDArray[np.int64], nodes: NDArray[np.int64]) -> Entries:
        """The entries of (nodes, candidates) features, from among those of all the rows."""
        assert self._splitter.entries is not None
        columns = self._splitter.entries[features.ravel()]
        per_node = np.diff(columns.indptr[:: features.shape[1]])
        cell = np.repeat(nodes * columns.shape[1], per_node)
        cell += columns.indices
        place = self._places.take(cell, mode="wrap")
        inside = np.flatnonzero(place >= 0)
        lane = np.arange(features.size).repeat(np.diff(inside.searchsorted(columns.indptr)))
        return Entries(lane, place.take(inside), columns.data.take(inside))

    @cached_property
    def _places(self) -> np.ndarray:
        """(nodes, all rows) each row's place in the block, or -1 if it is not in the node."""
        block, n_rows = self._block, len(self._splitter.codes.matrix)
        places = np.full(len(block.size) * n_rows, -1, np.int32)
        place = np.flatnonzero(block.real.T)
        places[(block.rows + np.arange(0, len(places), n_rows)).T.take(place)] = place
        return places

    def _share(self) -> float:
        """About what share of the features have entries in a node, judged from some of them."""
        assert self._splitter.entries is not None
        bounds, n_rows = self._splitter.entries.indptr, len(self._splitter.codes.matrix)
        step = 1 + len(bounds) // SAMPLED_FEATURES
        expected = (bounds[1::step] - bounds[:-1:step]) * (self._block.size.min() / n_rows)
        return 1 - np.exp(-expected).mean()

    def _known(self, features: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        lane = self._down_columns(features.T, nodes).lane
        counts = np.bincount(lane, minlength=features.size).reshape(features.T.shape).T.copy()
        size = self._block.size[nodes]
        return (counts > 0) & (counts < size), counts == size

    def _first_best(self, sums: Listed, features: NDArray[np.int64]) -> Cuts:
        """The first best of each node's cuts, which are listed in the order that breaks ties."""
        best, key = np.full(len(features), -np.inf), np.zeros(len(features), np.int64)
        if len(nodes := np.flatnonzero(sums.per_node)):
            score, weight, _ = self._criterion.scores(self._summands, sums)
            score = strike_out(score[0], self._legal(sums, weight, None, False)[0])[0]
            first = (np.cumsum(sums.per_node) - sums.per_node)[nodes]
            best[nodes] = np.fmax(np.fmax.reduceat(score, first), -np.inf)
            winners = np.flatnonzero(score == sums.of_nodes(best))
            split = best[nodes] > -np.inf
            key[nodes[split]] = sums.keys[winners[winners.searchsorted(first[split])]]
        feature = features.take(key >> CODE_BITS)
        codes = self._splitter.codes.at(self._block.rows, feature)
        return Cuts(best, feature, codes, codes <= key.astype(codes.dtype), np.zeros(len(best)))
