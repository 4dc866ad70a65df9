"""The main measurement: fit, batch prediction and one-row prediction, with error and size."""

from __future__ import annotations

import os
import pickle
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any

import numpy as np

from bench.datasets import Dataset
from bench.libraries import LIBRARIES, OURS, SCIKIT_LEARN, Settings
from bench.timing import Effort, measure, peak_bytes
from gpuforest.backends.cuda.device import cupy, open_device

SHORT_SECONDS = 0.1

Result = dict[str, Any]
"""What one library did in one case: `seconds`, a Timing by call, and other figures."""


@dataclass(frozen=True)
class Trial:
    """One library, ready to be measured on one case."""

    library: str
    settings: Settings
    data: Dataset
    effort: Effort
    stands_for: int
    """The number of trees that gpuforest grows, which a slow peer is scaled to."""

    def model(self, **changes: Any) -> Any:
        return LIBRARIES[self.library].model(replace(self.settings, **changes), self.data)

    def fit(self, model: Any) -> Any:
        weights = {} if self.data.weights is None else {"sample_weight": self.data.weights}
        return model.fit(self.data.X, self.data.y, **weights)

    def fitting(self, model: Any) -> Callable[[], Any]:
        """A call that fits the model, and returns only once the device has finished."""
        return self.finished(lambda: self.fit(model))

    def finished(self, call: Callable[[], Any]) -> Callable[[], Any]:
        if self.settings.device == "cpu":
            return call
        return lambda: (call(), cupy().cuda.Device().synchronize())

    @property
    def brief_effort(self) -> Effort:
        """For calls that take much less time than a fit."""
        return replace(self.effort, seconds=self.effort.seconds / 10, most=15)


def fit_and_predict(trial: Trial) -> Result:
    model, data = trial.model(), trial.data
    peaks = [peak_bytes()]

    def fit() -> None:
        trial.fit(model)
        peaks.append(peak_bytes())

    seconds = measure({"fit": trial.finished(fit)}, trial.effort)
    # Later fits would count the previous forest too.
    result: Result = {"seconds": seconds, "peak_bytes": peaks[1] - peaks[0]}

    predicted: list[np.ndarray] = []
    predict = {"predict": lambda: predicted.append(model.predict(data.X_test))}
    seconds |= measure(predict, trial.brief_effort)
    result |= prediction_error(data, predicted[0]) | {"test_rows": len(data.y_test)}

    if trial.library == SCIKIT_LEARN:
        # Its threads take longer to start than a few rows take to predict.
        model.set_params(n_jobs=1)
        if seconds["predict"]["median"] < SHORT_SECONDS:
            alone = measure(predict, trial.brief_effort)["predict"]
            seconds["predict"] = min(seconds["predict"], alone, key=itemgetter("median"))
    row = data.X_test[:1]
    seconds |= measure({"one row": lambda: model.predict(row)}, trial.brief_effort)
    if trial.library == OURS and trial.settings.device == "cuda":
        result |= _on_the_card(trial, model, seconds)
    if trial.settings.trees != trial.stands_for:
        # One split costs next to nothing, so this is the work that more trees would not repeat.
        stump = trial.fitting(trial.model(trees=1, depth=1))
        seconds |= measure({"one split": stump}, replace(trial.brief_effort, least=0))
    return result | {"model_bytes": len(pickle.dumps(model))}


def prediction_error(data: Dataset, predicted: np.ndarray) -> Result:
    """The share of wrong labels or the root mean squared error, and its standard error."""
    if data.classifies:
        return mean_loss(predicted != data.y_test, "wrong labels")
    squared = mean_loss((predicted - data.y_test) ** 2, "RMSE")
    root = squared["error"] ** 0.5
    return squared | {"error": root, "error_noise": squared["error_noise"] / (2 * root or 1)}


def mean_loss(losses: np.ndarray, metric: str) -> Result:
    by_row = losses.reshape(len(losses), -1).mean(axis=1)
    noise = by_row.std() / len(by_row) ** 0.5
    return {"metric": metric, "error": float(by_row.mean()), "error_noise": float(noise)}


def _on_the_card(trial: Trial, model: Any, seconds: dict[str, Any]) -> Result:
    """Prediction from a device array, then one more fit and prediction, taken apart."""
    device, X = open_device(), trial.data.X_test
    pool_bytes = cupy().get_default_memory_pool().total_bytes()
    if isinstance(X, np.ndarray):
        on_device = cupy().asarray(X)
        predict = trial.finished(lambda: model.predict(on_device))
        seconds |= measure({"predict on device": predict}, trial.brief_effort)

    counts, stages = {}, {}
    for name, call in {
        "fit": lambda: trial.fit(model),
        "predict": lambda: model.predict(X),
    }.items():
        before = device.counts.copy()
        call()
        counts[name] = dict(device.counts - before)
        with device.timing() as by_stage:
            call()
        stages[name] = dict(by_stage)
    return {"device_bytes": pool_bytes, "counts": counts, "stages": stages}


def first_use(trial: Trial) -> Result:
    """A fit and a prediction that find no compiled kernel on disk."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUPY_CACHE_DIR"] = folder
        cupy().cuda.Device().synchronize()  # Importing CuPy and waking the card are not compiling.
        call = {"fit and predict": lambda: trial.fit(trial.model()).predict(trial.data.X_test)}
        return {"seconds": measure(call, trial.effort)}
