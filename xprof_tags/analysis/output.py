"""Writes a summary in one of the report's formats."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import TextIO

from xprof_tags.analysis.display import build_display
from xprof_tags.analysis.report import build_report
from xprof_tags.analysis.summary import Summary

FORMATS = ("table", "json", "csv", "html", "perfetto")


def format_of(path: str, formats: Iterable[str] = FORMATS) -> str:
    """Return the format that the file's extension names, or else the table."""
    extension = os.path.splitext(path)[1][1:].lower()
    extension = "html" if extension == "htm" else extension
    return extension if extension in formats else "table"


def render(summary: Summary, output_format: str, out: TextIO, *, show_all: bool = False) -> None:
    # Each renderer is imported only when it is used, since Jinja and Rich are slow to import.
    if output_format == "json":
        print(json.dumps(build_report(summary), indent=2), file=out)
    elif output_format == "csv":
        from xprof_tags.analysis.renderers import csv

        csv.render(build_report(summary), out)
    elif output_format == "perfetto":
        from xprof_tags.analysis.renderers import perfetto

        perfetto.render(summary, out)
    elif output_format == "html":
        from xprof_tags.analysis.renderers import html

        html.render(build_display(summary), out)
    else:
        from xprof_tags.analysis.renderers import table

        table.render(build_display(summary), out, show_all)
