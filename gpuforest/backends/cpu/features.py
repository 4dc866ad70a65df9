"""Which features a node tries.

Twin: kernels/features.cuh
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.hashing import FEATURE_ORDER, Keys, below, hash_of
from gpuforest.backends.cpu.marks import Known, Marks
from gpuforest.backends.cpu.rectangles import Block, columns, pieces, sort_rows

ENTRIES_PER_CANDIDATE = 8
ENTRIES_PER_PIECE = 1 << 17
PROBES = 12


def feature_order(keys: Keys, n_features: int, length: int) -> NDArray[np.int64]:
    """(length, nodes) the first entries of each node's shuffle of the features."""
    steps = np.arange(length)[:, None]
    targets = below(hash_of(hash_of(keys, FEATURE_ORDER), steps), n_features - steps)
    targets += steps
    if len(keys) >= 64 and n_features <= 64 * length:
        return _swap(targets, n_features)
    return _trace_swaps(np.ascontiguousarray(targets.T))


def _swap(targets: NDArray[np.int64], n_features: int) -> NDArray[np.int64]:
    """Carry out (steps, nodes) swaps, on a list of all the features for each node."""
    nodes = targets.shape[1]
    table = np.empty((n_features, nodes), np.min_scalar_type(n_features))
    table[:] = np.arange(n_features, dtype=table.dtype)[:, None]
    places, cells = targets * nodes + np.arange(nodes), table.ravel()
    for step, place in enumerate(places):
        targets[step] = cells[place]
        cells[place] = table[step]
    return targets


def _trace_swaps(targets: NDArray[np.int64]) -> NDArray[np.int64]:
    """What (nodes, steps) swaps would yield, at a cost that the number of features does not touch.

    A step yields its target, unless an earlier step had the same one. Then it yields what the
    latest such step left there, which is what stood at that step's own position.
    """
    nodes, length = targets.shape
    bits = length.bit_length()
    swaps = targets << bits | np.arange(length)
    swaps.sort(axis=1)
    target = swaps >> bits
    node_start = np.arange(nodes)[:, None] * length
    step = ((swaps & (1 << bits) - 1) + node_start).ravel()
    repeats = np.zeros(swaps.shape, bool)
    repeats[:, 1:] = target[:, 1:] == target[:, :-1]
    repeated = np.flatnonzero(repeats)

    # What stands at a position came from the last step that targeted it, and so on backwards.
    # A step that targets its own position is never asked what it left there.
    source = np.arange(swaps.size)
    is_last = target < length
    is_last[:, :-1] &= ~repeats[:, 1:]
    last = np.flatnonzero(is_last)
    source[(target + node_start).take(last)] = step[last]
    origin = source[step[repeated - 1]]
    while not np.array_equal(earlier := source[origin], origin):
        origin = earlier
    targets.ravel()[step[repeated]] = origin % length
    return np.ascontiguousarray(targets.T)


class FeatureDraws:
    """Finds each node's candidates: the first features of its order that vary in it."""

    def __init__(self, codes: Codes, max_features: int, marks: Marks | None) -> None:
        self._codes, self._max_features, self.marks = codes, max_features, marks
        self.cells_per_row = max(max_features, codes.n_features // 64 if marks else 0)

    def candidates(self, block: Block, keys: Keys) -> NDArray[np.int64]:
        """(candidates, nodes) in order. Constant features, which have no cut, fill spare places."""
        if self.marks is not None:
            return self.first_that_vary(block, keys, *self.marks.known(block.rows))
        if self._max_features == self._codes.n_features and block.width > 2:
            return feature_order(keys, self._max_features, self._max_features)
        return self.first_that_vary(block, keys, None, 1.0)

    def first_that_vary(
        self, block: Block, keys: Keys, known: Known | None, share: float
    ) -> NDArray[np.int64]:
        """The candidates, given what is known already and about what share of features vary."""
        n_features = self._codes.n_features
        # Two rows can be parted in only one way, so the first candidate wins.
        wanted = 1 if block.width == 2 else self._max_features
        limit = ENTRIES_PER_CANDIDATE * wanted
        length = wanted if known is None else int(min(limit, 1.5 * wanted / max(share, 0.01)))

        chosen = np.empty((wanted, len(keys)), np.int64)
        found = np.empty(len(keys), np.int64)
        lacking = np.arange(len(keys))
        while len(lacking):
            length = min(length, n_features)
            step = max(1, ENTRIES_PER_PIECE // length)
            for first in range(0, len(lacking), step):
                nodes = lacking[first : first + step]
                order = feature_order(keys[nodes], n_features, length)
                varies = self._vary(block, nodes, order, known)
                chosen[:, nodes], found[nodes] = _first(order, varies, wanted, length > limit)
            if length == n_features:
                break
            lacking = lacking[found[lacking] < (wanted if length < limit else 1)]
            length = min(3 * length, limit) if length < limit else 4 * length
        return chosen[: max(1, found.max())]

    def _vary(
        self,
        block: Block,
        nodes: NDArray[np.int64],
        features: NDArray[np.int64],
        known: Known | None,
    ) -> NDArray[np.bool_]:
        """Whether (entries, nodes) features take two codes or more in these nodes of the block."""
        codes, rows = self._codes, block.rows
        # A node's first and last rows settle most lanes, and a few more settle most of the rest.
        if known is None:
            varies = codes.at(rows[0, nodes], features) != codes.at(rows[-1, nodes], features)
            unsure = np.flatnonzero(~varies)
        else:
            varies, may_vary = known(features, nodes)
            unsure = np.flatnonzero(may_vary)
            feature, node = features.take(unsure), nodes[unsure % len(nodes)]
            varies.put(unsure, True)
            unsure = unsure[codes.at(rows[0, node], feature) == codes.at(rows[-1, node], feature)]
        for stride in (len(rows) // PROBES, 1) if len(rows) > 4 * PROBES else (1,):
            for part in pieces(len(unsure), ENTRIES_PER_PIECE * stride // len(rows)):
                lanes = unsure[part]
                probed = columns(rows[::stride], nodes[lanes % len(nodes)])
                cells = codes.at(probed, features.take(lanes))
                varies.put(lanes, (cells != cells[0]).any(axis=0))
            unsure = unsure[~varies.take(unsure)]
        return varies


def _first(
    order: NDArray[np.int64], varies: NDArray[np.bool_], wanted: int, only_one: bool
) -> tuple[NDArray[np.int64], NDArray[np.int64] | int]:
    """Each node's first entries that vary, then constant ones, and how many vary."""
    length, nodes = order.shape
    if length == wanted and varies.all():
        return order, wanted
    if only_one:
        varies &= varies.cumsum(axis=0) == 1
    bits = length.bit_length()
    entries = np.left_shift(~varies, bits, dtype=np.int32)
    entries |= np.arange(length, dtype=np.int32)[:, None]
    sort_rows(entries)
    entries = entries[:wanted]
    places = (entries & (1 << bits) - 1) * np.int64(nodes) + np.arange(nodes)
    return order.take(places), (entries < length).sum(axis=0)
