"""Writes the report's tags as CSV."""

from __future__ import annotations

import csv
from typing import TextIO

from xprof_tags.analysis.renderers.tag_tables import TIME_COLUMNS
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import visible

_VALUE_COLUMNS = (
    "rank",
    "worker",
    "count",
    *(f"{column}_ns" for column in TIME_COLUMNS),
    "step_share",
    "gpu_ns",
    "gpu_other_thread_ns",
    "device_ns",
    "device_share",
    "memory_net_bytes",
    "memory_peak_bytes",
)


def render(report: Data, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(["name", "path", *_VALUE_COLUMNS])
    for tag in report["tags"]:
        name, path = _escape_cell(tag["name"]), _escape_cell("/".join(tag["path"]))
        writer.writerow([name, path, *(tag[column] for column in _VALUE_COLUMNS)])


def _escape_cell(text: str) -> str:
    """Put a quote before text that a spreadsheet would otherwise evaluate as a formula."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
