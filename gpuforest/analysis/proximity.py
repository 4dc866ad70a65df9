"""Breiman's proximities and outlier score. docs/quantiles.md has the rules."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuforest.analysis.neighbours import numbers, pieces, walks
from gpuforest.backends.interface import Backend, Progress, Trees
from gpuforest.inputs.matrix import Matrix


def nearest_rows(
    backend: Backend, trees: Trees, X: Matrix | None, reference: Matrix, k: int, progress: Progress
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """(queries, k) rows and shares. Without X, each reference row asks about the others."""
    leaves = trees.apply(reference)
    index, n_trees = backend.index(trees, leaves), leaves.shape[1]
    n_queries = len(leaves) if X is None else X.shape[0]
    queries: Iterator[tuple[slice, Any]]
    if X is None:
        queries = ((piece, leaves[piece]) for piece in pieces(n_queries, n_trees, progress))
    else:
        queries = walks(index, X, n_trees, progress)

    rows, shares = np.empty((n_queries, k), np.intp), np.empty((n_queries, k))
    for piece, reached in queries:
        own = numbers(piece) if X is None else None
        rows[piece], counts = index.nearest(reached, own, k)
        _fill_with_strangers(rows[piece], counts > 0, own)
        shares[piece] = counts / n_trees
    return rows, shares


def _fill_with_strangers(rows: np.ndarray, found: np.ndarray, own: np.ndarray | None) -> None:
    """Complete short lists with the first rows that share no leaf, which lie among 0 to k."""
    k = rows.shape[1]
    short = np.flatnonzero(~found[:, -1])
    found, beyond = found[short], k + 1
    listed = np.where(found, rows[short], beyond)
    if own is not None:
        listed = np.column_stack([listed, own[short]])
    taken = np.zeros((len(short), beyond + 1), np.bool_)
    np.put_along_axis(taken, listed.clip(max=beyond), True, axis=1)
    strangers = np.argsort(taken, axis=1, kind="stable")
    turn = (np.cumsum(~found, axis=1) - 1).clip(min=0)
    rows[short] = np.where(found, rows[short], np.take_along_axis(strangers, turn, axis=1))


def outlier_scores(
    backend: Backend, trees: Trees, X: Matrix, groups: NDArray[np.int32], progress: Progress
) -> NDArray[np.float64]:
    """(rows,) how remote each row is from its group, which are numbered from 0 without a gap."""
    leaves = trees.apply(X)
    index, (rows, n_trees) = backend.index(trees, leaves), leaves.shape
    squares = [
        index.squares(leaves[piece], numbers(piece), groups)
        for piece in pieces(rows, n_trees, progress)
    ]
    remoteness = float(rows) * n_trees**2 / np.concatenate(squares)
    excess = remoteness - _medians(remoteness, groups)[groups]
    spread = _medians(np.abs(excess), groups)
    # The median deviation vanishes where most of a group shares all of its leaves.
    spread = np.where(spread > 0, spread, np.bincount(groups, np.abs(excess)) / np.bincount(groups))
    return excess / np.where(spread > 0, spread, 1)[groups]


def _medians(values: NDArray[np.float64], groups: NDArray[np.int32]) -> NDArray[np.float64]:
    ordered, sizes = values[np.lexsort((values, groups))], np.bincount(groups)
    firsts = np.cumsum(sizes) - sizes
    return (ordered[firsts + (sizes - 1) // 2] + ordered[firsts + sizes // 2]) / 2
