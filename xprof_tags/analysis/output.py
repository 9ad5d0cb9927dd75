"""Writes a summary in one of the report's formats."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import TextIO

from xprof_tags.analysis.display import build_display
from xprof_tags.analysis.model import TraceError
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


def write_file(path: str, inputs: list[str], write: Callable[[TextIO], object]) -> None:
    """Call `write` with the open file. It refuses to overwrite one of `inputs`."""
    existing = filter(os.path.exists, inputs) if os.path.exists(path) else ()
    if any(os.path.samefile(path, trace) for trace in existing):
        raise TraceError(
            f"{path}: This file is one of the input traces, so it was not overwritten. Give "
            "another path."
        )
    try:
        with _open_atomically(path) as out:
            write(out)
    except OSError as error:
        raise TraceError(f"{path}: The file cannot be written ({error.strerror}).") from None


@contextmanager
def _open_atomically(path: str) -> Iterator[TextIO]:
    """Open a temporary file that replaces `path` only once it has been written in full."""
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device must not be replaced, so it is written directly.
        with open(path, "w", encoding="utf-8", errors="backslashreplace") as out:
            yield out
        return
    target = os.path.realpath(path)
    temporary = f"{target}.{os.getpid()}.part"
    try:
        with open(temporary, "w", encoding="utf-8", errors="backslashreplace") as out:
            yield out
        os.replace(temporary, target)
    finally:
        with suppress(OSError):
            os.unlink(temporary)
