"""The package as users get it."""

import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from gpuforest.__main__ import main
from gpuforest.backends import selection

ROOT = Path(__file__).parents[1]


def test_the_wheel_holds_every_file_and_runs_outside_the_checkout(tmp_path):
    source, installed = tmp_path / "source", tmp_path / "installed"
    for folder in "gpuforest", "kernels":
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=ignore)
    expected = {
        path.relative_to(source).as_posix().removeprefix("gpuforest/")
        for path in source.rglob("*")
        if path.is_file()
    }
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    # By way of the sdist.
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(installed)
        names = {name for name in wheel.namelist() if name.startswith("gpuforest/")}
    assert {name.removeprefix("gpuforest/") for name in names} == expected

    printed = subprocess.check_output([sys.executable, "-m", "gpuforest"], cwd=installed, text=True)
    report = dict(line.split(":", 1) for line in printed.splitlines() if ":" in line)
    assert float(report["test accuracy"]) > 0.94
    assert float(report["out-of-bag"]) > 0.93
    assert "worst" in report["top features"]


def test_on_a_gpu_the_demonstration_checks_parity(cupy, monkeypatch, capsys):
    monkeypatch.setattr(selection, "gpu_is_usable", lambda: True)
    main()
    printed = capsys.readouterr().out
    assert "cuda:0" in printed
    assert "NumPy grew the same forest" in printed
