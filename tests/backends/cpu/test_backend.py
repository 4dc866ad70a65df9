import itertools
import signal
import threading
import tracemalloc
from contextlib import suppress
from dataclasses import replace

import joblib
import numpy as np
import pytest

from gpuforest.backends.cpu import CpuBackend
from gpuforest.backends.cpu import backend as stages
from gpuforest.backends.cpu.workers import Workers
from gpuforest.backends.interface import Bags, Rules, Targets
from gpuforest.forest import Forest
from gpuforest.inputs.matrix import Matrix
from tests.backends.cpu.problems import Problem, assert_same_forest, random_problem


def noisy_problem(rows, trees, **rules):
    random = np.random.default_rng(0)
    X, y = random.normal(size=(rows, 4)), random.integers(0, 2, (rows, 1), dtype=np.int32)
    bags = Bags(0, rows, rows)
    return Problem(X, Targets(y, 2), bags, Rules("gini", 4, **rules), trees=range(trees))


def grow_with_progress(backend, problem, progress):
    binned = backend.bin(Matrix(problem.X), problem.max_bins)
    return backend.grow(
        binned, problem.targets, problem.bags, problem.rules, problem.trees, progress
    )


@pytest.mark.parametrize("seed", range(16))
def test_the_settings_do_not_change_the_forest(seed, monkeypatch):
    monkeypatch.setattr(stages, "CELLS_WORTH_A_JOB", 1)
    problem = random_problem(seed, rows=1000, trees=3)
    expected = problem.grow(CpuBackend(1))
    for backend in [
        CpuBackend(3, batch_rows=1, sorted_rows=20),
        CpuBackend(1, batch_rows=2000, block_cells=5000, sorted_rows=10**6),
    ]:
        assert_same_forest(problem.grow(backend), expected)


@pytest.mark.parametrize(("kind", "jobs"), [("threading", 3), ("loky", 4), ("multiprocessing", 4)])
def test_jobs_grow_the_same_forest_and_report_to_the_caller(kind, jobs, monkeypatch):
    # Work for fourteen processes, or three threads.
    monkeypatch.setattr(stages, "CELLS_WORTH_A_JOB", 100_000)
    problem, told = noisy_problem(10_000, 24, max_depth=8), []
    with joblib.parallel_config(kind):
        trees = grow_with_progress(
            CpuBackend(4), problem, lambda done: told.append((done, threading.current_thread()))
        )
    assert told == [(24 // jobs, threading.current_thread())] * jobs
    assert_same_forest(trees.to_host(), problem.grow(CpuBackend(1)))


def test_processes_grow_the_same_forest_from_read_only_memory_maps(monkeypatch):
    monkeypatch.setattr(stages, "CELLS_WORTH_A_JOB", 1)
    problems = [random_problem(seed, rows=300, trees=2) for seed in range(24)]
    X = (np.random.default_rng(0).random((300, 40)) - 0.95).clip(0)
    problems.append(replace(noisy_problem(300, 2), X=X))
    with joblib.parallel_config("loky", max_nbytes=0):
        for problem in problems:
            assert_same_forest(problem.grow(CpuBackend(2)), problem.grow(CpuBackend(1)))


def test_trees_grown_in_two_goes_equal_those_grown_at_once():
    problem, backend = noisy_problem(200, 5), CpuBackend(1)
    parts = [replace(problem, trees=trees).grow(backend) for trees in (range(2), range(2, 5))]
    assert_same_forest(Forest.concatenate(parts), problem.grow(backend))


@pytest.mark.parametrize("layout", ["rows", "strided"])
def test_codes_may_have_any_layout(layout):
    problem, backend = noisy_problem(500, 2), CpuBackend(1)
    binned = backend.bin(Matrix(problem.X), problem.max_bins)
    codes = np.ascontiguousarray(binned.codes)
    binned = replace(binned, codes=codes if layout == "rows" else codes.repeat(2, axis=1)[:, ::2])
    trees = backend.grow(binned, problem.targets, problem.bags, problem.rules, problem.trees)
    assert_same_forest(trees.to_host(), problem.grow(backend))


def test_an_interrupt_stops_the_threads_at_their_next_block_and_frees_their_memory(monkeypatch):
    interrupted, check, checks = threading.Event(), Workers.check, itertools.count()

    def watched_check(workers):
        if next(checks) == 100:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        try:
            check(workers)
        except BaseException:
            interrupted.set()
            raise

    monkeypatch.setattr(Workers, "check", watched_check)
    before = threading.active_count()
    tracemalloc.start()
    with suppress(KeyboardInterrupt):
        noisy_problem(20_000, 40).grow(CpuBackend(2))
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert interrupted.is_set()
    assert threading.active_count() == before
    assert held < peak / 20


def test_working_memory_does_not_grow_with_the_number_of_trees():
    peaks = []
    for trees in (4, 40):
        problem = noisy_problem(20_000, trees, max_depth=2)
        tracemalloc.start()
        problem.grow(CpuBackend(1, batch_rows=40_000))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
