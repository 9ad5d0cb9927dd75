"""Shows what the command is waiting for: one live line on a terminal, and plain lines elsewhere."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xprof_tags.analysis.model.text import visible
from xprof_tags.cli import _shared

#: Takes a phase's name, a line about it, and the part that is done if that is known.
Display = Callable[[str, str, float | None], None]
_PLAIN_LINE_EVERY_S = 10.0


@contextmanager
def display() -> Iterator[Display]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    console = Console(stderr=True)
    if not sys.stderr.isatty() or console.is_dumb_terminal:
        yield _PlainLines().show
        return
    text = TextColumn("{task.description}", markup=False, table_column=Column(ratio=1))
    columns = BarColumn(bar_width=16), TimeElapsedColumn(), text
    with Progress(*columns, console=console, transient=True, expand=True) as bar:
        task = bar.add_task("", total=1)

        def show(phase: str, line: str, done: float | None) -> None:
            bar.update(task, description=visible(line), completed=done or 0)

        yield show


class _PlainLines:
    """Prints a line as each phase begins, and then now and again if there is news."""

    def __init__(self) -> None:
        self._phase = self._line = ""
        self._printed_at = 0.0

    def show(self, phase: str, line: str, done: float | None) -> None:
        is_due = line != self._line and time.monotonic() > self._printed_at + _PLAIN_LINE_EVERY_S
        if phase != self._phase or is_due:
            self._phase, self._line, self._printed_at = phase, line, time.monotonic()
            _shared.say(line)
