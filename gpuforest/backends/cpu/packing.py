"""Many rows walked down a few trees, with each node packed into one integer.

A step costs two gathers and a few additions and shifts. From the top bit down, a node's word holds

    its column:  2 * (feature + 1) + missing_left, or 0 for a leaf
    a slot:      that of its left child, which the right child follows; a leaf names its own
    32 bits:     the complement of its threshold's key

Adding a value's key carries into the slot exactly when it exceeds the threshold's key. Keys have
only float32's precision, so the rare walker whose key *equals* the threshold's, which leaves the
low 32 bits all ones, is decided on the true values.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.reading import Block, Indices, SparseCells
from gpuforest.backends.cpu.walking import MOVING_SHARE
from gpuforest.backends.cpu.workers import carry_on
from gpuforest.forest import Forest

Keys = NDArray[np.uint32] | SparseCells

ALL_ONES = 2**32 - 1
ZERO_KEY = 2**31
# Either side of every threshold's key, those of the infinities included, and never a tie.
MISSING_LEFT_KEY, MISSING_RIGHT_KEY = 0, ALL_ONES - 1
# The arrays of a step stay in cache, yet are long enough for threads to share the interpreter.
WALKERS_PER_PIECE = 1 << 17


def slot_bits(n_features: int) -> int:
    """How many bits of a word are left for slots. A tree takes a slot for each of its nodes."""
    return 31 - (2 * n_features + 1).bit_length()


def ordered_keys(values: NDArray[np.floating]) -> NDArray[np.uint32]:
    """Integers that never fall as the values rise."""
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        # Adding zero turns -0.0 into 0.0.
        bits = np.add(values, 0.0, dtype=np.float32).view(np.int32)
    flips = bits >> 31
    flips |= np.int32(-(2**31))
    bits ^= flips
    return bits.view(np.uint32)


def block_keys(block: Block) -> Keys:
    """A key for each cell; if some are missing, one for each value of `missing_left`."""
    cells = block.cells
    values = cells.values if isinstance(cells, SparseCells) else cells
    keys = ordered_keys(values)
    if block.has_missing:
        keys = np.stack([keys, keys], axis=1).reshape(-1)
        missing = 2 * np.flatnonzero(np.isnan(values))
        keys[missing] = MISSING_RIGHT_KEY
        keys[missing + 1] = MISSING_LEFT_KEY
    if not isinstance(cells, SparseCells):
        return keys
    places = np.add.outer(2 * cells.places, [0, 1]).ravel() if block.has_missing else cells.places
    return SparseCells(places, keys, ZERO_KEY)


class PackedTrees:
    """Consecutive trees. Slots 2s and 2s + 1 hold the children of split s; the roots come last."""

    def __init__(self, forest: Forest, trees: range, n_features: int) -> None:
        """Make room. `pack` must then be called for every tree, from any number of threads."""
        self._forest, self._trees = forest, trees
        self._slot_bits = slot_bits(n_features)
        self._first_split = int(forest.split_start[trees.start])
        self._first_root = 2 * (int(forest.split_start[trees.stop]) - self._first_split)
        self._words = np.empty(self._first_root + len(trees), dtype=np.int64)
        self._leaves = np.empty(len(self._words), dtype=np.int32)

    def pack(self, trees: range) -> None:
        forest = self._forest
        starts = forest.split_start[trees.start : trees.stop + 1]
        splits, sizes = slice(starts[0], starts[-1]), np.diff(starts)
        first, last = 2 * (starts[[0, -1]] - self._first_split)

        # One spare word at the end gives the gather for a leaf somewhere to land.
        words = np.zeros(sizes.sum() + 1, dtype=np.int64)
        words[:-1] = 2 * (forest.feature[splits] + 1) + forest.missing_left[splits]
        words <<= self._slot_bits
        words[:-1] |= np.arange(first, last, 2)
        words <<= 32
        words[:-1] |= ~ordered_keys(forest.threshold[splits])

        def fill(first_slot: int, nodes: NDArray[np.integer], bases: Indices) -> None:
            slots = slice(first_slot, first_slot + len(nodes))
            own = np.arange(slots.start << 32, slots.stop << 32, 1 << 32)
            own *= nodes < 0
            np.add(own, words.take((bases + nodes) | (nodes >> 31)), out=self._words[slots])
            self._leaves[slots] = ~nodes

        bases = starts[:-1] - starts[0]
        fill(int(first), forest.children[splits].reshape(-1), np.repeat(bases, 2 * sizes))
        fill(self._first_root + trees.start - self._trees.start, (sizes > 0) - 1, bases)

    def walk(
        self,
        block: Block,
        keys: Keys,
        rows: Indices,
        trees: Indices,
        check: Callable[[], object] = carry_on,
    ) -> NDArray[np.int32]:
        """As `walking.walk` from the roots, given the block's keys."""
        shape = np.broadcast(rows, trees).shape
        slots = np.broadcast_to(trees + (self._first_root - self._trees.start), shape).flatten()
        # The column counts features from 1.
        offsets = np.broadcast_to((rows * block.width - 1) << block.has_missing, shape).flatten()

        # Each round gathers the walkers that still move, so those on long paths share calls.
        ends, walkers = slots, None
        while len(slots):
            moving = np.empty(len(slots), dtype=np.bool_)
            for start in range(0, len(slots), WALKERS_PER_PIECE):
                piece = slice(start, start + WALKERS_PER_PIECE)
                moving[piece] = self._advance(block, keys, slots[piece], offsets[piece], check)
            kept = np.flatnonzero(moving)
            if walkers is not None:
                ends[walkers] = slots
            walkers = kept if walkers is None else walkers.take(kept)
            slots, offsets = slots.take(kept), offsets.take(kept)
        return self._leaves.take(ends).reshape(shape)

    def _advance(
        self,
        block: Block,
        keys: Keys,
        slots: Indices,
        offsets: Indices,
        check: Callable[[], object],
    ) -> NDArray[np.bool_]:
        """Move `slots` on, in place, until enough are leaves. Return which are not."""
        column_shift = 32 + self._slot_bits + (not block.has_missing)
        slot_mask = (1 << self._slot_bits) - 1
        words, cells = np.empty_like(slots), np.empty_like(slots)
        halves = words.view(np.uint32)
        while True:
            check()
            # "wrap" is the fastest mode, and the only cell out of range is one that a leaf reads.
            self._words.take(slots, out=words, mode="wrap")
            np.right_shift(words, column_shift, out=cells)
            if np.count_nonzero(cells) < MOVING_SHARE * len(cells):
                return cells != 0
            cells += offsets
            words += keys.take(cells, mode="wrap")
            np.right_shift(words, 32, out=slots)
            slots &= slot_mask
            if halves.max() == ALL_ONES:
                tied = np.flatnonzero(halves == ALL_ONES) >> 1
                values = block.cells.take(cells.take(tied) >> block.has_missing)
                splits = self._first_split + (slots.take(tied) >> 1)
                slots[tied] += values > self._forest.threshold.take(splits)
