"""Quantile regression forests."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from sklearn.utils import Tags, check_scalar

from gpuforest import limits
from gpuforest.analysis.quantiles import Distributions, Sample
from gpuforest.backends.interface import Backend, Targets, Trees
from gpuforest.estimators.documentation import documented
from gpuforest.estimators.parameters import NEEDS_BOOTSTRAP
from gpuforest.estimators.placement import Placement
from gpuforest.estimators.regressor import ForestRegressor
from gpuforest.estimators.state import FittedState
from gpuforest.estimators.training import TrainingData
from gpuforest.export.checks import require, require_range, require_shape
from gpuforest.forest import Forest
from gpuforest.inputs.containers import to_numpy
from gpuforest.inputs.gpu import beside, on_host


@dataclass(frozen=True, eq=False)
class QuantileState(FittedState):
    """The state of a regressor, and the training rows that the quantiles are read from."""

    sample: Sample = field(kw_only=True)

    @property
    def weight(self) -> np.ndarray | None:
        """Of the rows of `sample`."""
        if self.sample_weight is None or self.kept is None:
            return self.sample_weight
        return self.sample_weight[self.kept]


class ResidentDistributions:
    """Built on the back end that predicts, when first needed there. Pickles as empty."""

    def __init__(self) -> None:
        self._built: Distributions | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ResidentDistributions, ()

    def place(self, placement: Placement, state: QuantileState) -> Distributions:
        with self._lock:
            if self._built is None or self._built.trees is not placement.trees:
                self._built = Distributions(
                    placement.backend, placement.trees, state.sample, state.weight, state.bags
                )
            return self._built


@documented
@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestQuantileRegressor(ForestRegressor):
    """Meinshausen's quantile regression forest, on a GPU if there is one.

    It grows the trees of `RandomForestRegressor`, and predicts quantiles and intervals of one
    output from the training targets that share a row's leaves. The out-of-bag attributes, the
    importances and `estimators_` describe the trees' means, as `predict_mean` does.
    """

    min_samples_leaf: float = 3

    _state_type: ClassVar[type[FittedState]] = QuantileState

    def predict(self, X: Any, quantiles: Any = 0.5) -> Any:
        """Predict quantiles of y, the median by default. They never cross.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)
        quantiles : float or array-like of shape (n_quantiles,), default=0.5
            Levels from 0 to 1, in any order.

        Returns
        -------
        y : array of shape (n_samples,) for a float, else (n_samples, n_quantiles)
            A CuPy array if X is on a GPU.
        """
        levels = _read_levels(quantiles)
        matrix = self._matrix(X)
        placement, reachable = self._place(matrix)
        with self._progress(matrix.shape[0], "Predicting", "row") as progress:
            values = self._distributions(placement).quantiles(reachable, levels.ravel(), progress)
        return beside(values if levels.ndim else values[:, 0], matrix.data)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """Predict intervals that hold this share of new targets, calibrated out of bag.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)
        coverage : float, default=0.9
            Between 0 and 1. It holds on average over rows like the training rows.

        Returns
        -------
        bounds : array of shape (n_samples, 2)
            The lower and the upper end, both included. A CuPy array if X is on a GPU.
        """
        check_scalar(coverage, "coverage", Real)
        if not 0 < coverage < 1:
            raise ValueError(f"coverage must be between 0 and 1, such as 0.9, not {coverage}.")
        if not self._fitted.bags.bootstrap:
            raise ValueError(f"Intervals are calibrated out of bag. {NEEDS_BOOTSTRAP}")
        matrix = self._matrix(X)
        placement, reachable = self._place(matrix)
        with self._progress(matrix.shape[0], "Predicting", "row") as progress:
            bounds = self._distributions(placement).intervals(reachable, float(coverage), progress)
        return beside(bounds, matrix.data)

    def predict_mean(self, X: Any) -> Any:
        """Predict the mean of the trees' leaf values, as `RandomForestRegressor.predict` does.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)

        Returns
        -------
        y : array of shape (n_samples,)
        """
        return super().predict(X)

    def to_sklearn(self) -> NoReturn:
        """Refuse, because a scikit-learn forest would predict the mean in place of the median."""
        raise TypeError("scikit-learn has no quantile forest to convert to. Use save or pickle.")

    def _distributions(self, placement: Placement) -> Distributions:
        assert isinstance(self._state, QuantileState)
        return self._resident_distributions.place(placement, self._state)

    def _targets_of_trees(
        self, backend: Backend, state: FittedState, data: TrainingData, indices: range
    ) -> Targets:
        if state.n_outputs > 1:
            raise ValueError(
                f"y has {state.n_outputs} outputs, but {type(self).__name__} takes one. Fit a "
                "model for each."
            )
        return super()._targets_of_trees(backend, state, data, indices)

    def _extend(
        self, backend: Backend, state: FittedState, data: TrainingData
    ) -> tuple[FittedState, Trees]:
        if state.fingerprint is None:
            raise ValueError(
                f"A warm start of {type(self).__name__} needs the same data, weights, max_samples "
                "and random_state, because all trees read their quantiles from one set of rows."
            )
        return super()._extend(backend, state, data)

    def _evaluate(
        self, backend: Backend, state: FittedState, data: TrainingData, trees: Trees
    ) -> FittedState:
        state = super()._evaluate(backend, state, data, trees)
        # The targets may be the caller's own array.
        y = data.targets.y[:, 0].astype(np.float64, copy=True)
        sample = Sample(y, on_host(trees.apply(data.matrix.by_rows())))
        fields: dict[str, Any] = vars(state) | {"sample": sample}
        return QuantileState(**fields)

    def _adopt(self, state: FittedState, trees: Forest | Placement) -> Self:
        self._resident_distributions = ResidentDistributions()
        return super()._adopt(state, trees)

    def _check_state(self, state: QuantileState, forest: Forest) -> None:
        super()._check_state(state, forest)
        sample, rows = state.sample, state.bags.rows
        require(state.n_outputs == 1, "a quantile forest has one output")
        require_shape("the sample's y", sample.y, rows)
        require_range("the sample's y", sample.y, -limits.MAX_TARGET, limits.MAX_TARGET)
        require_range("the sample's weight", state.weight, np.nextafter(0, 1), limits.MAX_WEIGHT)
        require_shape("the sample's leaves", sample.leaves, rows, forest.n_trees)
        inside = (sample.leaves.min(0) >= 0) & (sample.leaves.max(0) < np.diff(forest.leaf_start))
        require(inside.all(), "the sample's leaves are out of range")
        filled = np.zeros(forest.leaf_start[-1], np.bool_)
        for first, leaves in zip(forest.leaf_start[:-1], sample.leaves.T, strict=True):
            filled[first:][leaves] = True
        require(filled.all(), "a leaf holds none of the sample")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = False
        return tags


def _read_levels(quantiles: Any) -> np.ndarray:
    levels = to_numpy(quantiles)
    shaped = levels.dtype.kind in "iuf" and levels.ndim <= 1 and levels.size > 0
    if not (shaped and ((levels >= 0) & (levels <= 1)).all()):
        raise ValueError(
            f"quantiles must be a number from 0 to 1, or a list of them, not {quantiles!r}."
        )
    return levels.astype(np.float64)
