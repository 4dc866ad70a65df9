"""Where a model's trees are: on the back end that predicts, and on the host once needed there."""

from __future__ import annotations

import threading
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gpuforest.analysis.nodes import preorder_ids
from gpuforest.backends.interface import Backend, Trees
from gpuforest.backends.selection import select_backend
from gpuforest.forest import Forest
from gpuforest.inputs.gpu import card_of, on_host
from gpuforest.inputs.matrix import Matrix


def choose_backend(device: str, n_jobs: int | None, card: str | None = None) -> Backend:
    """The back end for `device`. Where that names no particular one, the data's card."""
    return select_backend(card if card and device in ("auto", "cuda") else device, n_jobs)


def within_reach(matrix: Matrix, backend: Backend) -> Matrix:
    """The matrix itself, or a copy on the host if it lies on a card that is not the back end's."""
    if card_of(matrix.data) in (None, backend.name):
        return matrix
    return replace(matrix, data=on_host(matrix.data))


@dataclass(frozen=True, eq=False)
class Placement:
    """Trees made ready on a back end, and the parameters that chose it."""

    device: str
    n_jobs: int | None
    backend: Backend
    trees: Trees

    def serves(self, device: str, n_jobs: int | None, card: str | None) -> bool:
        follows_data = card is not None and device in ("auto", "cuda")
        in_place = not follows_data or card == self.backend.name
        return in_place and (device, n_jobs) == (self.device, self.n_jobs)


class ResidentForest:
    """A forest that is copied between host and device only on demand. Pickles as a `Forest`."""

    def __init__(self, origin: Forest | Placement) -> None:
        self._forest = origin if isinstance(origin, Forest) else None
        self._placement = origin if isinstance(origin, Placement) else None
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ResidentForest, (self.on_host(),)

    def on_host(self) -> Forest:
        with self._lock:
            if self._forest is None:
                assert self._placement is not None
                self._forest = self._placement.trees.to_host()
            return self._forest

    @cached_property
    def node_ids(self) -> np.ndarray:
        """(leaves,) each leaf's node number within its tree, as scikit-learn counts them."""
        return preorder_ids(self.on_host())

    def place(self, device: str, n_jobs: int | None, card: str | None = None) -> Placement:
        """The trees on the back end that these parameters ask for, loaded once."""
        with self._lock:
            placement = self._placement
            if placement is None or not placement.serves(device, n_jobs, card):
                backend = self._choose(device, n_jobs, card)
                placement = Placement(device, n_jobs, backend, backend.load(self.on_host()))
                self._placement = placement
            return placement

    def _choose(self, device: str, n_jobs: int | None, card: str | None) -> Backend:
        try:
            return choose_backend(device, n_jobs, card)
        except RuntimeError as error:
            # A model that has just been loaded may name a card of the machine that it came from.
            if self._placement is not None:
                raise
            backend = choose_backend("auto", n_jobs, card)
            warnings.warn(f"This model predicts on {backend.name} here. {error}", stacklevel=2)
            return backend
