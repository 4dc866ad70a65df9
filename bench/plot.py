"""How many times as long as gpuforest each peer takes to fit."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from bench.libraries import CUML, INTELEX, SCIKIT_LEARN, XGBOOST, XGBOOST_CUDA
from bench.record import Record, fit_cases, is_scaled, measured
from bench.tables import TIMES
from bench.targets import Figures

STYLES = {
    SCIKIT_LEARN: ("o", "#e69f00"),
    INTELEX: ("s", "#0072b2"),
    XGBOOST: ("^", "#009e73"),
    XGBOOST_CUDA: ("v", "#d55e00"),
    CUML: ("D", "#cc79a7"),
}


def draw(records: list[Record], path: Path) -> bool:
    """A panel for each machine. False if no record has a peer to compare with."""
    panels = [(record, cases) for record in records if (cases := _compared_cases(record))]
    if not panels:
        return False
    heights = [1.6 + 0.23 * len(cases) for _, cases in panels]
    figure = Figure(figsize=(8, sum(heights)), layout="constrained")
    grid = figure.subplots(len(panels), squeeze=False, height_ratios=heights)
    for axes, (record, cases) in zip(grid[:, 0], panels, strict=True):
        _draw_panel(axes, record, cases)
    figure.savefig(path, dpi=110)
    return True


def _compared_cases(record: Record) -> list[str]:
    compared = {case for peer in STYLES for case, *_ in Figures(record).pairs(peer)}
    return [case for case in fit_cases(record) if case in compared]


def _draw_panel(axes: Any, record: Record, cases: list[str]) -> None:
    for peer, (marker, colour) in STYLES.items():
        if ratios := Figures(record).fit_speed_ups(peer):
            fills = ["white" if is_scaled(measured(record, c)[peer]) else colour for c in ratios]
            rows = [cases.index(case) for case in ratios]
            style = {"marker": marker, "edgecolors": colour, "zorder": 3}
            axes.scatter(list(ratios.values()), rows, facecolors=fills, **style)
            axes.scatter([], [], facecolors=colour, label=peer, **style)
    axes.axvline(1, color="black", linewidth=1, label="gpuforest")
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}{TIMES}"))
    axes.set_yticks(range(len(cases)), cases, parse_math=False)
    axes.set_ylim(len(cases) - 0.4, -0.6)
    axes.set_xlabel("Fit time over gpuforest's (hollow: scaled from fewer trees)")
    axes.set_title(record["gpu"] or f"{record['cpu']}, {record['threads']} threads", pad=26)
    axes.grid(color="0.9")
    axes.legend(
        loc="lower center",
        bbox_to_anchor=(0.5, 1),
        ncols=6,
        frameon=False,
        borderaxespad=0,
        columnspacing=0.8,
        handletextpad=0.3,
        handlelength=1.2,
        fontsize="small",
    )
