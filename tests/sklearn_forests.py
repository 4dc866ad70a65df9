"""scikit-learn's fitted forests as flat ones, so that scikit-learn can serve as an oracle."""

import numpy as np
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from gpuforest.forest import Forest

CASES = [
    (name, outputs)
    for name in ("gini", "entropy", "squared_error", "poisson")
    for outputs in (1, 2)
]


def fit_case(criterion, n_outputs, weighted=True, **parameters):
    """A small scikit-learn forest, and its X."""
    random = np.random.default_rng(0)
    X = random.normal(size=(250, 5)).astype(np.float32)
    y = np.exp(X[:, :n_outputs] / 2 + X[:, 2:3] / 3 + random.normal(size=(250, n_outputs)) / 2)
    kind = RandomForestRegressor
    if criterion in ("gini", "entropy"):
        kind, y = RandomForestClassifier, np.digitize(y, [0.6, 1, 2])
    # Without bootstrap, scikit-learn puts the weights into the criterion.
    weight = random.uniform(0.5, 2, len(X)) if weighted else None
    model = kind(4, criterion=criterion, max_features=2, bootstrap=not weighted, random_state=0)
    return model.set_params(**parameters).fit(X, y.squeeze(), sample_weight=weight), X


def from_sklearn(model):
    """The `Forest` of a fitted scikit-learn forest or tree."""
    return Forest.concatenate([_from_tree(tree) for tree in getattr(model, "estimators_", [model])])


def preorder(tree):
    """The node ids of a scikit-learn `Tree`, depth first. Best-first trees are not stored so."""
    left, right = tree.children_left.tolist(), tree.children_right.tolist()
    order, stack = [], [0]
    while stack:
        node = stack.pop()
        order.append(node)
        if left[node] >= 0:
            stack += [right[node], left[node]]
    return np.array(order)


def _from_tree(estimator):
    tree = estimator.tree_
    order = preorder(tree)
    splits = order[tree.children_left[order] >= 0]
    leaves = order[tree.children_left[order] < 0]
    number = np.empty(tree.node_count, dtype=np.int32)
    number[splits] = np.arange(len(splits))
    number[leaves] = ~np.arange(len(leaves))

    values = np.hstack([tree.value[leaves, i, :n] for i, n in enumerate(tree.n_classes)])
    leaf_class, impurity = np.empty(0, dtype=np.int32), tree.impurity[leaves]
    if is_classifier(estimator):
        mixed = np.count_nonzero(values, axis=1) > 1
        leaf_class = np.where(mixed, -np.cumsum(mixed), values.argmax(axis=1)).astype(np.int32)
        values, impurity = values[mixed], np.empty(0)
    weight = tree.weighted_n_node_samples[leaves]
    counted = np.all(weight == np.round(weight)) and weight.sum() < 2**31
    return Forest(
        split_start=np.array([0, len(splits)]),
        feature=tree.feature[splits].astype(np.int32),
        threshold=tree.threshold[splits],
        missing_left=tree.missing_go_to_left[splits].astype(bool),
        needs_float64=np.zeros(len(splits), dtype=bool),
        children=number[np.stack([tree.children_left, tree.children_right], axis=1)[splits]],
        leaf_rows=tree.n_node_samples[leaves].astype(np.int32),
        leaf_weight=weight.astype(np.int32) if counted else weight,
        leaf_class=leaf_class,
        leaf_impurity=np.maximum(impurity, 0.0),
        values=values,
    )


def chain(depth):
    """A regression tree on one feature whose leaf i, of value i, takes the x that round to i."""
    splits = np.arange(depth, dtype=np.int32)
    children = np.stack([~splits, splits + 1], axis=1)
    children[-1:, 1] = ~depth
    return Forest(
        split_start=np.array([0, depth]),
        feature=np.zeros(depth, dtype=np.int32),
        threshold=splits + 0.5,
        missing_left=np.zeros(depth, dtype=bool),
        needs_float64=np.zeros(depth, dtype=bool),
        children=children,
        leaf_rows=np.ones(depth + 1, dtype=np.int32),
        leaf_weight=np.ones(depth + 1, dtype=np.int32),
        leaf_class=np.empty(0, dtype=np.int32),
        leaf_impurity=np.zeros(depth + 1),
        values=np.arange(depth + 1.0)[:, None],
    )
