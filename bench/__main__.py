"""Time gpuforest beside its peers, record the results, and update docs/performance.md."""

from __future__ import annotations

import argparse
import math
import sys
import time
from fnmatch import fnmatch
from pathlib import Path

import joblib

from bench import report, running
from bench.cases import Case, all_cases
from bench.libraries import LIBRARIES
from bench.presets import PRESETS, plan
from bench.record import ROOT, Recorder, describe_machine
from bench.targets import worse_errors
from gpuforest.backends.selection import gpu_is_usable

TRIAL_OUTPUT = ROOT / "build" / "bench"


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench", description=__doc__)
    add = parser.add_argument
    add("--preset", choices=PRESETS, help="default: gpu if there is one")
    add("--data", type=Path, metavar="DIR", help="Parquet files with a 'target' column")
    add(
        "--only",
        nargs="+",
        metavar="CASE",
        help="run these cases ('real-*' matches several) and merge them into the record",
    )
    add(
        "--libraries",
        nargs="+",
        choices=LIBRARIES,
        default=[],
        metavar="NAME",
        help=f"run just these, however slow, and merge them: {', '.join(LIBRARIES)}",
    )
    add("--minutes", type=float, help="the time limit, in place of the preset's")
    add("--scale", type=float, default=1, help="a share of the rows and trees, to try the suite")
    add("--machine", metavar="NAME", help="the record's name; default: from the card or processor")
    add(
        "--output",
        type=Path,
        metavar="DIR",
        help="write the record, page and plot here; default with --scale: build/bench",
    )
    add("--list", action="store_true", help="name the cases, and run nothing")
    add("--report", action="store_true", help="rewrite the page from the records, and run nothing")
    return parser


def select(cases: list[Case], patterns: list[str] | None) -> list[Case]:
    for pattern in patterns or []:
        if not any(fnmatch(case.name, pattern) for case in cases):
            raise ValueError(f"No case matches {pattern!r}; --list names them.")
    return [case for case in cases if any(fnmatch(case.name, p) for p in patterns or ["*"])]


def run(options: argparse.Namespace, cases: list[Case], folder: Path) -> list[str]:
    """Returns what went wrong."""
    start, threads = time.monotonic(), joblib.cpu_count()
    preset = PRESETS[options.preset]
    partial = bool(options.only or options.libraries)
    recorder = Recorder(folder, describe_machine(preset.device, threads, options.machine), partial)
    problems = []
    if preset.device == "cuda" and not partial:
        tests = recorder.record["gpu_tests"] = running.run_gpu_tests()
        problems += [] if tests["passed"] else [f"GPU tests: {tests['summary']}"]

    recorder.write()

    jobs = plan(cases, preset, threads, options.scale)
    jobs = [job for job in jobs if job.library in (options.libraries or LIBRARIES)]
    seconds = 60 * options.minutes if options.minutes else preset.seconds
    job_seconds = seconds if partial else preset.job_seconds
    runner = running.Runner(
        recorder, start + seconds, job_seconds, options.scale, options.libraries
    )
    problems += runner.run(jobs)
    print(f"Wrote {recorder.path} in {time.monotonic() - start:.0f} s.")
    return problems + worse_errors(recorder.record)


def main(arguments: list[str] | None = None) -> int:
    parser = make_parser()
    options = parser.parse_args(arguments)
    if not 0 < options.scale < math.inf:
        parser.error("--scale must be positive.")
    try:
        cases = select(all_cases(options.data), options.only)
    except ValueError as error:
        parser.error(str(error))
    if options.list:
        print(*(case.name for case in cases), sep="\n")
        return 0

    output = options.output or (None if options.scale == 1 else TRIAL_OUTPUT)
    problems = []
    if not options.report:
        options.preset = options.preset or ("gpu" if gpu_is_usable() else "cpu")
        if options.preset == "gpu" and not gpu_is_usable():
            parser.error("--preset gpu needs CuPy and a GPU that it can use.")
        problems = run(options, cases, output or report.RESULTS)
    report.write(output or report.RESULTS, output or report.PAGE.parent)
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
