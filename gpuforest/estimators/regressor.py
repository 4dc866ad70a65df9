"""Random forests and extra trees for regression."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils._param_validation import Hidden, StrOptions

from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.documentation import documented
from gpuforest.estimators.out_of_bag import OutOfBag
from gpuforest.estimators.portable import Portable
from gpuforest.estimators.proximity import Proximity
from gpuforest.estimators.state import FittedState
from gpuforest.inputs.gpu import on_host


@dataclass(eq=False, repr=False, kw_only=True)
class ForestRegressor(RegressorMixin, Proximity, OutOfBag, Portable, BaseForest):
    """What the regressors share."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **BaseForest._parameter_constraints,
        "criterion": [
            StrOptions({"squared_error", "poisson"}),
            Hidden(StrOptions({"friedman_mse"})),
        ],
    }

    def predict(self, X: Any) -> Any:
        """Predict the mean of the trees' leaf values.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)

        Returns
        -------
        y : array of shape (n_samples,) or (n_samples, n_outputs)
            A CuPy array if X is on a GPU.
        """
        return _squeezed(self._predict_values(X))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination, R², of `predict` on X. Any argument may be on a GPU."""
        return self._score(y, on_host(self.predict(X)), sample_weight)

    @staticmethod
    def _score(y: Any, predicted: np.ndarray, sample_weight: Any) -> float:
        return r2_score(on_host(y), predicted, sample_weight=on_host(sample_weight))

    def _score_out_of_bag(self, state: FittedState, y: np.ndarray, values: np.ndarray) -> float:
        metric = self.oob_score if callable(self.oob_score) else r2_score
        return metric(_squeezed(y), _squeezed(values))

    def _attributes(self, state: FittedState) -> dict[str, Any]:
        attributes = super()._attributes(state)
        if state.oob_values is not None:
            attributes["oob_prediction_"] = _squeezed(state.oob_values)
        return attributes


def _squeezed(values: Any) -> Any:
    return values[:, 0] if values.shape[1] == 1 else values


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(ForestRegressor):
    """A random forest regressor, on a GPU if there is one.

    Each tree is grown on a bootstrap sample, and each node takes the best cut of its candidate
    features. One seed gives the same forest, bit for bit, on every device.
    """


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(ForestRegressor):
    """An extremely randomised trees regressor, on a GPU if there is one.

    Each node draws one threshold for each candidate feature, uniformly in the feature's values,
    and takes the best. One seed gives the same forest, bit for bit, on every device.
    """

    bootstrap: bool = False

    _extra_trees: ClassVar[bool] = True
