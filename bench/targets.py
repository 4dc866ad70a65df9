"""The speeds that gpuforest is meant to reach, and how a record compares."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import geometric_mean

from bench.fitting import Result
from bench.libraries import INTELEX, OURS, QUANTILE_FOREST, SCIKIT_LEARN
from bench.record import Record, fit_cases, fit_seconds, is_scaled, measured

ERROR_MARGIN = 0.05
"""The share by which our error may pass a peer's, on top of two standard errors."""
QUICK_SECONDS = 0.1
"""Against a peer that fits in less than this, being no slower is enough."""


@dataclass(frozen=True)
class Target:
    what: str
    value: float | None
    """None if the record lacks it."""
    bound: float
    at_most: bool = False
    unit: str = "times"
    aim: float | None = None

    @property
    def met(self) -> bool | None:
        if self.value is None:
            return None
        return self.value <= self.bound if self.at_most else self.value >= self.bound


def worse_errors(record: Record) -> list[str]:
    """A line for each case in which our error is clearly worse than the reference's."""
    lines = []
    for case in record["cases"]:
        results = measured(record, case)
        ours, theirs = results.get(OURS), results.get(SCIKIT_LEARN) or results.get(QUANTILE_FOREST)
        if ours and theirs and "error" in ours:
            noise = math.hypot(ours["error_noise"], theirs["error_noise"])
            if not ours["error"] <= (1 + ERROR_MARGIN) * theirs["error"] + 2 * noise:
                lines.append(
                    f"{case}: our error, {ours['error']:.4g}, is clearly worse than "
                    f"the reference's, {theirs['error']:.4g}."
                )
    return lines


def targets(record: Record) -> list[Target]:
    figures = Figures(record)
    by_device = _gpu_targets if record["gpu"] else _cpu_targets
    return [*by_device(figures), *_feature_targets(figures)]


class Figures:
    """Looks figures up in a record. Whatever is missing is None, as is all that depends on it."""

    def __init__(self, record: Record) -> None:
        self.record = record

    def value(self, case: str, key: str, library: str = OURS) -> float | None:
        return measured(self.record, case).get(library, {}).get(key)

    def seconds(
        self, case: str, *calls: str, library: str = OURS, kind: str = "median"
    ) -> float | None:
        """The sum over these calls."""
        timings = measured(self.record, case).get(library, {}).get("seconds", {})
        found = [timings[call][kind] for call in calls if call in timings]
        return sum(found) if len(found) == len(calls) else None

    def speed_up(self, case: str, *calls: str, peer: str = SCIKIT_LEARN) -> float | None:
        return _ratio(self.seconds(case, *calls, library=peer), self.seconds(case, *calls))

    def working_bytes(self, case: str) -> float | None:
        peak, model = self.value(case, "peak_bytes"), self.value(case, "model_bytes")
        return None if peak is None or model is None else peak - model

    def pairs(self, peer: str) -> Iterator[tuple[str, Result, Result]]:
        """The fit cases that both ran: the name, our result and the peer's."""
        for case in fit_cases(self.record):
            results = measured(self.record, case)
            if OURS in results and peer in results:
                yield case, results[OURS], results[peer]

    def fit_speed_ups(self, peer: str) -> dict[str, float]:
        pairs = self.pairs(peer)
        return {case: fit_seconds(theirs) / fit_seconds(ours) for case, ours, theirs in pairs}

    def prediction_speed_ups(self, call: str, keep: Callable[[Result], bool]) -> dict[str, float]:
        return {
            case: theirs["seconds"][call]["median"] / ours["seconds"][call]["median"]
            for case, ours, theirs in self.pairs(SCIKIT_LEARN)
            if keep(theirs) and not is_scaled(theirs)
        }


def _ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top is not None and bottom else None


def _mean(what: str, ratios: dict[str, float], bound: float) -> Target:
    mean = geometric_mean(ratios.values()) if ratios else None
    return Target(f"{what}, geometric mean of {len(ratios)} cases", mean, bound)


def _worst(what: str, ratios: dict[str, float], bound: float) -> Target:
    case = min(ratios, key=ratios.__getitem__, default=None)
    if case is None:
        return Target(f"{what}, worst case", None, bound)
    return Target(f"{what}, worst case ({case})", ratios[case], bound)


def _cpu_targets(figures: Figures) -> Iterator[Target]:
    fits = figures.fit_speed_ups(SCIKIT_LEARN)
    yield _mean("Fit speed against scikit-learn", fits, 2)
    yield _worst("Fit speed against scikit-learn", fits, 1)
    yield _mean("Fit speed against scikit-learn-intelex", figures.fit_speed_ups(INTELEX), 1)
    batches = figures.prediction_speed_ups("predict", lambda result: True)
    yield _mean("Batch prediction speed against scikit-learn", batches, 1)
    yield _worst("Batch prediction speed against scikit-learn", batches, 1)
    # With a few trees, one row's time is all input checks.
    rows = figures.prediction_speed_ups("one row", lambda result: result["trees"] >= 50)
    yield _worst("One-row speed against scikit-learn, 50 trees or more", rows, 5)

    one, two = (figures.seconds("threads", call) for call in ("1 thread", "2 threads"))
    yield Target("Speed of two threads against one", _ratio(one, two), 1.6)
    two = figures.seconds("threads", "2 processes")
    yield Target("Speed of two joblib processes against one thread", _ratio(one, two), 1.6)
    one, two = (figures.seconds("dask", call) for call in ("1 worker", "2 workers"))
    yield Target("Speed of two Dask workers against one", _ratio(one, two), 1.6)
    for few, many, step in [
        ("rows-100k", "rows-1m", "100,000 to 1M rows"),
        ("rows-1m", "tall-10m", "1M to 10M rows"),
    ]:
        time = _ratio(figures.seconds(many, "fit"), figures.seconds(few, "fit"))
        memory = _ratio(figures.value(many, "peak_bytes"), figures.value(few, "peak_bytes"))
        yield Target(f"Fit time from {step}", time, 14, at_most=True)
        yield Target(f"Peak memory from {step}", memory, 10, at_most=True)
    growth = _ratio(figures.working_bytes("trees-160"), figures.working_bytes("trees-40"))
    yield Target("Working memory from 40 to 160 trees", growth, 1.1, at_most=True)

    for case in ("quantiles-20k", "quantiles-200k"):
        speed = figures.speed_up(case, "fit", "predict", peer=QUANTILE_FOREST)
        yield Target(f"Fit and predict speed against quantile-forest ({case})", speed, 1)


def _gpu_targets(figures: Figures) -> Iterator[Target]:
    """The times are meant for an H100."""
    for case, call, bound, aim in [
        ("headline", "fit", 0.5, 0.2),
        ("unlimited-depth", "fit", 0.8, 0.3),
        ("wide-1m", "fit", 1.0, 0.5),
        ("tall-10m", "fit", 5, 2),
        ("medium", "fit", 0.05, 0.02),
        ("unlimited-depth", "predict on device", 0.06, 0.025),
    ]:
        seconds = figures.seconds(case, call)
        yield Target(f"{call.capitalize()} ({case})", seconds, bound, True, "seconds", aim)
    first = figures.seconds("first-use", "fit and predict", kind="first")
    yield Target("First fit and predict, compiling included", first, 5, True, "seconds")

    for case in fit_cases(figures.record):
        fits = {name: fit_seconds(r) for name, r in measured(figures.record, case).items()}
        if (ours := fits.pop(OURS, None)) and fits:
            peer = min(fits, key=fits.__getitem__)
            what, speed = f"Fit speed against the fastest peer, {peer} ({case})", fits[peer] / ours
            quick = fits[peer] < QUICK_SECONDS
            yield Target(what, speed, 1) if quick else Target(what, speed, 2, aim=5)


def _feature_targets(figures: Figures) -> Iterator[Target]:
    def cost(case: str, call: str, baseline: str) -> float | None:
        return _ratio(figures.seconds(case, call), figures.seconds(case, baseline))

    scored = cost("out-of-bag", "fit with oob_score", "fit")
    yield Target("Fit time with `oob_score` against without", scored, 1.2, at_most=True)
    for case in ("importance", "importance-200"):
        what = f"Permutation importance time against the fit ({case})"
        aim = 0.5 if figures.record["gpu"] else None
        yield Target(what, cost(case, "importance", "fit"), 1, at_most=True, aim=aim)
    speed = figures.speed_up("importance-200", "importance")
    yield Target("Permutation importance speed against scikit-learn, 200 features", speed, 20)
    for table in ("pandas", "polars", "Arrow"):
        what = f"Fit and predict time, {table} table against array"
        yield Target(what, cost("containers", table, "array"), 1.1, at_most=True)
    for kind, smaller in [("classifier", 4), ("regressor", 3)]:
        case = f"save-{kind}"
        for call in ("save", "load"):
            what = f"{call.capitalize()} speed against joblib on scikit-learn's {kind}"
            yield Target(what, figures.speed_up(case, call), 1)
        theirs, ours = (figures.value(case, "model_bytes", name) for name in (SCIKIT_LEARN, OURS))
        yield Target(
            f"Pickled size of scikit-learn's {kind} against ours", _ratio(theirs, ours), smaller
        )
