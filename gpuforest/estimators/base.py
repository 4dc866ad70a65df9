"""Fitting, and the questions that any fitted forest answers."""

from __future__ import annotations

import copy
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Self

import numpy as np
import nvtx
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from gpuforest.analysis import nodes, out_of_bag
from gpuforest.analysis.impurity import impurity_importances
from gpuforest.analysis.pruning import prune
from gpuforest.backends.cpu.bagging import drawn_rows
from gpuforest.backends.interface import Backend, Binned, Progress, Query, Targets, Trees, silent
from gpuforest.estimators import training
from gpuforest.estimators.parameters import NEEDS_BOOTSTRAP, ForestParameters
from gpuforest.estimators.placement import (
    Placement,
    ResidentForest,
    choose_backend,
    within_reach,
)
from gpuforest.estimators.state import FittedState
from gpuforest.estimators.training import MIXED_BAGS, TrainingData
from gpuforest.forest import Forest
from gpuforest.inputs.containers import Source, open_features
from gpuforest.inputs.gpu import beside, card_of, computing_on, on_host
from gpuforest.inputs.matrix import Matrix

SEED_BITS = 63


class BaseForest(MultiOutputMixin, ForestParameters):
    """What classifiers and regressors share.

    Only `_adopt` changes an estimator, so a fit that fails or is interrupted leaves it as it was.
    """

    _state: FittedState
    _resident: ResidentForest

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Grow the forest.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)
            NaN and nulls are missing values. Tables may hold text, categories and times.
        y : array-like of shape (n_samples,) or (n_samples, n_outputs)
            Class labels for a classifier, numbers for a regressor.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights in the criterion and the leaves. Rows of weight zero take no part.

        Returns
        -------
        self : object
        """
        self._check_parameters()
        warm = self.warm_start and self.__sklearn_is_fitted__()
        source = self._open(X) if warm else open_features(X, self.n_jobs)
        backend = choose_backend(self.device, self.n_jobs, card_of(source.data))
        with nvtx.annotate("inputs", domain="gpuforest"):
            previous = self._state if warm else None
            seed = self._seed(previous)
            state, data = training.prepare(self, source, y, sample_weight, seed, previous)
            data = replace(data, matrix=within_reach(data.matrix, backend))
        if self.oob_score and state.fingerprint is None:
            raise ValueError(f"{MIXED_BAGS} Set oob_score=False.")

        if warm:
            state, trees = self._extend(backend, state, data)
        else:
            trees = self._grow(backend, state, data, range(self.n_estimators))
        state = self._evaluate(backend, state, data, trees)
        self._adopt(state, Placement(self.device, self.n_jobs, backend, trees))
        self._advance_generator()
        return self

    def _advance_generator(self) -> None:
        if isinstance(self.random_state, np.random.RandomState):
            _draw_seed(self.random_state)

    def _seed(self, previous: FittedState | None = None) -> int:
        """Found without touching any generator; `fit` advances the user's once it has succeeded."""
        if isinstance(self.random_state, int | np.integer):
            return int(self.random_state)
        if previous is not None:
            return previous.bags.seed
        if self.random_state is None:
            return secrets.randbits(SEED_BITS)
        return _draw_seed(copy.deepcopy(self.random_state))

    def _grow(
        self,
        backend: Backend,
        state: FittedState,
        data: TrainingData,
        indices: range,
        binned: Binned | None = None,
    ) -> Trees:
        """Bin, unless that is done, then grow and prune the trees with these indices."""
        rules = self._rules(*data.matrix.shape)
        with self._progress(len(indices), "Growing", "tree") as progress:
            binned = binned or backend.bin(data.matrix.by_columns(), int(self.max_bins))
            targets = self._targets_of_trees(backend, state, data, indices)
            try:
                trees = backend.grow(binned, targets, data.bags, rules, indices, progress)
            except (KeyboardInterrupt, MemoryError) as error:
                # A console keeps the last traceback, and with it the arrays of every frame.
                del binned
                raise error.with_traceback(None) from None
        if self.max_leaf_nodes is None and not self.ccp_alpha:
            return trees
        forest, criterion = trees.to_host(), state.criterion
        most_leaves = None if self.max_leaf_nodes is None else int(self.max_leaf_nodes)
        return backend.load(prune(forest, criterion, state.n_outputs, most_leaves, self.ccp_alpha))

    def _targets_of_trees(
        self, backend: Backend, state: FittedState, data: TrainingData, indices: range
    ) -> Targets:
        return data.targets

    def _extend(
        self, backend: Backend, state: FittedState, data: TrainingData
    ) -> tuple[FittedState, Trees]:
        """The fitted trees, followed by as many new ones as `n_estimators` asks for."""
        forest = self._forest
        if self.n_estimators < forest.n_trees:
            raise ValueError(
                f"n_estimators={self.n_estimators} must be larger or equal to the "
                f"{forest.n_trees} fitted trees when warm_start==True"
            )
        if self.n_estimators == forest.n_trees:
            warnings.warn(
                "Warm-start fitting without increasing n_estimators does not fit new trees.",
                stacklevel=3,
            )
            return self._state, backend.load(forest)
        added = self._grow(backend, state, data, range(forest.n_trees, self.n_estimators))
        return state, backend.load(Forest.concatenate([forest, added.to_host()]))

    def _evaluate(
        self, backend: Backend, state: FittedState, data: TrainingData, trees: Trees
    ) -> FittedState:
        """The last step of a fit: add to the state what takes both the trees and the data."""
        if not self.oob_score:
            return state
        query = replace(self._query(state), out_of_bag=data.bags)
        values = out_of_bag.predict(trees, data.matrix.by_rows(), query)
        return self._with_out_of_bag(state, data.targets.y, values)

    def _with_out_of_bag(
        self, state: FittedState, y: np.ndarray, values: np.ndarray
    ) -> FittedState:
        """The state with these predictions for every row, scored on the kept rows' targets."""
        y, answers = out_of_bag.answered(y, values, state.kept)
        score = self._score_out_of_bag(state, y, answers) if len(y) else np.nan
        return replace(state, oob_values=values, oob_score=score)

    def _score_out_of_bag(self, state: FittedState, y: np.ndarray, values: np.ndarray) -> float:
        raise NotImplementedError

    def _adopt(self, state: FittedState, trees: Forest | Placement) -> Self:
        """Become the model with this state and these trees, in one step."""
        stale = self._attributes(self._state) if self.__sklearn_is_fitted__() else {}
        others = {name: value for name, value in vars(self).items() if name not in stale}
        fitted = {"_state": state, "_resident": ResidentForest(trees)}
        self.__dict__ = others | fitted | self._attributes(state)
        return self

    def _attributes(self, state: FittedState) -> dict[str, Any]:
        """The public fitted attributes, all of which follow from the state."""
        attributes: dict[str, Any] = {
            "n_features_in_": state.schema.n_features,
            "n_outputs_": state.n_outputs,
        }
        if state.schema.named:
            attributes["feature_names_in_"] = np.array(state.schema.labels, dtype=object)
        if state.oob_score is not None:
            attributes["oob_score_"] = state.oob_score
        return attributes

    def __getstate__(self) -> dict[str, Any]:
        # The public attributes are views of the state, which pickle would store twice.
        derived = self._attributes(self._state) if self.__sklearn_is_fitted__() else {}
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        self.__dict__.update(attributes)
        if self.__sklearn_is_fitted__():
            self.__dict__.update(self._attributes(self._state))

    @contextmanager
    def _progress(self, total: int, description: str, unit: str) -> Iterator[Progress]:
        """A progress bar if `verbose` asks for one."""
        if not self.verbose:
            yield silent
            return
        from tqdm.auto import tqdm  # In a notebook this imports the widgets, which is slow.

        with tqdm(total=total, desc=description, unit=unit) as bar:
            yield bar.update

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in vars(self)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    @property
    def _fitted(self) -> FittedState:
        """The state, or NotFittedError."""
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)
        return self._state

    @property
    def _forest(self) -> Forest:
        """The trees on the host."""
        check_is_fitted(self)
        return self._resident.on_host()

    def _open(self, X: Any) -> Source:
        """X, checked against the columns of the fit."""
        schema = self._fitted.schema
        source = open_features(X, self.n_jobs)
        schema.check(source, type(self).__name__)
        return source

    def _matrix(self, X: Any) -> Matrix:
        """New rows, checked and encoded."""
        return self._fitted.schema.encode(self._open(X)).by_rows()

    def _place(self, matrix: Matrix) -> tuple[Placement, Matrix]:
        """The trees on the back end that should answer, and the matrix where it can read it."""
        placement = self._resident.place(self.device, self.n_jobs, card_of(matrix.data))
        return placement, within_reach(matrix, placement.backend)

    def _training_data(self, X: Any, y: Any, need_out_of_bag: bool = True) -> TrainingData:
        """The matrix, targets and bags of the fit, from the X and y that it was given.

        Other data raises ValueError, as does a fit without bootstrap if `need_out_of_bag`.
        """
        if need_out_of_bag and not self._fitted.bags.bootstrap:
            raise ValueError(NEEDS_BOOTSTRAP)
        data = training.recover(self._fitted, self._open(X), y)
        return replace(data, matrix=data.matrix.by_rows())

    def _query(self, state: FittedState) -> Query:
        return Query()

    def _predict_values(self, X: Any) -> Any:
        """(rows, channels) means over the trees, on the GPU if X is."""
        matrix = self._matrix(X)
        placement, reachable = self._place(matrix)
        values = placement.trees.predict(reachable, self._query(self._state))
        return values if reachable is matrix else beside(values, matrix.data)

    def _leaves(self, matrix: Matrix) -> Any:
        """(rows, trees) leaves, numbered within each tree, on the GPU if the matrix is."""
        placement, reachable = self._place(matrix)
        leaves = placement.trees.apply(reachable)
        return leaves if reachable is matrix else beside(leaves, matrix.data)

    def apply(self, X: Any) -> Any:
        """Find the leaf that each row reaches in each tree.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)

        Returns
        -------
        leaves : array of shape (n_samples, n_estimators)
            Node numbers, counted depth first within each tree as in scikit-learn.
        """
        leaves = self._leaves(self._matrix(X))
        node_ids, leaf_start = self._resident.node_ids, self._resident.on_host().leaf_start[:-1]
        with computing_on(leaves):
            return beside(node_ids, leaves).take(leaves + beside(leaf_start, leaves))

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """Find every node that each row passes through.

        Parameters
        ----------
        X : array, sparse matrix, table or GPU array of shape (n_samples, n_features)

        Returns
        -------
        indicator : sparse CSR matrix of shape (n_samples, n_nodes)
        n_nodes_ptr : ndarray of shape (n_estimators + 1,)
            Tree ``i`` has the columns ``n_nodes_ptr[i]:n_nodes_ptr[i + 1]``.
        """
        return nodes.decision_path(self._forest, on_host(self._leaves(self._matrix(X))))

    @property
    def device_(self) -> str:
        """Where the model predicts: ``"cpu"`` or ``"cuda:N"``."""
        check_is_fitted(self)
        return self._resident.place(self.device, self.n_jobs).backend.name

    @property
    def feature_importances_(self) -> np.ndarray:
        """(n_features,) the weighted impurity decrease, normalised per tree, then averaged."""
        state = self._fitted
        return impurity_importances(
            self._forest, state.criterion, state.n_outputs, state.schema.n_features
        )

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The training rows that each tree drew, with repeats. Recomputed on each access."""
        state = self._fitted
        if state.fingerprint is None:
            raise AttributeError(MIXED_BAGS)
        draws = (drawn_rows(state.bags, tree) for tree in range(self._forest.n_trees))
        return [
            (rows if state.kept is None else state.kept[rows]).astype(np.int32) for rows in draws
        ]


def _draw_seed(generator: np.random.RandomState) -> int:
    return int(generator.randint(2**SEED_BITS, dtype=np.int64))
