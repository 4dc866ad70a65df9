"""Quantiles and proximities straight from their definitions, in exact arithmetic."""

from fractions import Fraction

import numpy as np


def distribution(leaves, y, weight, query, own=None):
    """The share of each value of y for one query. Empty if no tree answers."""
    mass, answers = {}, 0
    for tree, leaf in enumerate(query):
        rows = [row for row in np.flatnonzero(leaves[:, tree] == leaf) if row != own]
        total = sum(Fraction(float(weight[row])) for row in rows)
        answers += bool(rows)
        for row in rows:
            mass[y[row]] = mass.get(y[row], 0) + Fraction(float(weight[row])) / total
    return {value: share / answers for value, share in mass.items()}


def quantiles(leaves, y, weight, query, levels, own=None):
    """One query's quantiles, or None if no tree answers. Levels are read as decimals."""
    mass = distribution(leaves, y, weight, query, own)
    if not mass:
        return None
    values = sorted(mass)
    running = np.cumsum([mass[value] for value in values])
    return [values[np.argmax(running >= Fraction(str(level)))] for level in levels]


def shared_leaves(queries, leaves):
    """(queries, rows) counts."""
    return (queries[:, None, :] == leaves[None, :, :]).sum(axis=2)


def nearest(shared, k, others_only=False):
    shared = shared.copy()
    if others_only:
        np.fill_diagonal(shared, -1)
    rows = np.argsort(-shared, axis=1, kind="stable")[:, :k]
    return rows, np.take_along_axis(shared, rows, axis=1)


def outlier_scores(proximity, labels):
    scores = np.empty(len(labels))
    for label in set(labels):
        rows = np.flatnonzero(labels == label)
        remoteness = len(labels) / (proximity[np.ix_(rows, rows)] ** 2).sum(axis=1)
        excess = remoteness - np.median(remoteness)
        scores[rows] = excess / (np.median(np.abs(excess)) or np.abs(excess).mean() or 1)
    return scores
