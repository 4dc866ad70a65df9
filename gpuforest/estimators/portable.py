"""Taking a fitted model elsewhere: to a file, or to scikit-learn."""

from __future__ import annotations

import copy
import os
import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn import ensemble
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.pipeline import Pipeline

import gpuforest
from gpuforest import limits
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.state import FittedState
from gpuforest.export import model_file
from gpuforest.export.checks import check_forest, require, require_range, require_shape
from gpuforest.export.scikit_learn import ColumnEncoder, LazyTrees
from gpuforest.export.values import conform
from gpuforest.forest import Forest
from gpuforest.inputs.categories import Categories


class Portable(BaseForest):
    """`save`, `to_sklearn` and `estimators_`.

    Every field of the state is saved, and checked against its annotation when it is loaded. A
    subclass with a state of its own names that dataclass in `_state_type`, and extends
    `_check_state` with the shapes and ranges that its code relies on.
    """

    _state_type: ClassVar[type[FittedState]] = FittedState

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the whole model to one file, without pickle. `gpuforest.load` reads it.

        If saving fails or is interrupted, a file that was at `path` is left as it was.

        Parameters
        ----------
        path : str or path-like
        """
        state = self._fitted
        kind = next(kind for kind in type(self).__mro__ if _public_class(kind.__name__) is kind)
        if kind is not type(self):
            warnings.warn(f"This {type(self).__name__} is saved as {kind.__name__}.", stacklevel=2)
        parameters = {name: getattr(self, name) for name in kind().get_params()}
        model_file.write(path, model_file.Contents(kind.__name__, parameters, state, self._forest))

    def to_sklearn(self) -> Any:
        """Convert to a fitted scikit-learn forest that makes the same predictions.

        Returns
        -------
        model : scikit-learn forest or Pipeline
            A pipeline, whose last step is the forest, if columns had to be encoded.

        Raises
        ------
        ValueError
            If float32, to which scikit-learn casts X, merges values that the splits separate.
        """
        state = self._fitted
        model = self._unfitted_counterpart()
        trees = self._lazy_trees(model)
        model.estimator_, model.estimators_ = clone(model.estimator), list(trees)
        attributes = copy.deepcopy(self._attributes(state))
        if not state.schema.encodings:
            vars(model).update(attributes)
            return model
        attributes.pop("feature_names_in_", None)
        vars(model).update(attributes)
        return Pipeline([("encode", ColumnEncoder(state.schema)), ("forest", model)])

    @property
    def estimators_(self) -> Sequence[BaseEstimator]:
        """The trees of `to_sklearn`, each converted when it is asked for. They take encoded X."""
        return self._lazy_trees(self._unfitted_counterpart())

    def _unfitted_counterpart(self) -> Any:
        family = "ExtraTrees" if self._extra_trees else "RandomForest"
        model = getattr(ensemble, family + ("Classifier" if is_classifier(self) else "Regressor"))()
        parameters = {name: copy.deepcopy(getattr(self, name)) for name in model.get_params()}
        fitted = {"criterion": self._fitted.criterion, "n_estimators": self._forest.n_trees}
        return model.set_params(**parameters | fitted)

    def _lazy_trees(self, counterpart: Any) -> LazyTrees:
        state = self._fitted
        shared = {name: getattr(counterpart, name) for name in counterpart.estimator_params}
        return LazyTrees(
            forest=self._forest,
            template=clone(counterpart.estimator).set_params(**shared),
            criterion=state.criterion,
            schema=state.schema,
            max_features=self._rules(state.bags.rows, state.schema.n_features).max_features,
            n_classes=tuple(map(len, state.classes)) or (1,) * state.n_outputs,
            hard_votes=self._query(state).votes is not None,
        )

    def _check_state(self, state: Any, forest: Forest) -> None:
        """ValueError unless the parts of a loaded model, each of the right type, agree."""
        schema, bags, classifies = state.schema, state.bags, is_classifier(self)
        require(1 <= schema.n_features <= limits.MAX_FEATURES, "n_features is out of range")
        named_columns = schema.labels is not None and len(schema.labels) == schema.n_features
        require(named_columns or (schema.labels is None and not schema.named), "labels are missing")
        for column, encoding in schema.encodings.items():
            require(0 <= column < schema.n_features, "an encoded column is out of range")
            if isinstance(encoding, Categories):
                _check_categories(encoding)

        require((state.criterion in ("gini", "entropy")) == classifies, "the criterion is wrong")
        require(len(state.classes) == state.n_outputs * classifies, "classes and outputs differ")
        require(all(labels.ndim == 1 and len(labels) for labels in state.classes), "no classes")
        n_classes = sum(map(len, state.classes)) if classifies else None
        n_channels = n_classes or state.n_outputs
        require(1 <= n_channels <= limits.MAX_CHANNELS, "the count of channels is out of range")
        check_forest(forest, schema.n_features, state.n_outputs, n_classes)

        most_draws = min(limits.MAX_ROWS, limits.MAX_DRAWS_PER_ROW * bags.rows)
        require(0 <= bags.seed < 2**64 and bags.rows <= limits.MAX_ROWS, "bags are out of range")
        require(1 <= bags.draws <= most_draws, "draws are out of range")
        require(bags.bootstrap or bags.draws == bags.rows, "draws and rows differ")
        _check_rows(state, n_channels)


def _check_categories(categories: Categories) -> None:
    names = categories.names
    require_shape("a column's levels", names, names.size)
    require_shape("a column's encoding", categories.values, names.size)
    require(np.isfinite(categories.values).all(), "a column's encoding is not finite")
    require(all(type(name) is str for name in names), "a level's name is not text")
    require((names[:-1] < names[1:]).all(), "a column's levels are out of order")


def _check_rows(state: FittedState, n_channels: int) -> None:
    """The arrays that describe the training rows."""
    per_row = [array for array in (state.sample_weight, state.oob_values) if array is not None]
    rows = state.bags.rows
    if state.kept is not None:
        require_shape("kept", state.kept, rows)
        rows = len(per_row[0]) if per_row else limits.MAX_ROWS
        require_range("kept", state.kept, 0, rows - 1)
        require((np.diff(state.kept) > 0).all(), "kept is out of order")
    require_shape("sample_weight", state.sample_weight, rows)
    require_shape("oob_values", state.oob_values, rows, n_channels)
    require_shape("class_weight", state.class_weight, n_channels)
    for name in ("sample_weight", "class_weight"):
        require_range(name, getattr(state, name), 0, np.finfo(np.float64).max)


def _public_class(name: str) -> type[Portable] | None:
    kind = getattr(gpuforest, name, None)
    return kind if isinstance(kind, type) and issubclass(kind, Portable) else None


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model that `save` wrote, on any machine. No code from the file is run.

    Parameters
    ----------
    path : str or path-like

    Returns
    -------
    model : estimator

    Raises
    ------
    ModelFileError
        A ValueError, if the file is truncated, corrupted, foreign, newer or inconsistent.
    """
    with model_file.reading(path) as contents:
        if (kind := _public_class(contents.estimator)) is None:
            raise ValueError(f"this release has no estimator named {contents.estimator!r}")
        model = kind(**contents.parameters)
        state = conform(contents.state, kind._state_type, "state")
        model._check_state(state, contents.forest)
        return model._adopt(state, contents.forest)
