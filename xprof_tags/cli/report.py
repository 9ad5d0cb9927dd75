"""Report where the time goes in trace files."""

from __future__ import annotations

import argparse
import json
from typing import TextIO

from xprof_tags.analysis.renderers import csv, perfetto, table
from xprof_tags.analysis.report import build_display, build_report
from xprof_tags.analysis.steps import StepSelection
from xprof_tags.cli import _shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a trace, or a folder of traces")
    _shared.add_report_arguments(parser, "table", "json", "csv", "html", "perfetto")


def main(arguments: argparse.Namespace) -> int:
    selection = StepSelection(arguments.steps, arguments.step_tag)
    summary = _shared.read_summary(arguments.paths, selection)
    output_format = _shared.output_format(arguments)
    _shared.print_warnings(summary.trace.warnings)

    def render(out: TextIO) -> None:
        if output_format == "perfetto":
            perfetto.render(summary, out)
        elif output_format == "json":
            print(json.dumps(build_report(summary), indent=2), file=out)
        elif output_format == "csv":
            csv.render(build_report(summary), out)
        elif output_format == "html":
            from xprof_tags.analysis.renderers import html  # Jinja is slow to import.

            html.render(build_display(summary), out)
        else:
            table.render(build_display(summary), out, arguments.all)

    _shared.write_output(arguments.output, summary.trace.files, render)
    return 0
