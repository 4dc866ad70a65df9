"""The parts of the estimators' docstrings that they share."""

from __future__ import annotations

import inspect
import textwrap
from typing import TypeVar

from sklearn.base import ClassifierMixin

Estimator = TypeVar("Estimator", bound=type)

# Each entry is a type, then a description.
PARAMETERS = {
    "n_estimators": ("int", "The number of trees."),
    "max_depth": ("int or None", "The greatest depth of a tree; None for no limit."),
    "min_samples_split": (
        "int or float",
        "The fewest distinct rows that a node needs to be split. A float is a share of the rows.",
    ),
    "min_samples_leaf": (
        "int or float",
        "The fewest distinct rows in a leaf. A float is a share of the rows.",
    ),
    "min_weight_fraction_leaf": ("float", "The least share of a tree's weight in a leaf."),
    "max_features": (
        '{"sqrt", "log2"}, int, float or None',
        "How many features a node tries, counting only those that vary in it. A float is a share "
        "of the features, and None is all.",
    ),
    "max_leaf_nodes": ("int or None", "Keep only this many leaves a tree, best splits first."),
    "min_impurity_decrease": (
        "float",
        "Split a node only if that lowers the tree's weighted impurity by this much.",
    ),
    "bootstrap": ("bool", "Whether each tree draws its rows with replacement, or takes them all."),
    "oob_score": (
        "bool or callable",
        "Whether to score each training row by the trees that did not draw it: by accuracy or R², "
        "or by a callable ``metric(y_true, y_pred)``. Needs ``bootstrap=True``.",
    ),
    "n_jobs": ("int or None", "The most threads to use. None and -1 mean all usable cores."),
    "random_state": (
        "int, RandomState or None",
        "The seed. None takes a fresh one, and leaves NumPy's global generator alone.",
    ),
    "verbose": ("int", "If positive, show a progress bar on long work."),
    "warm_start": ("bool", "Whether `fit` keeps the fitted trees and adds to them."),
    "ccp_alpha": ("float", "The cost of a leaf in minimal cost-complexity pruning."),
    "max_samples": (
        "int, float or None",
        "How many rows each tree draws. A float is a share of the rows, and None is as many as "
        "there are.",
    ),
    "monotonic_cst": ("None", "Not supported: any other value is refused."),
    "max_bins": (
        "int",
        "The most distinct values kept of each feature. Beyond it, neighbours are grouped.",
    ),
    "categorical_features": (
        "list of int, str or bool, or None",
        "Further columns to read as categories, by position, name or mask. Text and category "
        "columns need not be listed.",
    ),
    "device": (
        '{"auto", "cpu", "cuda", "cuda:N"}',
        'Where to fit and predict. "auto" takes a GPU if one works. Changing it on a fitted model '
        "moves the predictions.",
    ),
    "class_weight": (
        '{"balanced", "balanced_subsample"}, dict, list of dicts or None',
        'Weights by class, multiplied by the sample weights. "balanced" gives every class the same '
        'total, and "balanced_subsample" does so within each tree\'s sample. With several outputs, '
        "give one dict for each.",
    ),
    "voting": (
        '{"soft", "hard"}',
        "Whether to average the trees' class shares, or give each tree one vote.",
    ),
}
ATTRIBUTES = {
    "device_": ("str", 'Where the model predicts: "cpu" or "cuda:N".'),
    "n_features_in_": ("int", "The number of columns of X."),
    "feature_names_in_": ("ndarray of shape (n_features,)", "Only if X had string column names."),
    "n_outputs_": ("int", "The number of columns of y."),
    "feature_importances_": (
        "ndarray of shape (n_features,)",
        "Each column's share of the impurity decrease. It favours columns with many values.",
    ),
    "estimators_samples_": ("list of ndarray", "The rows that each tree drew."),
    "oob_score_": (
        "float",
        "Only with `oob_score`. Rows that were never out of bag, or weigh nothing, are left out.",
    ),
}
CLASSIFIER_CRITERION = ('{"gini", "entropy", "log_loss"}', "The impurity that splits lower.")
CLASSIFIER_ATTRIBUTES = {
    "oob_decision_function_": (
        "ndarray of shape (n_samples, n_classes) or (n_samples, n_classes, n_outputs)",
        "Only with `oob_score`. NaN for a row that was never out of bag. A list of arrays if the "
        "outputs differ in their numbers of classes.",
    ),
    "classes_": ("ndarray, or a list of them with several outputs", "The sorted labels."),
    "n_classes_": ("int, or a list of them with several outputs", "The number of classes."),
}
REGRESSOR_CRITERION = ('{"squared_error", "poisson"}', "The impurity that splits lower.")
REGRESSOR_ATTRIBUTES = {
    "oob_prediction_": (
        "ndarray of shape (n_samples,) or (n_samples, n_outputs)",
        "Only with `oob_score`. NaN for a row that was never out of bag.",
    ),
}


def documented(estimator: Estimator) -> Estimator:
    """Add the parameters, with this class's defaults, and the attributes to its docstring."""
    classifies = issubclass(estimator, ClassifierMixin)
    entries = PARAMETERS | {
        "criterion": CLASSIFIER_CRITERION if classifies else REGRESSOR_CRITERION
    }
    attributes = ATTRIBUTES | (CLASSIFIER_ATTRIBUTES if classifies else REGRESSOR_ATTRIBUTES)

    lines = [inspect.cleandoc(estimator.__doc__ or ""), "", "Parameters", "----------"]
    for name, parameter in inspect.signature(estimator).parameters.items():
        kind, description = entries[name]
        lines += [f"{name} : {kind}, default={parameter.default!r}", _indented(description)]
    lines += ["", "Attributes", "----------"]
    for name, (kind, description) in attributes.items():
        lines += [f"{name} : {kind}", _indented(description)]
    estimator.__doc__ = "\n".join(lines)
    return estimator


def _indented(text: str) -> str:
    return textwrap.indent(textwrap.fill(text, 76), "    ")
