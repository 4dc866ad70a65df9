"""Counter-based randomness: each draw is a hash of what is being drawn.

Twin: kernels/hashing.cuh
"""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Keys = NDArray[np.uint64]

# Which hash of a tree's key, or of a node's key, serves which purpose.
BAG, ROOT, SHUFFLE, SHIFT = 0, 1, 2, 3
LEFT, RIGHT, FEATURE_ORDER, RANDOM_CUT = 0, 1, 2, 3


def mix(keys: Keys) -> Keys:
    """SplitMix64's finaliser, in place."""
    keys ^= keys >> 30
    keys *= 0xBF58476D1CE4E5B9
    keys ^= keys >> 27
    keys *= 0x94D049BB133111EB
    keys ^= keys >> 31
    return keys


def hash_of(keys: Keys, index: ArrayLike) -> Keys:
    """The `index`-th hash of each key, broadcast, with at least one dimension."""
    steps = np.array(index, dtype=np.uint64, ndmin=1)
    steps += 1
    steps *= 0x9E3779B97F4A7C15
    return mix(steps + keys)


def below(hashes: Keys, bound: ArrayLike) -> NDArray[np.int64]:
    """Uniform integers in [0, bound), for a bound under 2**32: the high half of hash * bound."""
    factor = np.asarray(bound, dtype=np.uint64)
    product = (hashes & 0xFFFFFFFF) * factor
    product >>= 32
    product += (hashes >> 32) * factor
    product >>= 32
    return product.view(np.int64)


def tree_keys(seed: int, trees: range) -> Keys:
    return hash_of(mix(np.array([seed], dtype=np.uint64)), np.arange(trees.start, trees.stop))
