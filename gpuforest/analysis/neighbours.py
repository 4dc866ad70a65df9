"""Queries of a `LeafIndex`, in pieces that bound the memory."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuforest.backends.interface import LeafIndex, Progress
from gpuforest.inputs.matrix import Matrix

PAIRS_PER_PIECE = 1 << 22


def pieces(rows: int, n_trees: int, progress: Progress) -> Iterator[slice]:
    """Runs of rows whose leaves are few enough to hold at once."""
    step = max(1, PAIRS_PER_PIECE // n_trees)
    for start in range(0, rows, step):
        stop = min(start + step, rows)
        yield slice(start, stop)
        progress(stop - start)


def walks(
    index: LeafIndex, X: Matrix, n_trees: int, progress: Progress
) -> Iterator[tuple[slice, Any]]:
    """Pieces of new rows, and their leaves."""
    assert X.kept is None
    for piece in pieces(X.shape[0], n_trees, progress):
        yield piece, index.walk(Matrix(X.data[piece]))


def numbers(piece: slice) -> np.ndarray:
    return np.arange(piece.start, piece.stop, dtype=np.int32)
