"""Breiman's out-of-bag permutation importance, from a back end's sums."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpuforest.backends.errors import Errors, Floats, Sums
from gpuforest.backends.interface import Bags, Progress, Trees
from gpuforest.inputs.matrix import Matrix


@dataclass(frozen=True, eq=False)
class Pass:
    """Groups that share no feature, which one walk of the forest can permute."""

    groups: NDArray[np.int32]
    """(features,) the first feature of each one's group, or -1."""
    entries: NDArray[np.intp]
    """Where these groups stand in the result."""
    firsts: NDArray[np.intp]
    """Their first features."""


@dataclass(frozen=True, eq=False)
class Importances:
    by_tree: Floats
    """(groups, trees) NaN for a tree without out-of-bag rows."""
    mean: Floats
    std: Floats
    by_channel: Floats
    """(groups, channels) means over the trees with out-of-bag rows of the class; NaN if none."""


def plan_passes(groups: Sequence[Sequence[int]] | None, n_features: int) -> list[Pass]:
    """One pass, unless groups overlap. None makes each feature a group."""
    if groups is None:
        features = np.arange(n_features)
        return [Pass(features.astype(np.int32), features, features)]
    tables: list[tuple[NDArray[np.int32], list[int]]] = []
    for entry, columns in enumerate(map(list, groups)):
        free = next((table for table in tables if (table[0][columns] < 0).all()), None)
        if free is None:
            tables.append(free := (np.full(n_features, -1, dtype=np.int32), []))
        free[0][columns] = min(columns)
        free[1].append(entry)
    firsts = np.array([min(columns) for columns in groups])
    return [Pass(table, np.array(entries), firsts[entries]) for table, entries in tables]


def permutation_importance(
    trees: Trees, matrix: Matrix, bags: Bags, errors: Errors, passes: list[Pass], progress: Progress
) -> Importances:
    parts = []
    for one in passes:
        # On Ctrl-C, closing stops the back end's threads and gives up its card.
        with closing(trees.permute(matrix, bags, errors, one.groups)) as batches:
            parts.append(_average(batches, errors, one.firsts, progress))
    order = np.argsort(np.concatenate([one.entries for one in passes]))
    by_tree, by_channel = (np.concatenate(part)[order] for part in zip(*parts, strict=True))
    answered = by_tree.compress(~np.isnan(by_tree[0]), axis=1)
    if not answered.size:
        raise ValueError("No tree has an out-of-bag row. Lower max_samples, or grow more trees.")
    # Squares of the scaled values cannot overflow.
    results = by_tree, answered.mean(axis=1), answered.std(axis=1), by_channel
    return Importances(*(np.ldexp(values, errors.exponent) for values in results))


def _average(
    batches: Iterable[Sums], errors: Errors, firsts: NDArray[np.intp], progress: Progress
) -> tuple[Floats, Floats]:
    """(groups, trees) and (groups, channels) mean rises, still scaled.

    Most sums are zero when X is wide, so only the others are read. `add.at` adds them in order,
    which makes the result the same however the trees were batched.
    """
    n_channels = errors.channel_start[-1]
    factors = np.ones(n_channels)
    if errors.n_classes and errors.squared:
        # With two classes the Brier score counts one of the two equal squares.
        factors[np.repeat(errors.n_classes, errors.n_classes) == 2] = 0.5
    by_tree, by_channel = [], np.zeros((len(firsts), n_channels))
    trees_of_channel = np.zeros(n_channels)
    for sums in batches:
        weights = np.zeros((len(sums), n_channels))
        for band in range(errors.bands):
            weights += errors.to_floats(np.array(band), sums[:, band, -1])
        entry_of = np.full(sums.shape[2], -1)
        entry_of[firsts] = np.arange(len(firsts))

        cells = np.flatnonzero(sums != 0)
        cells = cells[cells // n_channels % len(entry_of) < len(entry_of) - 1]
        trees, bands, groups, channels = np.unravel_index(cells, sums.shape)
        rises = errors.to_floats(bands, sums.take(cells)) * factors[channels]
        totals = np.zeros((len(firsts), len(sums)))
        np.add.at(totals, (entry_of[groups], trees), rises)
        np.add.at(by_channel, (entry_of[groups], channels), rises / weights[trees, channels])
        trees_of_channel += np.count_nonzero(weights, axis=0)
        with np.errstate(invalid="ignore"):
            by_tree.append(totals / weights.cumsum(axis=1)[:, -1])
        progress(len(sums))
    with np.errstate(invalid="ignore"):
        return np.concatenate(by_tree, axis=1), by_channel / trees_of_channel
