"""Random forests and extra trees for classification."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags
from sklearn.utils._param_validation import StrOptions

from gpuforest.backends.interface import Backend, Query, Targets
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.documentation import documented
from gpuforest.estimators.out_of_bag import OutOfBag
from gpuforest.estimators.portable import Portable
from gpuforest.estimators.proximity import Proximity
from gpuforest.estimators.state import FittedState
from gpuforest.estimators.training import TrainingData
from gpuforest.inputs.containers import to_numpy
from gpuforest.inputs.gpu import beside, computing_on, on_host
from gpuforest.inputs.targets import Classes, channel_slices
from gpuforest.inputs.weights import balance


@dataclass(eq=False, repr=False, kw_only=True)
class ForestClassifier(ClassifierMixin, Proximity, OutOfBag, Portable, BaseForest):
    """What the two classifiers share."""

    criterion: str = "gini"
    max_features: float | str | None = "sqrt"
    class_weight: Any = None
    voting: str = "soft"

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseForest._parameter_constraints,
        "criterion": [StrOptions({"gini", "entropy", "log_loss"})],
        "class_weight": [StrOptions({"balanced", "balanced_subsample"}), dict, list, None],
        "voting": [StrOptions({"soft", "hard"})],
    }

    def predict(self, X: Any) -> Any:
        """Predict the most probable class, the first of `classes_` on a tie.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)

        Returns
        -------
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            A CuPy array if X is on a GPU and the labels are numbers.
        """
        values = self._predict_values(X)
        with computing_on(values):
            return _labels(_most_probable(values, self._state.classes), self._state.classes)

    def predict_proba(self, X: Any) -> Any:
        """Predict the mean of the trees' class shares, or with hard voting the share of the votes.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)

        Returns
        -------
        p : array of shape (n_samples, n_classes), or a list of them with several outputs
            Columns are in the order of `classes_`. CuPy arrays if X is on a GPU.
        """
        return _by_output(self._predict_values(X), self._state.classes)

    def predict_log_proba(self, X: Any) -> Any:
        """Predict the natural logarithm of `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)

        Returns
        -------
        p : array of shape (n_samples, n_classes), or a list of them with several outputs
        """
        values = self._predict_values(X)
        with computing_on(values) as library, np.errstate(divide="ignore"):
            return _by_output(library.log(values), self._state.classes)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of `predict` on X. Any argument may be on a GPU."""
        return self._score(y, on_host(self.predict(X)), sample_weight)

    @staticmethod
    def _score(y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
        y = to_numpy(y)
        # scikit-learn's metrics refuse numbers that are held as objects.
        y = y.tolist() if y.dtype == object else y
        return accuracy_score(y, predicted, sample_weight=on_host(sample_weight))

    def _balances_each_bag(self) -> bool:
        return bool(self.bootstrap) and self.class_weight == "balanced_subsample"

    def _shared_class_weight(self) -> Any:
        return None if self._balances_each_bag() else self.class_weight

    def _targets_of_trees(
        self, backend: Backend, state: FittedState, data: TrainingData, indices: range
    ) -> Targets:
        if not self._balances_each_bag():
            return data.targets
        counts = backend.count_classes(data.targets, data.bags, indices)
        return replace(data.targets, class_factors=balance(counts, state.classes))

    def _query(self, state: FittedState) -> Query:
        if self.voting not in ("soft", "hard"):
            self._validate_params()
        return Query(votes=tuple(map(len, state.classes)) if self.voting == "hard" else None)

    def _score_out_of_bag(self, state: FittedState, y: np.ndarray, values: np.ndarray) -> float:
        predicted = _most_probable(values, state.classes)
        true = [
            y[:, output] - part.start for output, part in enumerate(channel_slices(state.classes))
        ]
        if callable(self.oob_score):
            return self.oob_score(_labels(true, state.classes), _labels(predicted, state.classes))
        return float(np.equal(true, predicted).all(axis=0).mean())

    def _attributes(self, state: FittedState) -> dict[str, Any]:
        classes, counts = list(state.classes), list(map(len, state.classes))
        attributes = super()._attributes(state)
        attributes["classes_"] = classes if state.n_outputs > 1 else classes[0]
        attributes["n_classes_"] = counts if state.n_outputs > 1 else counts[0]
        if state.oob_values is not None:
            shares = _by_output(state.oob_values, state.classes)
            stacks = state.n_outputs > 1 and len(set(counts)) == 1
            attributes["oob_decision_function_"] = np.stack(shares, axis=2) if stacks else shares
        return attributes

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


def _by_output(values: Any, classes: Classes) -> Any:
    return values if len(classes) == 1 else [values[:, part] for part in channel_slices(classes)]


def _most_probable(values: Any, classes: Classes) -> list[Any]:
    """For each output, (rows,) positions in its classes."""
    return [values[:, part].argmax(axis=1) for part in channel_slices(classes)]


def _labels(positions: list[Any], classes: Classes) -> Any:
    """(rows,) or (rows, outputs) labels, on the GPU if the positions are and it can hold them."""
    kinds = {labels.dtype.kind for labels in classes}
    if len(kinds) > 1:
        # Stacking would make text of numbers.
        common = np.result_type(*classes) if kinds <= set("bif") else object
        classes = tuple(labels.astype(common) for labels in classes)
    if classes[0].dtype.kind not in "biuf":
        positions = list(map(on_host, positions))
    columns = [beside(labels, at).take(at) for labels, at in zip(classes, positions, strict=True)]
    if len(columns) == 1:
        return columns[0]
    with computing_on(columns[0]) as library:
        return library.stack(columns, axis=1)


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(ForestClassifier):
    """A random forest classifier, on a GPU if there is one.

    Each tree is grown on a bootstrap sample, and each node takes the best cut of a few random
    features. One seed gives the same forest, bit for bit, on every device.
    """


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(ForestClassifier):
    """An extremely randomised trees classifier, on a GPU if there is one.

    Each node draws one threshold for each of a few random features, uniformly in the feature's
    values, and takes the best. One seed gives the same forest, bit for bit, on every device.
    """

    bootstrap: bool = False

    _extra_trees: ClassVar[bool] = True
