"""The arguments and the output that several commands have."""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from xprof_tags.analysis import readers
from xprof_tags.analysis.model import TraceError
from xprof_tags.analysis.renderers import table
from xprof_tags.analysis.report import Data, build
from xprof_tags.analysis.steps import Selection, Span, parse_span
from xprof_tags.analysis.summary import Summary, summarize
from xprof_tags.analysis.text import visible


def span(text: str) -> Span:
    try:
        return parse_span(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_reading_arguments(parser: argparse.ArgumentParser, *formats: str) -> None:
    parser.add_argument("--steps", type=span, metavar="A:B", help="count only steps A to B - 1")
    parser.add_argument("--step-tag", metavar="NAME", help="each range of this name is a step")
    parser.add_argument("--format", choices=formats, help="default: by FILE's ending, else table")
    parser.add_argument("-o", "--output", metavar="FILE", help="write here, not to the terminal")
    parser.add_argument("--all", action="store_true", help="let the table outgrow the screen")
    parser.set_defaults(formats=formats)


def chosen_format(arguments: argparse.Namespace) -> str:
    ending = os.path.splitext(arguments.output or "")[1][1:].lower()
    return str(arguments.format or (ending if ending in arguments.formats else "table"))


def say(message: str) -> None:
    print(f"xprof-tags: {visible(message)}", file=sys.stderr, flush=True)


def warn(warnings: list[str]) -> None:
    for warning in warnings[:10]:
        say(f"warning: {warning}")
    if len(warnings) > 10:
        say(f"and {len(warnings) - 10} more warnings, which --format json has.")


def read(paths: list[str], selection: Selection) -> Summary:
    """With a progress bar, if there is a terminal and it takes long."""
    if not sys.stderr.isatty():
        return summarize(readers.read(paths), selection)
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = TextColumn("Reading {task.description}", markup=False), BarColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True)
    task, due = bar.add_task("", total=1), time.monotonic() + 0.5

    def progress(path: str, done: float) -> None:
        if time.monotonic() > due:
            bar.update(task, description=visible(os.path.basename(path)), completed=done)
            bar.start()

    try:
        return summarize(readers.read(paths, progress), selection)
    finally:
        if bar.live.is_started:
            bar.stop()


def write(path: str | None, inputs: list[str], render: Callable[[TextIO], object]) -> None:
    if path is None or path == "-":
        render(sys.stdout)
        return
    if os.path.exists(path) and any(os.path.samefile(path, each) for each in inputs):
        raise TraceError(f"{path}: it is one of the traces, so it wasn't overwritten.")
    try:
        with _replacing(path) as out:
            render(out)
    except OSError as error:
        raise TraceError(f"{path}: it can't be written ({error.strerror}).") from None


@contextmanager
def _replacing(path: str) -> Iterator[TextIO]:
    """A file that takes the place of `path` only once it is whole."""
    special = os.path.exists(path) and not os.path.isfile(path)  # such as a pipe
    target = path if special else os.path.realpath(path)
    draft = target if special else f"{target}.{os.getpid()}.part"
    try:
        with open(draft, "w", encoding="utf-8", errors="backslashreplace") as out:
            yield out
        if not special:
            os.replace(draft, target)
    finally:
        if not special:
            with suppress(OSError):
                os.unlink(draft)


def show(folder: str) -> Data:
    """Print the default report."""
    report = build(read([folder], Selection()))
    warn(report["warnings"])
    table.render(report, sys.stdout)
    return report


def drop_output() -> None:
    """The reader has gone, as `| head` does."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
