"""Fill the marked regions of docs/performance.md from the records."""

from __future__ import annotations

import re
from pathlib import Path

from bench import plot, tables
from bench.record import ROOT, Record, read_records

RESULTS = ROOT / "bench" / "results"
PAGE = ROOT / "docs" / "performance.md"
PLOT = "performance.png"


def write(results: Path, folder: Path) -> None:
    """Write the page and its plot into `folder`, from the records in `results`."""
    records = read_records(results)
    summary = [_summary(record) for record in records]
    if not any(record["gpu"] for record in records):
        summary.insert(0, "Nothing has been measured on a GPU.")
    folder.mkdir(parents=True, exist_ok=True)
    if plot.draw(records, folder / PLOT):
        summary.insert(0, f"![Each peer's fit time as a multiple of gpuforest's]({PLOT})")

    page = PAGE.read_text(encoding="utf-8")
    page = fill(page, "summary", summary)
    page = fill(page, "tables", [_details(record) for record in records])
    (folder / PAGE.name).write_text(page, encoding="utf-8")


def fill(page: str, region: str, paragraphs: list[str]) -> str:
    start, end = f"<!-- generated: {region} -->", f"<!-- end: {region} -->"
    text = "\n\n".join([start, *paragraphs, end])
    page, found = re.subn(f"{start}.*?{end}", lambda _: text, page, flags=re.DOTALL)
    if found != 1:
        raise ValueError(f"{PAGE.name} needs one region from {start} to {end}.")
    return page


def _summary(record: Record) -> str:
    parts = [f"### {record['machine']}", tables.machine(record), tables.target_table(record)]
    return "\n\n".join(parts)


def _details(record: Record) -> str:
    sections = {
        "Fit and predict": tables.fit_table(record),
        "Other features": tables.feature_table(record),
        "By stage": tables.stage_table(record),
        "Not run": tables.not_run_table(record),
    }
    return "\n\n".join(
        f"### {title}: {record['machine']}\n\n{table}" for title, table in sections.items() if table
    )
