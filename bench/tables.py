"""Markdown tables of one record."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from bench.fitting import Result
from bench.libraries import OURS
from bench.record import Record, fit_cases, fit_seconds, is_scaled, measured
from bench.targets import Target, targets, worse_errors
from bench.timing import Timing

TIMES = "\N{MULTIPLICATION SIGN}"
SCALED = "†"
FEWER_TREES = "‡"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    cells = ([cell.replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def number(value: float) -> str:
    """Three significant digits, and never an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{float(f'{value:.3g}'):f}".rstrip("0").rstrip(".")


def duration(seconds: float) -> str:
    return f"{number(seconds)} s" if seconds >= 1 else f"{number(1000 * seconds)} ms"


def size(count: float | None) -> str:
    if count is None:
        return ""
    return f"{number(count / 1e6)} MB" if count >= 1e6 else f"{number(count / 1e3)} kB"


def warm(timing: Timing) -> str:
    """The median, with half the range as a share of it."""
    if timing["repeats"] < 2:
        return duration(timing["median"]) + ("" if timing["repeats"] else " (cold)")
    spread = (timing["high"] - timing["low"]) / 2 / timing["median"]
    return f"{duration(timing['median'])} ±{spread:.0%}"


def error(result: Result) -> str:
    if "error" not in result:
        return ""
    if result["metric"] == "wrong labels":
        return f"{result['error']:.2%}"
    return f"{number(result['error'])} {result['metric']}"


def label(name: str, shape: dict[str, Any]) -> str:
    depth = f", depth {shape['depth']}" if shape["depth"] else ""
    trees = f"{shape['trees']:,} tree{'s' if shape['trees'] > 1 else ''}"
    mark = FEWER_TREES if shape["trees"] < shape["full_trees"] else ""
    return f"**{name}**: {shape['rows']:,} {TIMES} {shape['features']:,}{depth}, {trees}{mark}"


def machine(record: Record) -> str:
    hardware = f"{record['gpu']}, beside " if record["gpu"] else ""
    results = [result for case in record["cases"].values() for result in case["results"].values()]
    commits = dict.fromkeys(f"`{result['commit']}`" for result in results if result["commit"])
    versions = ", ".join(f"{name} {version}" for name, version in record["versions"].items())
    tests = f" GPU tests: {record['gpu_tests']['summary']}." if "gpu_tests" in record else ""
    return (
        f"{hardware}{record['cpu']}, {record['threads']} threads. Measured on {record['date']} "
        f"at {', '.join(commits) or 'an unknown commit'}, with {versions}.{tests}"
    )


def target_table(record: Record) -> str:
    rows = map(_target_row, targets(record))
    errors = worse_errors(record) or ["No test error is clearly worse than the reference's."]
    return "\n\n".join([table(["What", "Measured", "Target", "Met"], rows), *errors])


def _target_row(target: Target) -> list[str]:
    def show(value: float) -> str:
        return duration(value) if target.unit == "seconds" else number(value) + TIMES

    aim = f" (aim: {show(target.aim)})" if target.aim else ""
    return [
        target.what,
        "not measured" if target.value is None else show(target.value),
        f"{'≤' if target.at_most else '≥'} {show(target.bound)}{aim}",
        {True: "yes", False: "**no**", None: ""}[target.met],
    ]


def fit_table(record: Record) -> str:
    header = ["Case", "Library", "Fit", "Against ours", "Test error", "First fit"]
    header += ["Predict", "One row", "Peak memory", "Model"]
    rows = []
    for case in fit_cases(record):
        results, name = measured(record, case), label(case, record["cases"][case]["shape"])
        for position, (library, result) in enumerate(results.items()):
            first_cell = "" if position else f"{name}; {result['test_rows']:,} test rows"
            rows.append([first_cell, *_fit_cells(library, result, results.get(OURS))])
    return table(header, rows) if rows else ""


def _fit_cells(library: str, result: Result, ours: Result | None) -> list[str]:
    seconds, fit = result["seconds"], fit_seconds(result)
    ratio = number(fit / fit_seconds(ours)) + TIMES if ours and library != OURS else ""
    if is_scaled(result):
        name = f"{library}, {result['trees']}{SCALED}"
        return [name, duration(fit) + SCALED, ratio, error(result), *[""] * 5]
    on_device = f"; {size(result['device_bytes'])} on the card" if "device_bytes" in result else ""
    return [
        library,
        warm(seconds["fit"]),
        ratio,
        error(result),
        duration(seconds["fit"]["first"]),
        warm(seconds["predict"]),
        duration(seconds["one row"]["median"]),
        size(result["peak_bytes"]) + on_device,
        size(result["model_bytes"]),
    ]


def feature_table(record: Record) -> str:
    rows = []
    for case in (name for name in record["cases"] if name not in fit_cases(record)):
        first_cell = label(case, record["cases"][case]["shape"])
        for library, result in measured(record, case).items():
            times = "; ".join(f"{call}: {warm(t)}" for call, t in result["seconds"].items())
            rows.append([first_cell, library, times, error(result), size(result.get("file_bytes"))])
            first_cell = ""
    return table(["Case", "Library", "Times", "Test error", "File"], rows) if rows else ""


def stage_table(record: Record) -> str:
    rows = []
    for case in fit_cases(record):
        ours = measured(record, case).get(OURS, {})
        for call, by_stage in ours.get("stages", {}).items():
            counts = defaultdict(int, ours["counts"][call])
            slowest_first = sorted(by_stage.items(), key=lambda stage: -stage[1])
            stages = ", ".join(f"{name} {number(1000 * time)}" for name, time in slowest_first)
            waits = [f"{counts[kind]:,}" for kind in ("launches", "synchronisations")]
            copies = [size(counts[kind]) for kind in ("bytes_up", "bytes_down")]
            rows.append([case, call, stages, *waits, *copies])
    header = ["Case", "Call", "Stages, ms", "Launches", "Synchronisations", "Up", "Down"]
    return table(header, rows) if rows else ""


def not_run_table(record: Record) -> str:
    cases = defaultdict(list)
    for name, case in record["cases"].items():
        for library, result in case["results"].items():
            if "seconds" not in result:
                reason = result.get("skipped") or f"failed: {result['failed']}"
                cases[library, reason].append(name)
    rows = [[*key, ", ".join(names)] for key, names in sorted(cases.items())]
    return table(["Library", "Reason", "Cases"], rows) if rows else ""
