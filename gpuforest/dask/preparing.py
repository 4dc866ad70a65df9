"""Encode and bin distributed data exactly as one process would, a few whole columns a task."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import cycle
from operator import attrgetter
from typing import Any

import numpy as np
from distributed import Future, get_client
from sklearn.base import clone

from gpuforest.backends.cpu.binning import Bins
from gpuforest.backends.interface import Targets
from gpuforest.dask import cluster, partitions
from gpuforest.dask.allocator import reusing_memory
from gpuforest.dask.cluster import measured, submit
from gpuforest.estimators import training
from gpuforest.estimators.base import BaseForest
from gpuforest.estimators.state import FittedState
from gpuforest.inputs.categories import CategoryLearner
from gpuforest.inputs.containers import Source, open_features
from gpuforest.inputs.fingerprint import fingerprint_of_sample, fingerprinted_rows
from gpuforest.inputs.gpu import on_host
from gpuforest.inputs.matrix import Matrix, refuse_infinity
from gpuforest.inputs.schema import Encoding, Schema, learn_schema, marked_columns

CELLS_PER_TASK = 1 << 23


@measured
@dataclass(frozen=True, eq=False)
class Labelled:
    """What follows from y and the weights. The state knows nothing of X yet."""

    state: FittedState
    targets: Targets
    warnings: list[Warning]


@dataclass(frozen=True, eq=False)
class Summary:
    """The little that the fitted state needs from some columns."""

    schema: Schema
    code_bytes: int
    for_fingerprint: np.ndarray
    warnings: list[Warning]


@measured
@dataclass(frozen=True, eq=False)
class Columns:
    """Some adjacent columns, binned. The codes are on the host, for the rows of positive weight."""

    codes: np.ndarray
    bins: Bins
    summary: Summary


@dataclass(frozen=True, eq=False)
class Prepared:
    """The training data on the cluster, as the client knows it."""

    state: FittedState
    code_bytes: int
    labelled: Future
    columns: list[Future]
    unweighted: list[Future]
    """With `oob_score`, the rows of weight zero as they were given, which have no codes."""


def prepare(model: BaseForest, X: Any, y: Any, sample_weight: Any, seed: int) -> Prepared:
    """`model` is an ordinary, unfitted estimator with the parameters."""
    client = get_client()
    X = partitions.in_whole_rows(X)
    marked = marked_columns(model.categorical_features, partitions.outline(X))
    X, y, sample_weight = partitions.persist_together(X, y, sample_weight)
    parts = partitions.partitions_of(X)
    lengths = client.gather(client.map(partitions.count_rows, parts, pure=False))
    outline = partitions.outline(X, sum(lengths))
    rows, features = open_features(outline.data).shape
    whole = map(partitions.on_one_worker, (y, sample_weight))
    labelled = submit(read_targets, model, rows, *whole, seed)

    slots = cluster.slots(cluster.threads_by_worker())
    width = max(1, CELLS_PER_TASK // rows)
    turns = -(-features // (width * len(slots)))
    columns = []
    for group, worker in zip(cluster.divide(features, turns * len(slots)), cycle(slots)):
        # Earlier columns go first, so that their pieces are freed before later ones are cut.
        first: dict[str, Any] = {"priority": -group.start}
        pieces = client.map(partitions.take_columns, parts, columns=group, pure=False, **first)
        here = {column - group.start for column in marked if column in group}
        arguments = model, labelled, pieces, group, here, features
        columns.append(submit(bin_columns, *arguments, near=worker, **first))

    summaries = [submit(attrgetter("summary"), group) for group in columns]
    state, code_bytes, messages = submit(complete_state, labelled, summaries, rows).result()
    cluster.repeat_warnings(messages)
    unweighted = []
    if model.oob_score and state.kept is not None:
        weighs_nothing = np.ones(rows, dtype=bool)
        weighs_nothing[state.kept] = False
        for part, mask in zip(parts, np.split(weighs_nothing, np.cumsum(lengths)), strict=False):
            if mask.any():
                unweighted.append(submit(partitions.take_rows, part, np.flatnonzero(mask)))
    return Prepared(state, code_bytes, labelled, columns, unweighted)


def read_targets(model: BaseForest, rows: int, y: Any, sample_weight: Any, seed: int) -> Labelled:
    no_features = Source(np.broadcast_to(0.0, (rows, 1)))
    parameters = clone(model).set_params(categorical_features=None)
    with cluster.recorded_warnings() as messages:
        state, data = training.prepare(parameters, no_features, y, sample_weight, seed)
    return Labelled(state, data.targets, messages)


@reusing_memory()
def bin_columns(
    model: BaseForest,
    labelled: Labelled,
    pieces: list[Any],
    columns: range,
    marked: set[int],
    features: int,
) -> Columns:
    """`pieces` are these `columns`, of all `features`, from every partition."""
    state = labelled.state
    source = open_features(partitions.join_rows(pieces), 1)
    learner = CategoryLearner(labelled.targets, state.kept, state.bags.seed)
    with cluster.recorded_warnings() as messages:
        # Messages name a column by its label, so an array's get their positions in the whole.
        named = replace(source, labels=source.labels or tuple(columns))
        schema, matrix = learn_schema(named, marked, learner)
    if source.labels is None:
        schema = replace(schema, labels=None)

    try:
        binned = cluster.worker_backend(model.device).bin(matrix.by_columns(), int(model.max_bins))
    except ValueError:
        if (infinite := np.isinf(matrix.block()).any(axis=0)).any():
            refuse_infinity(columns[infinite.argmax()])
        raise
    lower = on_host(binned.lower)
    upper = lower if binned.upper is binned.lower else on_host(binned.upper)
    codes = on_host(binned.codes[:, : len(columns)])

    rows, everything = source.shape[0], Matrix(matrix.data).by_rows()
    summary = Summary(
        schema,
        codes.itemsize,
        everything.block(fingerprinted_rows(rows, features)).copy(),
        messages,
    )
    return Columns(codes, Bins(binned.bin_start, lower, upper), summary)


def complete_state(
    labelled: Labelled, summaries: list[Summary], rows: int
) -> tuple[FittedState, int, list[Warning]]:
    """The state, the size of a code, and the warnings so far."""
    for_fingerprint = np.hstack([summary.for_fingerprint for summary in summaries])
    state = replace(
        labelled.state,
        schema=_join_schemas([summary.schema for summary in summaries]),
        fingerprint=fingerprint_of_sample(
            for_fingerprint, rows, labelled.targets, labelled.state.kept
        ),
    )
    messages = [message for summary in summaries for message in summary.warnings]
    return state, max(summary.code_bytes for summary in summaries), labelled.warnings + messages


def _join_schemas(parts: list[Schema]) -> Schema:
    n_features = 0
    encodings: dict[int, Encoding] = {}
    for part in parts:
        encodings |= {n_features + index: found for index, found in part.encodings.items()}
        n_features += part.n_features
    labels = tuple(label for part in parts for label in part.labels or ())
    return Schema(n_features, labels or None, all(part.named for part in parts), encodings)
