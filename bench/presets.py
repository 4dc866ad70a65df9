"""How a run spends its time: which library runs which case, in what order, with how many trees."""

from __future__ import annotations

from dataclasses import dataclass

from bench.cases import Case
from bench.datasets import MOST_TEST_ROWS
from bench.fitting import fit_and_predict
from bench.libraries import CUML, INTELEX, LIBRARIES, OURS, XGBOOST, Settings
from bench.timing import Effort


@dataclass(frozen=True)
class Preset:
    device: str
    seconds: float
    """For the whole run. What is left of the limit goes to starting up and to the report."""
    job_seconds: float
    repeat_seconds: float
    test_rows: int


PRESETS = {
    "cpu": Preset("cpu", seconds=585, job_seconds=240, repeat_seconds=2, test_rows=MOST_TEST_ROWS),
    "gpu": Preset("cuda", seconds=460, job_seconds=60, repeat_seconds=2, test_rows=1_000_000),
}


@dataclass(frozen=True)
class Job:
    case: Case
    library: str
    settings: Settings
    effort: Effort
    stands_for: int
    test_rows: int


def plan(cases: list[Case], preset: Preset, threads: int, scale: float = 1) -> list[Job]:
    """The jobs of these cases, in the order to run them."""
    jobs = [
        _job(case, library, preset, threads, scale)
        for case in cases
        if preset.device in case.devices
        for library in (OURS, *case.peers)
        if preset.device == "cuda" or not LIBRARIES[library].needs_gpu
    ]
    return sorted(jobs, key=lambda job: _turn(job, preset))


def _turn(job: Job, preset: Preset) -> int:
    """The time limit should cut off what matters least. Beside a GPU, peers use most of it."""
    if job.library == OURS or job.case.name == "headline":
        return 0
    if preset.device == "cuda":
        return 2 if job.library in (INTELEX, XGBOOST) else 1
    return 1 if job.library == XGBOOST else 0


def _job(case: Case, library: str, preset: Preset, threads: int, scale: float) -> Job:
    device = preset.device if library == OURS or LIBRARIES[library].needs_gpu else "cpu"
    ours = case.trees if preset.device == "cuda" else case.cpu_trees
    ours = max(round(ours * scale), min(ours, 2))
    trees = min(ours, _affordable_trees(case, library, preset, threads) or ours)
    # On a GPU the first call loads kernels, so it never stands in for a warm one.
    least = max(case.least_repeats, 1 if device == "cuda" else 0)
    effort = Effort(preset.repeat_seconds * scale, least)
    settings = Settings(case.class_name, trees, case.depth, threads, device)
    return Job(case, library, settings, effort, ours, preset.test_rows)


def _affordable_trees(case: Case, library: str, preset: Preset, threads: int) -> int | None:
    """The most trees that a slow peer grows. None for as many as we do."""
    if library in (OURS, CUML) or case.task is not fit_and_predict:
        return None
    large = case.recipe.rows * case.recipe.features > 1_000_000
    if library == XGBOOST:
        # Its threads share each tree, so one tree uses them all.
        return 1 if large else max(1, case.cpu_trees // 10)
    if case.name == "headline" or (preset.device == "cuda" and large):
        return threads
    return None
