"""Arguments, input and output that several subcommands have in common."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import TextIO

from xprof_tags.analysis import prepare, read
from xprof_tags.analysis.measure import Report, measure
from xprof_tags.analysis.model import Trace
from xprof_tags.analysis.model.text import pluralize, visible
from xprof_tags.analysis.prepare.selection import Span, StepSelection, parse_span
from xprof_tags.analysis.read.files import ProgressCallback
from xprof_tags.analysis.render import output, output_file

_MAX_WARNINGS = 10
_PROGRESS_DELAY_SECONDS = 0.5


def span(text: str) -> Span:
    """Parse the value of `--steps`, as an argparse `type`."""
    try:
        return parse_span(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_report_arguments(parser: argparse.ArgumentParser, *formats: str) -> None:
    """Add the options that `report` and `diff` share."""
    parser.add_argument("--steps", type=span, metavar="A:B", help="count only steps A to B - 1")
    parser.add_argument(
        "--step-tag", metavar="NAME", help="treat each range with this name as a step"
    )
    parser.add_argument(
        "--latest", action="store_true", help="don't warn that a folder has older runs too"
    )
    parser.add_argument(
        "--format", choices=formats, help="output format (default: FILE's extension, or table)"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write to FILE instead of stdout")
    parser.add_argument("--all", action="store_true", help="show every tag, rank and statistic")
    parser.set_defaults(formats=formats)


def output_format(arguments: argparse.Namespace) -> str:
    """Return `--format`, or else the format that the output file's extension names, or a table."""
    return arguments.format or output.format_of(arguments.output or "", arguments.formats)


def say(message: str) -> None:
    """Print a one-line message to stderr."""
    print(f"xprof-tags: {visible(message)}", file=sys.stderr, flush=True)


def print_warnings(warnings: list[str]) -> None:
    for warning in warnings[:_MAX_WARNINGS]:
        say(f"warning: {warning}")
    if len(warnings) > _MAX_WARNINGS:
        hidden = pluralize(len(warnings) - _MAX_WARNINGS, "more warning")
        say(f"The JSON has {hidden}.")


def read_report(
    paths: list[str], selection: StepSelection, *, latest: bool = False, may_skim: bool = False
) -> Report:
    read_files = partial(read.read, paths, latest=latest, may_skim=may_skim and not any(selection))
    trace = _with_progress(read_files) if sys.stderr.isatty() else read_files()
    prepare.prepare(trace, selection)
    return measure(trace)


def _with_progress(read_files: Callable[[ProgressCallback], Trace]) -> Trace:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("Reading {task.description}", markup=False), BarColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task = bar.add_task("", total=1)
    show_after = time.monotonic() + _PROGRESS_DELAY_SECONDS

    def on_progress(path: str, fraction: float) -> None:
        if time.monotonic() > show_after:
            bar.update(task, description=visible(os.path.basename(path)), completed=fraction)
            bar.start()

    try:
        return read_files(on_progress)
    finally:
        if bar.live.is_started:
            bar.stop()


def check_output(arguments: argparse.Namespace) -> None:
    """Refuse `-o` with a trace before the inputs are read, which can take long."""
    if arguments.output not in (None, "-"):
        output_file.check(arguments.output, output_format(arguments))


def write_output(
    arguments: argparse.Namespace, inputs: list[str], render: Callable[[TextIO], object]
) -> None:
    """Call `render` with the output file or stdout."""
    if arguments.output in (None, "-"):
        render(sys.stdout)
    else:
        output_file.write(arguments.output, output_format(arguments), inputs, render)


def show(folder: str) -> Report:
    """Print the default report on a folder of traces, and return it."""
    report = read_report([folder], StepSelection(), may_skim=True)
    print_warnings(report.warnings)
    output.render(report, "table", sys.stdout)
    return report


def drop_output() -> None:
    """Redirect stdout to the null device after a failed write, so that the exit can flush it."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
