"""Run jobs, each in a process of its own, and go on past those that fail."""

from __future__ import annotations

import multiprocessing
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Collection
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import joblib

from bench.datasets import Recipe
from bench.fitting import Result, Trial
from bench.libraries import LIBRARIES, OURS
from bench.presets import Job
from bench.record import ROOT, Recorder

TEST_SECONDS = 180
SHORTEST_JOB_SECONDS = 15
"""With less time left than this, no new data is made: that cannot be interrupted."""
OUT_OF_TIME = {"skipped": "the run was out of time"}


class Runner:
    def __init__(
        self,
        recorder: Recorder,
        deadline: float,
        job_seconds: float,
        scale: float = 1,
        asked_for: Collection[str] = (),
    ) -> None:
        """`deadline` is on the monotonic clock. Libraries `asked_for` run however slow they are."""
        self.recorder, self.scale, self.asked_for = recorder, scale, asked_for
        self.deadline, self.job_seconds = deadline, job_seconds
        self._files: dict[Recipe, Path] = {}

    def run(self, jobs: list[Job]) -> list[str]:
        """Record every job. Returns a line for each of our own that failed."""
        failures = []
        with tempfile.TemporaryDirectory() as folder:
            for job in jobs:
                start, recipe = time.monotonic(), job.case.recipe.scaled(self.scale)
                trees = {"trees": job.settings.trees, "stands_for": job.stands_for}
                result = self._attempt(job, recipe, Path(folder)) | trees
                self.recorder.add(job.case.name, _shape(job, recipe), job.library, result)
                line = f"{job.case.name:<20} {job.library:<21} {_outcome(result)}"
                print(f"{time.monotonic() - start:6.1f} s  {line}", flush=True)
                if "failed" in result and job.library == OURS:
                    failures.append(line)
        return failures

    def _attempt(self, job: Job, recipe: Recipe, folder: Path) -> Result:
        try:
            if not LIBRARIES[job.library].is_installed():
                return {"skipped": "absent"}
            if job.library in job.case.too_slow and job.library not in self.asked_for:
                return {"skipped": "too slow for the preset"}
            if self.deadline - time.monotonic() < SHORTEST_JOB_SECONDS:
                return OUT_OF_TIME
            if recipe not in self._files:
                path = folder / str(len(self._files))
                joblib.dump(recipe.maker(recipe), path)
                self._files[recipe] = path
            left = self.deadline - time.monotonic()
            if result := in_fresh_process(job, self._files[recipe], min(self.job_seconds, left)):
                return result
            overran = {"failed": f"stopped after {self.job_seconds:.0f} s"}
            return OUT_OF_TIME if left < self.job_seconds else overran
        except Exception as error:
            return _failure(error)


def _shape(job: Job, recipe: Recipe) -> dict[str, Any]:
    return {
        "task": job.case.task.__name__,
        "rows": recipe.rows,
        "features": recipe.features,
        "depth": job.case.depth,
        "trees": job.stands_for,
        "full_trees": job.case.trees,
    }


def _outcome(result: Result) -> str:
    if "seconds" not in result:
        return result.get("skipped") or f"FAILED: {result['failed']}"
    times = (f"{call} {timing['median']:.3g}" for call, timing in result["seconds"].items())
    error = f", error {result['error']:.4g}" if "error" in result else ""
    return f"{result['trees']} trees: {', '.join(times)}{error}"


def _failure(error: Exception) -> Result:
    traceback.print_exception(error)
    return {"failed": f"{type(error).__name__}: {error}".splitlines()[0][:200]}


def perform(job: Job, path: Path) -> Result:
    data = joblib.load(path)
    if objection := LIBRARIES[job.library].objection(data):
        return {"skipped": objection}
    test = slice(job.test_rows)
    tested = replace(data, X_test=data.X_test[test], y_test=data.y_test[test])
    return job.case.task(Trial(job.library, job.settings, tested, job.effort, job.stands_for))


def in_fresh_process(job: Job, path: Path, seconds: float) -> Result | None:
    """None if `seconds` were not enough.

    The process is forked from one that has imported the suite, but has never run any of it.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "sklearn.ensemble"])
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_perform_and_send, args=(job, path, sender))
    process.start()
    sender.close()
    try:
        return receiver.recv() if receiver.poll(seconds) else None
    except EOFError:
        process.join()
        return {"failed": f"the process ended with code {process.exitcode}"}
    finally:
        # Its work is done or overdue, and a hung kernel would ignore anything gentler.
        process.kill()
        process.join()


def _perform_and_send(job: Job, path: Path, sender: Connection) -> None:
    try:
        sender.send(perform(job, path))
    except Exception as error:
        sender.send(_failure(error))


def run_gpu_tests() -> dict[str, Any]:
    """Whether the tests that use the card passed, and pytest's last line."""
    command = [sys.executable, "-m", "pytest", "-m", "gpu", "-q", "--tb=short"]
    try:
        run = subprocess.run(command, cwd=ROOT, capture_output=True, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired as timeout:
        print((timeout.output or b"").decode(errors="replace"), flush=True)
        return {"passed": False, "summary": f"stopped after {TEST_SECONDS} s"}
    output = (run.stderr + run.stdout).decode(errors="replace").strip()
    print(output, flush=True)
    return {"passed": run.returncode == 0, "summary": output.rpartition("\n")[2]}
