"""Measurements of what a forest does beyond fit and predict."""

from __future__ import annotations

import os
import pickle
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.inspection import permutation_importance

import gpuforest
from bench.fitting import Result, Trial, mean_loss
from bench.libraries import OURS
from bench.timing import Timing, measure

QUANTILES = [0.05, 0.5, 0.95]


def out_of_bag(trial: Trial) -> Result:
    scored, data = trial.model().set_params(oob_score=True), trial.data
    calls = {
        "fit": trial.fitting(trial.model()),
        "fit with oob_score": trial.fitting(scored),
        "oob_curve": lambda: scored.oob_curve(data.X, data.y),
    }
    return {"seconds": measure(calls, trial.effort)}


def importance(trial: Trial) -> Result:
    """One permutation of every feature, over the training rows."""
    model, X, y = trial.model(), trial.data.X, trial.data.y
    if trial.library == OURS:
        calls = {
            "fit": trial.fitting(model),
            "importance": lambda: model.oob_permutation_importance(X, y),
        }
        return {"seconds": measure(calls, trial.effort)}

    # A thread to a feature is its fastest way: threads over trees would start anew for each.
    trial.fit(model).set_params(n_jobs=1)
    with joblib.parallel_config("threading", n_jobs=trial.settings.threads):
        permute = partial(permutation_importance, model, X, y, n_repeats=1, random_state=0)
        return {"seconds": measure({"importance": permute}, trial.effort)}


def containers(trial: Trial) -> Result:
    """A fit and a prediction from the same numbers, held in each kind of table."""
    import polars
    import pyarrow

    X, y = trial.data.X, trial.data.y
    columns = {f"x{index}": column.copy() for index, column in enumerate(X.T)}
    tables = {
        "array": X,
        "pandas": pd.DataFrame(columns),
        "polars": polars.DataFrame(columns),
        "Arrow": pyarrow.table(columns),
    }

    def use(table: Any) -> None:
        trial.model().fit(table, y).predict(table)

    calls: dict[str, Any] = {name: partial(use, table) for name, table in tables.items()}
    return {"seconds": measure(calls, trial.effort)}


def saving(trial: Trial) -> Result:
    """Our own file against joblib's, and the conversion to scikit-learn."""
    model = trial.fit(trial.model())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        calls: dict[str, Any] = (
            {
                "save": lambda: model.save(path),
                "load": lambda: gpuforest.load(path),
                "to_sklearn": model.to_sklearn,
            }
            if trial.library == OURS
            else {"save": lambda: _dump(model, path), "load": lambda: joblib.load(path)}
        )
        seconds = measure(calls, trial.effort)
        sizes = {"file_bytes": path.stat().st_size, "model_bytes": len(pickle.dumps(model))}
    return {"seconds": seconds, **sizes}


def _dump(model: Any, path: Path) -> None:
    """Through to the disk, as `save` writes."""
    with path.open("wb") as file:
        joblib.dump(model, file)
        file.flush()
        os.fsync(file.fileno())


def quantiles(trial: Trial) -> Result:
    model, data = trial.model().set_params(min_samples_leaf=5), trial.data
    predicted: list[np.ndarray] = []
    calls = {
        "fit": trial.fitting(model),
        "predict": lambda: predicted.append(model.predict(data.X_test, quantiles=QUANTILES)),
    }
    seconds = measure(calls, trial.effort)
    excess, levels = data.y_test[:, None] - predicted[0], np.array(QUANTILES)
    pinball = np.maximum(levels * excess, (levels - 1) * excess)
    return {"seconds": seconds, **mean_loss(pinball, "pinball loss")}


def proximities(trial: Trial) -> Result:
    model, data = trial.model(), trial.data
    calls = {
        "fit": trial.fitting(model),
        "10 nearest rows": lambda: model.proximities(data.X_test, data.X, k=10),
        "outlier scores": lambda: model.outlier_scores(data.X, data.y),
    }
    return {"seconds": measure(calls, trial.effort)}


def threads(trial: Trial) -> Result:
    def in_processes() -> None:
        with joblib.parallel_config("loky"):
            trial.fit(trial.model(threads=2))

    calls = {
        "1 thread": trial.fitting(trial.model(threads=1)),
        "2 threads": trial.fitting(trial.model(threads=2)),
        "2 processes": in_processes,
    }
    return {"seconds": measure(calls, trial.effort)}


def dask_workers(trial: Trial) -> Result:
    """Fits on a cluster of one, then two, one-thread worker processes that hold the data."""
    import dask.array
    from distributed import Client, LocalCluster, wait

    import gpuforest.dask

    data = trial.data
    seconds: dict[str, Timing] = {}
    chunk = -(-len(data.y) // 4)
    model = gpuforest.dask.RandomForestClassifier(**trial.settings.shared, device="cpu")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, **options) as cluster, Client(cluster) as client:
        for workers, name in enumerate(["1 worker", "2 workers"], start=1):
            cluster.scale(workers)
            client.wait_for_workers(workers)
            X, y = client.persist([dask.array.from_array(part, chunk) for part in (data.X, data.y)])
            wait([X, y])
            # A new worker's first fit pays for its imports.
            seconds |= measure({name: partial(model.fit, X, y)}, replace(trial.effort, least=1))
    return {"seconds": seconds}
