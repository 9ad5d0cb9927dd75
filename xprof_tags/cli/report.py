"""Report where the time goes in trace files."""

from __future__ import annotations

import argparse
from functools import partial

from xprof_tags.analysis.prepare.selection import StepSelection
from xprof_tags.analysis.render import output
from xprof_tags.cli import _shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a trace, or a folder of traces")
    _shared.add_report_arguments(parser, *output.FORMATS)


def main(arguments: argparse.Namespace) -> int:
    _shared.check_output(arguments)
    selection = StepSelection(arguments.steps, arguments.step_tag)
    output_format = _shared.output_format(arguments)
    report = _shared.read_report(
        arguments.paths, selection, latest=arguments.latest, may_skim=output_format != "perfetto"
    )
    _shared.print_warnings(report.warnings)
    render = partial(output.render, report, output_format, show_all=arguments.all)
    _shared.write_output(arguments, report.trace.seen_files, render)
    return 0
