"""One JSON file of results for each machine."""

from __future__ import annotations

import json
import platform
import re
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from bench.fitting import Result, fit_and_predict
from bench.libraries import OURS
from gpuforest.backends.cuda.device import open_device

ROOT = Path(__file__).parent.parent
PACKAGES = re.compile(
    r"numpy|scipy|scikit-learn.*|xgboost.*|cuml.*|cupy.*|quantile-forest|dask|pandas|polars|pyarrow"
)

Record = dict[str, Any]
"""What `describe_machine` returns, with `cases`: for each its shape, and `results` by library."""


def describe_machine(device: str, threads: int, name: str | None = None) -> Record:
    gpu, cpu = open_device().card if device == "cuda" else None, _processor()
    words = re.findall(r"[a-z0-9.]+", re.sub(r"\(\w+\)", "", gpu or f"{cpu} x{threads}").lower())
    installed = {
        re.sub("_", "-", package.name.lower()): package.version
        for package in metadata.distributions()
    }
    return {
        "machine": name or "-".join(words),
        "gpu": gpu,
        "cpu": cpu,
        "threads": threads,
        "date": datetime.now(UTC).date().isoformat(),
        "commit": _commit(),
        "versions": {"python": platform.python_version()}
        | {key: installed[key] for key in sorted(installed) if PACKAGES.fullmatch(key)},
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return model[1] if model else platform.machine()


def _commit() -> str | None:
    """With "-dirty" if the code differs from it. None outside a git checkout."""
    code = ["gpuforest", "kernels", "bench/*.py"]
    try:
        commit = _git("rev-parse", "--short", "HEAD")
        return commit + ("-dirty" if _git("status", "--porcelain", "--", *code) else "")
    except (OSError, subprocess.CalledProcessError):
        return None


def _git(*arguments: str) -> str:
    command = ["git", *arguments]
    return subprocess.check_output(command, cwd=ROOT, text=True, stderr=subprocess.DEVNULL).strip()


class Recorder:
    """Writes the whole record again after each result, so that a run cut short loses nothing."""

    def __init__(self, folder: Path, machine: Record, merge: bool) -> None:
        self.path = folder / f"{machine['machine']}.json"
        earlier = json.loads(self.path.read_text()) if merge and self.path.exists() else {}
        blank: Record = {"headline_fit_seconds": None, "cases": {}}
        self.record = machine | blank | earlier | machine

    def add(self, name: str, shape: dict[str, Any], library: str, result: Result) -> None:
        case = self.record["cases"].get(name)
        if case is None or case["shape"] != shape:
            case = self.record["cases"][name] = {"shape": shape, "results": {}}
        if "skipped" in result and "seconds" in case["results"].get(library, {}):
            return
        case["results"][library] = result | {"commit": self.record["commit"]}
        if (name, library) == ("headline", OURS):
            fit = result.get("seconds", {}).get("fit", {})
            self.record["headline_fit_seconds"] = fit.get("median")
        self.write()

    def write(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = self.path.with_suffix(".part")
        unfinished.write_text(json.dumps(_rounded(self.record), indent=1) + "\n")
        unfinished.replace(self.path)


def _rounded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _rounded(item) for key, item in value.items()}
    return float(f"{value:.5g}") if isinstance(value, float) else value


def read_records(folder: Path) -> list[Record]:
    """Machines with a GPU first."""
    records = [json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))]
    return sorted(records, key=lambda record: record["gpu"] is None)


def measured(record: Record, case: str) -> dict[str, Result]:
    """The results of a case, without those that were skipped or failed."""
    results = record["cases"].get(case, {}).get("results", {})
    return {library: result for library, result in results.items() if "seconds" in result}


def fit_cases(record: Record) -> list[str]:
    """The cases that time fit and predict."""
    cases = record["cases"].items()
    return [name for name, case in cases if case["shape"]["task"] == fit_and_predict.__name__]


def is_scaled(result: Result) -> bool:
    return result["trees"] != result["stands_for"]


def fit_seconds(result: Result) -> float:
    """The median fit. For a slow peer, scaled to our trees with its one-off work counted once."""
    fit = result["seconds"]["fit"]["median"]
    if not is_scaled(result):
        return fit
    once = min(result["seconds"]["one split"]["median"], fit)
    return once + (fit - once) * result["stands_for"] / result["trees"]
