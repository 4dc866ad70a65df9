"""The search for cuts where nearly every cell holds its feature's usual code, such as zero.

Only the other cells, the *entries*, are read. A lane's usual rows get what its entries leave over.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuforest.backends.cpu.buckets import zoom
from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.criteria import strike_out
from gpuforest.backends.cpu.splitting import Cuts, Search
from gpuforest.backends.cpu.sums import Sums
from gpuforest.backends.interface import Rules

CELLS_PER_READ = 1 << 20
CODE_BITS = 16


def entries_if_few(codes: Codes, rules: Rules) -> sparse.csr_array | None:
    """The entries, if reading all of a row's is quicker than reading its candidates."""
    rows, features = codes.matrix.shape
    density = 1 - codes.usual_share.mean()
    quicker = (
        density * (features + 8 * rules.max_features) < 2 * rules.max_features + features / 128
    )
    if not quicker or codes.has_missing or rules.extra_trees:
        return None
    step = max(1, CELLS_PER_READ // rows)
    places = np.concatenate(
        [
            first * rows
            + np.flatnonzero(codes.matrix.T[first:][:step] != codes.usual[first:][:step, None])
            for first in range(0, features, step)
        ]
    )
    feature, row = np.divmod(places, rows)
    return sparse.csr_array((codes.matrix[row, feature], (row, feature)), shape=(rows, features))


class Listed(Sums):
    """Sums at a flat list of cuts, as (2, 1, cuts): those on the left, then the totals."""

    def __init__(
        self, keys: NDArray[np.int64], bits: int, candidates: int, usual_place: int
    ) -> None:
        """Each key holds a lane and a code, above `bits` that hold the flat place of a row."""
        keys.sort()
        self._places = keys & (1 << bits) - 1
        code = keys >> bits & (1 << CODE_BITS) - 1
        lane = keys >> bits + CODE_BITS
        opens = np.append(True, lane[1:] != lane[:-1])
        self._first = np.flatnonzero(opens)
        size = np.diff(self._first, append=len(keys))
        run = np.repeat(np.arange(len(size)), size)

        bucket = code >> zoom(code[self._first], code[self._first + size - 1])[run]
        self._cuts = np.flatnonzero((bucket[1:] != bucket[:-1]) & ~opens[1:])
        self._cut_first = self._first[run[self._cuts]]
        self.last_code = code[self._cuts]
        self.node, self.candidate = np.divmod(lane[self._cuts], candidates)

        self._usual = np.flatnonzero(self._places == usual_place)
        self._usual_run, self._usual_node = run[self._usual], lane[self._usual] // candidates

    def left(self, values: np.ndarray) -> np.ndarray:
        total = values.sum(axis=0, dtype=values.dtype)
        listed = np.append(values.ravel("F"), 0).astype(np.int64).take(self._places)
        others = np.add.reduceat(listed, self._first)
        listed[self._usual] = total[self._usual_node] - others[self._usual_run]
        # The running sum may wrap round, but differences within a lane are still exact.
        running = np.zeros(len(listed) + 1, np.int64)
        np.cumsum(listed, out=running[1:])
        left = np.empty((2, 1, len(self._cuts)), values.dtype)
        left[0], left[1] = running[1:][self._cuts] - running[self._cut_first], total[self.node]
        return left

    def of_nodes(self, values: np.ndarray) -> np.ndarray:
        return values[self.node]


class SparseSearch(Search):
    def _best(self) -> Cuts:
        block, codes = self._block, self._splitter.codes
        assert self._splitter.entries is not None
        self._splitter.workers.check()
        places = np.flatnonzero(block.real.T)
        entries = self._splitter.entries[block.rows.T.take(places)]
        per_row = np.diff(entries.indptr)
        cells = np.repeat(places // block.width * codes.n_features, per_row)
        cells += entries.indices
        table = np.bincount(cells, minlength=len(block.size) * codes.n_features)

        def known(features: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            counts, size = table.take(features + nodes * codes.n_features), block.size[nodes]
            return (counts > 0) & (counts < size), counts == size

        share = min(1.0, np.count_nonzero(table) / len(table))
        features = self._splitter.draws.first_that_vary(block, self._keys, known, share).T
        nodes, candidates = features.shape
        lane_cells = (features + np.arange(nodes)[:, None] * codes.n_features).ravel()
        counts = table[lane_cells]
        # The table now tells each entry its lane, as a negative number, if it has one.
        table[lane_cells] = ~np.arange(len(lane_cells))
        lanes = table.take(cells)
        chosen = np.flatnonzero(lanes < 0)
        with_usual = np.flatnonzero(counts < np.repeat(block.size, candidates))

        bits = block.rows.size.bit_length()
        keys = np.concatenate([~lanes[chosen], with_usual]) << CODE_BITS
        keys |= np.concatenate([entries.data[chosen], codes.usual[features.take(with_usual)]])
        keys <<= bits
        keys[: len(chosen)] |= np.repeat(places, per_row)[chosen]
        keys[len(chosen) :] |= block.rows.size
        return self._choose(Listed(keys, bits, candidates, block.rows.size), features)

    def _choose(self, sums: Listed, features: NDArray[np.int64]) -> Cuts:
        """The first best of each node's cuts, which are listed in the order that breaks ties."""
        nodes = len(features)
        best, feature, last_code = (
            np.full(nodes, -np.inf),
            features[:, 0].copy(),
            np.zeros(nodes, int),
        )
        if len(sums.node):
            score, weight, _ = self._criterion.scores(self._summands, sums)
            score = strike_out(score, self._legal(sums, weight, missing_first=False))[0, 0]
            first = np.flatnonzero(np.diff(sums.node, prepend=-1))
            best[sums.node[first]] = np.fmax(np.fmax.reduceat(score, first), -np.inf)
            winners = np.flatnonzero(score == best[sums.node])
            winners = winners[np.diff(sums.node[winners], prepend=-1) > 0]
            node = sums.node[winners]
            feature[node] = features[node, sums.candidate[winners]]
            last_code[node] = sums.last_code[winners]
        codes = self._splitter.codes.at(self._block.rows, feature)
        return Cuts(best, feature, codes, codes <= last_code.astype(codes.dtype), np.zeros(nodes))
