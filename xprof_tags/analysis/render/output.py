"""Writes a report in one of the report's formats."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import TextIO

from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.render import report_json

FORMATS = ("table", "json", "csv", "html", "perfetto")


def format_of(path: str, formats: Iterable[str] = FORMATS) -> str:
    """Return the format that the file's extension names, or else the table."""
    extension = os.path.splitext(path)[1][1:].lower()
    extension = "html" if extension == "htm" else extension
    return extension if extension in formats else "table"


def render(report: Report, output_format: str, out: TextIO, *, show_all: bool = False) -> None:
    # Each renderer is imported only when it is used, since Jinja and Rich are slow to import.
    if output_format == "json":
        print(json.dumps(report_json.build(report), indent=2), file=out)
    elif output_format == "csv":
        from xprof_tags.analysis.render import csv

        csv.render(report, out)
    elif output_format == "perfetto":
        from xprof_tags.analysis.render import perfetto

        perfetto.render(report, out)
    elif output_format == "html":
        from xprof_tags.analysis.render import html

        html.render(report, out, show_all)
    else:
        from xprof_tags.analysis.render import table

        table.render(report, out, show_all)
