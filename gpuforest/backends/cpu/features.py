"""Which features a node tries.

Twin: kernels/features.cuh
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.codes import Codes
from gpuforest.backends.cpu.hashing import FEATURE_ORDER, Keys, below, hash_of
from gpuforest.backends.cpu.rectangles import Block

ENTRIES_PER_CANDIDATE = 8
ENTRIES_PER_PIECE = 1 << 18


def feature_order(keys: Keys, n_features: int, length: int) -> NDArray[np.int64]:
    """(length, nodes) the first entries of each node's shuffle of the features.

    The swaps are never carried out, so the cost does not depend on the number of features. Step j
    yields its target, unless an earlier step had the same one; then it yields what the latest such
    step left there, which is what stood at that step's own position.
    """
    steps = np.arange(length)
    targets = steps + below(
        hash_of(hash_of(keys, FEATURE_ORDER)[:, None], steps), n_features - steps
    )
    bits = length.bit_length()
    swaps = targets << bits | steps
    swaps.sort(axis=1)
    target = swaps >> bits
    node_start = np.arange(len(keys))[:, None] * length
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


def candidates(codes: Codes, block: Block, keys: Keys, max_features: int) -> NDArray[np.int64]:
    """(candidates, nodes) in order. Constant features, which have no cut, fill spare places."""
    chosen = feature_order(keys, codes.n_features, max_features)
    if max_features == codes.n_features:
        return chosen
    lacking = np.flatnonzero(~codes.vary(block.rows, chosen).all(axis=0))
    limit = ENTRIES_PER_CANDIDATE * max_features
    length = 2 * max_features
    while len(lacking):
        length = min(length, codes.n_features)
        found = []
        for nodes in np.array_split(lacking, -(-len(lacking) * length // ENTRIES_PER_PIECE)):
            order = feature_order(keys[nodes], codes.n_features, length)
            varies = codes.vary(block.rows[:, nodes], order)
            if length > limit:
                varies &= np.cumsum(varies, axis=0) == 1
            first = np.argsort(~varies, axis=0, kind="stable")[:max_features]
            chosen[:, nodes] = np.take_along_axis(order, first, axis=0)
            found.append(varies.sum(axis=0))
        if length == codes.n_features:
            break
        lacking = lacking[np.concatenate(found) < (max_features if length < limit else 1)]
        length *= 4
    return chosen
