"""Each tree's bootstrap sample.

Twin: kernels/bagging.cu
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.hashing import BAG, below, hash_of, tree_keys
from gpuforest.backends.interface import Bags

# Hashing takes a dozen passes over its array, so it goes in pieces that stay in cache.
DRAWS_PER_PIECE = 1 << 15


def drawn_rows(bags: Bags, tree: int) -> NDArray[np.int64]:
    """(draws,) the rows that a tree draws, in the order drawn."""
    if not bags.bootstrap:
        return np.arange(bags.rows)
    key = hash_of(tree_keys(bags.seed, range(tree, tree + 1)), BAG)
    rows = np.empty(bags.draws, dtype=np.int64)
    for start in range(0, bags.draws, DRAWS_PER_PIECE):
        stop = min(start + DRAWS_PER_PIECE, bags.draws)
        rows[start:stop] = below(hash_of(key, np.arange(start, stop)), bags.rows)
    return rows


def bag_counts(bags: Bags, tree: int) -> NDArray[np.int64]:
    """(rows,) how often a tree draws each row."""
    return np.bincount(drawn_rows(bags, tree), minlength=bags.rows)
