"""The out-of-bag error after each tree, from one walk of the forest.

Twin: kernels/curves.cu
"""

from __future__ import annotations

import threading

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.cpu.reading import Indices
from gpuforest.backends.errors import Errors, Floats, add_columns
from gpuforest.forest import Forest


class Curve:
    """Each row's prediction so far, and how each tree changed the sum of their errors."""

    def __init__(self, forest: Forest, errors: Errors, hard_votes: bool) -> None:
        self._forest, self._errors, self._hard_votes = forest, errors, hard_votes
        rows = len(errors.y)
        self._totals = np.zeros((rows, forest.n_channels))
        self._answers = np.zeros(rows)
        self._terms = np.zeros(rows)
        self._lock = threading.Lock()
        self.changes = np.zeros((forest.n_trees, errors.bands + 1), dtype=np.int64)

    def add(self, chunk: slice, rows: Indices, trees: Indices, leaves: NDArray[np.int32]) -> None:
        """The `Visitor` of an out-of-bag query."""
        if not len(rows):
            return
        rows = rows + chunk.start
        leaves_across = leaves + (self._forest.split_start.take(trees) + trees)
        before, after = np.empty(len(rows)), np.empty(len(rows))
        is_new = np.empty(len(rows), dtype=np.bool_)
        starts = np.unique(trees.searchsorted(np.arange(trees[0], trees[-1] + 2)))
        for tree in map(slice, starts[:-1], starts[1:]):
            own = rows[tree]
            answers = self._answers.take(own) + 1
            totals = self._totals.take(own, axis=0) + self._values(leaves_across[tree])
            before[tree], is_new[tree] = self._terms.take(own), answers == 1
            after[tree] = self._error(own, totals / answers[:, None])
            self._answers[own], self._totals[own], self._terms[own] = answers, totals, after[tree]

        changed = np.flatnonzero(before != after)
        bands, amounts = self._errors.to_integers(np.stack([after[changed], -before[changed]]))
        width, changes = self.changes.shape[1], self.changes.reshape(-1)
        with self._lock:
            np.add.at(changes, (trees[changed] * width + bands).ravel(), amounts.ravel())
            np.add.at(changes, trees[is_new] * width + width - 1, 1)

    def _values(self, leaves: Indices) -> Floats:
        values = self._forest.leaf_values(leaves)
        if not self._hard_votes:
            return values
        votes = np.zeros_like(values)
        np.put_along_axis(votes, self._errors.winners(values), 1.0, axis=1)
        return votes

    def _error(self, rows: Indices, means: Floats) -> Floats:
        errors = self._errors
        y = errors.y.take(rows, axis=0)
        if errors.squared:
            return np.ldexp(add_columns(np.square(means - y)), -errors.exponent)
        return (errors.winners(means) != y).any(axis=1) * 2.0**-errors.exponent
