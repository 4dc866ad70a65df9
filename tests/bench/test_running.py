import json
import os
import time
from dataclasses import replace

import pytest

from bench import __main__ as command
from bench import running
from bench.cases import SMALL, Case, all_cases
from bench.libraries import LIBRARIES, OURS, Library
from bench.presets import PRESETS, plan
from bench.record import Recorder, describe_machine, measured
from bench.running import Runner

pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB scores")

TINY = 1e-5


@pytest.fixture
def in_this_process(monkeypatch):
    """Quicker, and the only place where the emulator is installed."""
    monkeypatch.setattr(
        running, "in_fresh_process", lambda job, path, _: running.perform(job, path)
    )


def run(cases, folder, seconds=600, job_seconds=600):
    recorder = Recorder(folder, describe_machine("cpu", 1, "desk"), merge=False)
    runner = Runner(recorder, time.monotonic() + seconds, job_seconds, TINY)
    failures = runner.run(plan(cases, PRESETS["cpu"], threads=1, scale=TINY))
    return json.loads(recorder.path.read_text()), failures


@pytest.mark.parametrize(
    "case", [case for case in all_cases() if "cpu" in case.devices], ids=lambda case: case.name
)
def test_every_case_runs(case, tmp_path, in_this_process):
    record, failures = run([case], tmp_path)
    assert not failures
    assert OURS in measured(record, case.name)
    results = record["cases"][case.name]["results"]
    assert not [result for result in results.values() if "failed" in result]


def raises(trial):
    raise ValueError("planted")


def dies(trial):
    os._exit(3)


def hangs(trial):
    time.sleep(600)


def test_a_run_goes_on_past_failures_each_in_its_own_process(tmp_path):
    small = Case("small", SMALL, 2, peers=())
    broken = [replace(small, name=task.__name__, task=task) for task in (raises, dies)]
    record, failures = run([*broken, small], tmp_path)
    assert [line.partition("FAILED: ")[2] for line in failures] == [
        "ValueError: planted",
        "the process ended with code 3",
    ]
    assert measured(record, "small")[OURS]["peak_bytes"] > 0

    _, failures = run([replace(small, task=hangs)], tmp_path, job_seconds=1)
    assert failures[0].endswith("stopped after 1 s")


def test_what_is_not_run_is_listed_with_the_reason(tmp_path, monkeypatch):
    monkeypatch.setitem(LIBRARIES, "ghost", Library("ghost", "not_installed.ensemble", None))
    case = Case("small", SMALL, 2, peers=("ghost", "scikit-learn"), too_slow=("scikit-learn",))
    record, failures = run([case], tmp_path, seconds=0)
    reasons = [result["skipped"] for result in record["cases"]["small"]["results"].values()]
    assert reasons == ["the run was out of time", "absent", "too slow for the preset"]
    assert not failures


def test_only_merges_into_the_record(tmp_path, in_this_process):
    options = ["--preset", "cpu", "--scale", "1e-5", "--machine", "desk", "--output", str(tmp_path)]
    for case in ("head*", "small"):
        assert command.main([*options, "--libraries", OURS, "--only", case]) == 0
    record = json.loads((tmp_path / "desk.json").read_text())
    assert list(record["cases"]) == ["headline", "small"]
    assert record["gpu"] is None
    assert record["headline_fit_seconds"] > 0
    with pytest.raises(SystemExit):
        command.main([*options, "--only", "nothing"])


def test_the_gpu_preset_runs_our_cases_before_most_peers():
    jobs = plan(all_cases(), PRESETS["gpu"], threads=16)
    later = [job.library == OURS for job in jobs if job.case.name != "headline"]
    assert jobs[0].case.name == "headline"
    assert later == sorted(later, reverse=True)
    trees = {job.library: job.settings.trees for job in jobs if job.case.name == "headline"}
    assert (trees[OURS], trees["cuML"], trees["scikit-learn"]) == (100, 100, 16)


def test_the_gpu_preset_goes_on_after_failed_tests(tmp_path, monkeypatch, cupy, in_this_process):
    # One case of each kind.
    kinds = {case.task: case for case in reversed(all_cases()) if "cuda" in case.devices}
    cases = [replace(case, peers=(), depth=3, least_repeats=0) for case in kinds.values()]
    monkeypatch.setattr(command, "all_cases", lambda data: cases)
    monkeypatch.setattr(running, "run_gpu_tests", lambda: {"passed": False, "summary": "1 failed"})
    monkeypatch.setattr(command, "gpu_is_usable", lambda: True)
    monkeypatch.setenv("CUPY_CACHE_DIR", str(tmp_path))
    options = ["--preset", "gpu", "--scale", "1e-5", "--machine", "card", "--output", str(tmp_path)]
    assert command.main(options) == 1

    record = json.loads((tmp_path / "card.json").read_text())
    assert record["gpu"]
    assert [case.name for case in cases if not measured(record, case.name)] == []
    headline = measured(record, "headline")[OURS]
    assert headline["seconds"]["fit"]["repeats"] >= 1
    assert "predict on device" in headline["seconds"]
    assert headline["counts"]["fit"]["launches"] > 0
    assert headline["counts"]["predict"]["bytes_up"] >= 200 * 28 * 4
    page = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert all(text in page for text in ("GPU tests: 1 failed", "By stage", "binning"))


def test_the_gpu_tests_are_those_with_the_marker(tmp_path, monkeypatch):
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers = gpu\n")
    (tmp_path / "test_two.py").write_text(
        "import pytest\n@pytest.mark.gpu\ndef test_card(): assert 0\ndef test_host(): assert 1\n"
    )
    monkeypatch.setattr(running, "ROOT", tmp_path)
    outcome = running.run_gpu_tests()
    assert not outcome["passed"]
    assert outcome["summary"].startswith("1 failed, 1 deselected")
