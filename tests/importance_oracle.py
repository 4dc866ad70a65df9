"""docs/importance.md in plain loops: copy the rows, permute a column, and predict again."""

from fractions import Fraction
from math import isnan, isqrt

import numpy as np

from tests.oracle import hash_, mix


def below(hashed, bound):
    return hashed * bound >> 64


def place_of(key, count, rank):
    side = isqrt(count - 1) + 1
    while True:
        high, low = divmod(rank, side)
        for turn in range(4):
            high, low = low, (high + below(hash_(hash_(key, turn), low), side)) % side
        if (rank := high * side + low) < count:
            return rank


def donors(seed, tree, count, first_column):
    """For each rank among the out-of-bag rows, the rank whose values it takes."""
    key = hash_(mix(seed), tree)
    places = [place_of(hash_(key, 2), count, rank) for rank in range(count)]
    shift = 1 + below(hash_(hash_(key, 3), first_column), count - 1)
    return [places.index((place + shift) % count) for place in places]


def leaf_value(forest, tree, row):
    first, end = forest.split_start[tree : tree + 2]
    node = 0 if end > first else -1
    while node >= 0:
        split = first + node
        value = float(row[forest.feature[split]])
        left = forest.missing_left[split] if isnan(value) else value <= forest.threshold[split]
        node = forest.children[split, 0 if left else 1]
    return forest.leaf_values(np.array([first + tree + ~node]))[0]


def row_errors(value, truth, classes, metric):
    """For each output, as exact fractions."""
    if metric == "squared_error":
        return [(Fraction(p) - Fraction(y)) ** 2 for p, y in zip(value, truth, strict=True)]
    errors = []
    outputs = np.split(value, np.cumsum(list(map(len, classes)))[:-1])
    for shares, labels, label in zip(outputs, classes, truth, strict=True):
        if metric == "misclassification":
            errors.append(int(labels[shares.argmax()] != label))
        else:
            squares = sum(Fraction(miss) ** 2 for miss in shares - (labels == label))
            errors.append(squares / 2 if len(labels) == 2 else squares)
    return errors


def rises(model, X, y, columns, tree, metric):
    """The tree's out-of-bag rows, and the rise in their errors by output."""
    rows = np.setdiff1d(np.arange(len(X)), model.estimators_samples_[tree])
    permuted = X[rows]
    giving = rows[donors(model.random_state, tree, len(rows), min(columns))]
    permuted[:, columns] = X[giving][:, columns]

    def errors(table):
        values = (leaf_value(model._forest, tree, row) for row in table)
        pairs = zip(values, y.reshape(len(X), -1)[rows], strict=True)
        return np.array([row_errors(*pair, model._state.classes, metric) for pair in pairs], object)

    return rows, errors(permuted) - errors(X[rows])


def importances(model, X, y, metric, groups=None, weight=None):
    """(groups, trees), and for each output (groups, classes)."""
    groups = groups or [[column] for column in range(X.shape[1])]
    weight = np.array(list(map(Fraction, np.ones(len(X)) if weight is None else weight)))
    classes, labels = model._state.classes, y.reshape(len(X), -1)
    by_tree = np.empty((len(groups), model.n_estimators))
    by_class = [np.full((*by_tree.shape, len(own)), np.nan) for own in classes]
    for entry, tree in np.ndindex(by_tree.shape):
        rows, found = rises(model, X, y, groups[entry], tree, metric)
        weights = weight[rows]
        by_tree[entry, tree] = (weights @ found).sum() / weights.sum() / model.n_outputs_
        for output, own in enumerate(classes):
            for position, label in enumerate(own):
                if (mine := labels[rows, output] == label).any():
                    rise = weights[mine] @ found[mine, output] / weights[mine].sum()
                    by_class[output][entry, tree, position] = rise
    return by_tree, [np.nanmean(means, axis=1) for means in by_class]
