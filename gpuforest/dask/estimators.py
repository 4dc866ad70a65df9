"""The ordinary estimators, with `fit` and the predictions moved to the current Dask client."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from numbers import Integral
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from distributed import Future, as_completed, get_client
from sklearn.utils._param_validation import Interval

import gpuforest
from gpuforest.dask import growing, out_of_bag, partitions, predicting, preparing
from gpuforest.dask.cluster import submit
from gpuforest.estimators.classifier import _labels
from gpuforest.estimators.portable import Portable
from gpuforest.forest import Forest
from gpuforest.inputs.containers import Source
from gpuforest.inputs.gpu import on_host

# As a real base, it would bring its dataclass defaults, and override those of the estimators.
if TYPE_CHECKING:
    Estimator = Portable
else:
    Estimator = object

DOCUMENTATION = """`gpuforest.{name}` on the workers of the current `distributed.Client`.

Predictions for a Dask array or DataFrame are lazy Dask arrays. The parameters and attributes are
the ordinary estimator's, without `warm_start` and `n_jobs`, and with these.

Parameters
----------
max_rows_per_worker : int or None, default=None
    More rows than this are dealt into random shares, and each tree is grown on one share. None
    estimates it from the memory of the smallest worker.

Attributes
----------
n_shares_ : int
    If 1, the forest is the one that a single process grows from the same seed.
"""
CONSTRAINTS = {"max_rows_per_worker": [Interval(Integral, 1, None, closed="left"), None]}


class OnDask(Estimator):
    """Goes ahead of an ordinary estimator among the bases."""

    max_rows_per_worker: int | None
    n_shares_: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest on the workers of the current `distributed.Client`.

        Parameters
        ----------
        X : Dask array or DataFrame of shape (n_samples, n_features)
        y : Dask collection or array-like of shape (n_samples,) or (n_samples, n_outputs)
            Matched to X by position. Its partitions need not be those of X.
        sample_weight : Dask collection or array-like of shape (n_samples,), default=None

        Returns
        -------
        self : object
        """
        self._check_parameters()
        if not partitions.is_distributed(X):
            raise TypeError(
                f"X must be a Dask array or DataFrame, not {type(X).__name__}. For data in "
                f"memory, use gpuforest.{self._local_type().__name__}."
            )
        model = self._for_workers()
        prepared = preparing.prepare(model, X, y, sample_weight, self._seed())
        n_shares = growing.count_shares(model, prepared, self.max_rows_per_worker)
        shares = growing.grow(model, prepared, n_shares)
        prepared = replace(prepared, columns=[])  # Frees them once the shares are joined.
        forest = self._collect(shares)

        state = replace(
            prepared.state,
            fingerprint=prepared.state.fingerprint if n_shares == 1 else None,
        )
        sent = None
        if self.oob_score:
            sent = predicting.send(self._for_workers(), state, forest)
            values = out_of_bag.predict(sent, prepared, shares, forest.n_channels)
            encoded = submit(attrgetter("targets.y"), prepared.labelled).result()
            state = self._with_out_of_bag(state, encoded, values)
        self._adopt(state, forest)
        self.n_shares_, self._sent = n_shares, sent and (self._recipient(), sent)
        self._advance_generator()
        return self

    def _check_parameters(self) -> None:
        super()._check_parameters()
        if self.warm_start:
            raise ValueError("warm_start is not supported on Dask. It works after to_local().")
        if self.n_jobs not in (None, -1):
            raise ValueError(
                f"n_jobs={self.n_jobs} is not supported on Dask, where every thread of every "
                "worker takes part. Set threads_per_worker on the cluster."
            )

    def _collect(self, shares: list[growing.Share]) -> Forest:
        runs = dict(run for share in shares for run in share.forests)
        with self._progress(self.n_estimators, "Growing", "tree") as progress:
            for finished in as_completed(runs):
                if finished.status == "error":
                    finished.result()
                progress(len(runs[finished]))
        arrays = Forest.concatenate(get_client().gather(list(runs))).arrays()
        # Arrays come off the network at any alignment.
        return Forest(**{name: np.require(arrays[name], requirements="A") for name in arrays})

    def to_local(self) -> Any:
        """Convert to the ordinary estimator, which needs no Dask. The arrays are shared.

        Returns
        -------
        model : estimator
        """
        return self._unfitted_local()._adopt(self._fitted, self._forest)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the ordinary estimator that `to_local` gives."""
        self.to_local().save(path)

    def apply(self, X: Any) -> Any:
        """Find the leaf that each row reaches in each tree; lazily for a Dask collection."""
        if not partitions.is_distributed(X):
            return super().apply(X)
        empty = np.empty((0, self._forest.n_trees), self._resident.node_ids.dtype)
        return self._lazily("apply", X, empty)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy or R² of `predict` on X, computed on the cluster for Dask collections."""
        model: Any = self
        if not any(map(partitions.is_distributed, (X, y, sample_weight))):
            return model._score(y, on_host(model.predict(X)), sample_weight)
        X, y, sample_weight = partitions.persist_together(X, y, sample_weight)
        whole = map(partitions.on_one_worker, (y, model.predict(X), sample_weight))
        return submit(model._score, *whole).result()

    def _predict_values(self, X: Any) -> Any:
        if not partitions.is_distributed(X):
            return super()._predict_values(X)
        return self._lazily("_predict_values", X, np.empty((0, self._forest.n_channels)))

    def _lazily(self, method: str, X: Any, empty: np.ndarray) -> Any:
        X = partitions.in_whole_rows(X)
        self._fitted.schema.check(partitions.outline(X), type(self).__name__)
        self._query(self._state)
        return predicting.lazily(self._on_cluster(), method, X, empty)

    def _open(self, X: Any) -> Source:
        if partitions.is_distributed(X):
            raise TypeError(
                "Of a fitted model's methods, only predict, predict_proba, predict_log_proba, "
                "apply and score take Dask collections. Give the others data that is in memory."
            )
        return super()._open(X)

    def _on_cluster(self) -> Future:
        """The fitted model, sent again only if the client or the way of predicting has changed."""
        recipient, model = vars(self).get("_sent") or (None, None)
        if model is None or recipient != self._recipient() or model.status == "cancelled":
            model = predicting.send(self._for_workers(), self._state, self._forest)
            self._sent = self._recipient(), model
        return model

    def _recipient(self) -> tuple[Any, ...]:
        return get_client().id, self.device, self._query(self._state)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_sent"}

    def _local_type(self) -> type[Portable]:
        kinds = type(self).__mro__
        return next(kind for kind in kinds if getattr(gpuforest, kind.__name__, None) is kind)

    def _unfitted_local(self) -> Portable:
        model = self._local_type()()
        return model.set_params(**{name: getattr(self, name) for name in model.get_params()})

    def _for_workers(self) -> Portable:
        """Without the progress bar, the generator and the metric, which stay with the client."""
        return self._unfitted_local().set_params(
            n_jobs=1, verbose=0, random_state=None, oob_score=bool(self.oob_score)
        )


class ClassifierOnDask(OnDask):
    def predict(self, X: Any) -> Any:
        """Predict the most probable class; lazily, as a Dask array, for a Dask collection."""
        if not partitions.is_distributed(X):
            return super().predict(X)
        classes = self._fitted.classes
        return self._lazily("predict", X, _labels([np.arange(0)] * len(classes), classes))


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestClassifier(ClassifierOnDask, gpuforest.RandomForestClassifier):
    __doc__ = DOCUMENTATION.format(name="RandomForestClassifier")

    max_rows_per_worker: int | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        gpuforest.RandomForestClassifier._parameter_constraints | CONSTRAINTS
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesClassifier(ClassifierOnDask, gpuforest.ExtraTreesClassifier):
    __doc__ = DOCUMENTATION.format(name="ExtraTreesClassifier")

    max_rows_per_worker: int | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        gpuforest.ExtraTreesClassifier._parameter_constraints | CONSTRAINTS
    )


@dataclass(eq=False, repr=False, kw_only=True)
class RandomForestRegressor(OnDask, gpuforest.RandomForestRegressor):
    __doc__ = DOCUMENTATION.format(name="RandomForestRegressor")

    max_rows_per_worker: int | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        gpuforest.RandomForestRegressor._parameter_constraints | CONSTRAINTS
    )


@dataclass(eq=False, repr=False, kw_only=True)
class ExtraTreesRegressor(OnDask, gpuforest.ExtraTreesRegressor):
    __doc__ = DOCUMENTATION.format(name="ExtraTreesRegressor")

    max_rows_per_worker: int | None = None

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        gpuforest.ExtraTreesRegressor._parameter_constraints | CONSTRAINTS
    )
