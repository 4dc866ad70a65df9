import json

import pytest

from bench import report
from bench.record import Recorder, describe_machine, fit_seconds
from bench.targets import targets, worse_errors

SHAPE = {
    "task": "fit_and_predict",
    "rows": 1000,
    "features": 5,
    "depth": None,
    "trees": 100,
    "full_trees": 100,
}


def result(fit, error=0.1, trees=100):
    calls = {"fit": fit, "predict": 1, "one row": 0.001, "one split": 2}
    timings = {
        call: dict.fromkeys(["first", "median", "low", "high"], seconds) | {"repeats": 3}
        for call, seconds in calls.items()
    }
    quality = {"metric": "wrong labels", "error": error, "error_noise": 0.001, "test_rows": 10}
    sizes = {"peak_bytes": 10**6, "model_bytes": 10**5}
    return {"seconds": timings, "trees": trees, "stands_for": 100} | quality | sizes


def open_recorder(folder, merge=False):
    return Recorder(folder, describe_machine("cpu", 2, "desk"), merge)


def test_scaling_counts_one_off_work_once():
    assert fit_seconds(result(5)) == 5
    assert fit_seconds(result(5, trees=4)) == 2 + 3 * 25


@pytest.mark.parametrize(("error", "worse"), [(0.104, False), (0.11, True), (float("nan"), True)])
def test_a_clearly_worse_error_is_reported(tmp_path, error, worse):
    recorder = open_recorder(tmp_path)
    recorder.add("small", SHAPE, "gpuforest", result(1, error))
    recorder.add("small", SHAPE, "scikit-learn", result(1))
    assert bool(worse_errors(recorder.record)) == worse


def test_merging_keeps_other_results_unless_their_shape_has_changed(tmp_path):
    first = open_recorder(tmp_path)
    for case in ("headline", "small"):
        first.add(case, SHAPE, "gpuforest", result(1))
        first.add(case, SHAPE, "scikit-learn", result(4))

    second = open_recorder(tmp_path, merge=True)
    second.add("headline", SHAPE, "gpuforest", result(0.5))
    second.add("headline", SHAPE, "scikit-learn", {"skipped": "the run was out of time"})
    second.add("small", SHAPE | {"rows": 9}, "gpuforest", result(1))
    record = json.loads(second.path.read_text())
    assert record["headline_fit_seconds"] == 0.5
    assert fit_seconds(record["cases"]["headline"]["results"]["scikit-learn"]) == 4
    assert list(record["cases"]["small"]["results"]) == ["gpuforest"]
    assert open_recorder(tmp_path).record["cases"] == {}


def test_the_page_shows_ratios_misses_and_absent_peers(tmp_path):
    recorder = open_recorder(tmp_path)
    for case, theirs in [("headline", result(5, trees=4)), ("small", result(0.77))]:
        recorder.add(case, SHAPE, "gpuforest", result(1))
        recorder.add(case, SHAPE, "scikit-learn", theirs)
        recorder.add(case, SHAPE, "XGBoost", {"skipped": "absent"})
    mean, worst, *others = targets(recorder.record)
    assert (mean.value, mean.met) == (pytest.approx(7.7), True)
    assert (worst.value, worst.met) == (0.77, False)
    assert others[-1].met is None

    report.write(tmp_path, tmp_path)
    page = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert "| scikit-learn, 4† | 77 s† |" in page
    assert "| XGBoost | absent | headline, small |" in page
    assert "**no**" in page
    assert (tmp_path / report.PLOT).read_bytes().startswith(b"\x89PNG")


def test_the_committed_page_follows_from_the_committed_records(tmp_path):
    report.write(report.RESULTS, tmp_path)
    assert (tmp_path / "performance.md").read_bytes() == report.PAGE.read_bytes()
