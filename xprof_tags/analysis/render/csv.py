"""Writes the report's tags as CSV."""

from __future__ import annotations

import csv
from typing import TextIO

from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.model import metrics
from xprof_tags.analysis.model.text import visible
from xprof_tags.analysis.render import report_json
from xprof_tags.analysis.render.tag_tables import TIME_COLUMNS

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
)


def render(report: Report, out: TextIO) -> None:
    writer = csv.writer(out, lineterminator="\n")
    columns = [*_VALUE_COLUMNS, *(metric.key for metric in metrics.of_tags())]
    writer.writerow(["name", "path", *columns])
    for tag in report_json.tags(report):
        name, path = _escape_cell(tag["name"]), _escape_cell("/".join(tag["path"]))
        writer.writerow([name, path, *(tag[column] for column in columns)])


def _escape_cell(text: str) -> str:
    """Put a quote before text that a spreadsheet would otherwise evaluate as a formula."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
