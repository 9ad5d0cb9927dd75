"""Say where the time goes in traces."""

from __future__ import annotations

import argparse
import json
from typing import TextIO

from xprof_tags.analysis.renderers import csv, perfetto, table
from xprof_tags.analysis.report import build
from xprof_tags.analysis.steps import Selection
from xprof_tags.cli import _shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a trace, or a folder of them")
    _shared.add_reading_arguments(parser, "table", "json", "csv", "html", "perfetto")


def main(arguments: argparse.Namespace) -> int:
    summary = _shared.read(arguments.paths, Selection(arguments.steps, arguments.step_tag))
    form = _shared.chosen_format(arguments)
    _shared.warn(summary.trace.warnings)

    def render(out: TextIO) -> None:
        if form == "perfetto":
            perfetto.render(summary, out)
        elif form == "json":
            print(json.dumps(build(summary), indent=2), file=out)
        elif form == "csv":
            csv.render(build(summary), out)
        elif form == "html":
            from xprof_tags.analysis.renderers import html  # Jinja is slow to import.

            html.render(build(summary), out)
        else:
            table.render(build(summary), out, arguments.all)

    _shared.write(arguments.output, summary.trace.files, render)
    return 0
