"""Prints text and tables on a terminal, for the report and the diff."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TextIO

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.text import Text

from xprof_tags.analysis.model.text import duration, pluralize, visible
from xprof_tags.analysis.render import long_names

#: How many tags have their top kernels or operators listed, and how many of those each lists.
MAX_TAGS_WITH_TOP_LIST = 3
MAX_TOP_ENTRIES = 3
SHOW_ALL_HINT = "(use --all to show them)"
_MAX_HEADING_WIDTH = 14
_MAX_TITLE_WIDTH = 34
_MIN_NAME_WIDTH = 32
_OPERATOR_WIDTH = 36
_INDENT = "    "
_PLACE_AND_CODE = re.compile(r".+:\d+  ")


class Printer:
    """Prints users' text safely, and shortens the output unless `show_all` is set."""

    def __init__(self, out: TextIO, show_all: bool, *, styled: bool = True) -> None:
        width = None if out.isatty() or "COLUMNS" in os.environ else 160 if show_all else 80
        # Markup and emoji codes are off, because a tag's name may contain anything.
        self.console = Console(
            file=out,
            markup=False,
            emoji=False,
            highlight=False,
            width=width,
            force_jupyter=False,
            color_system="auto" if styled else None,
        )
        self.show_all = show_all
        self._encoding = out.encoding or "utf-8"

    def limit(self, count: int) -> int:
        """Return how many items to show of a list that is normally limited to `count`."""
        return 10**9 if self.show_all else count

    def print_hidden_count(self, count: int, noun: str) -> None:
        if count:
            self.print(f"and {pluralize(count, noun)} {SHOW_ALL_HINT}", "dim")

    def text(self, raw: str, max_width: int | None = None) -> Text:
        """Escape text for the terminal, and truncate it to `max_width`."""
        # If the stream did the escaping, it would change the widths and misalign the columns.
        text = Text(visible(raw).encode(self._encoding, "backslashreplace").decode(self._encoding))
        if max_width is not None and not self.show_all and text.cell_len > max_width:
            text.truncate(max(max_width - 3, 1))
            text.append("...")
        return text

    def names(self, raw_names: Iterable[str], max_width: int) -> list[str]:
        """Escape names that are shown together, and shorten each so that they stay apart.

        A place with its code, which two spaces set apart, reads from the left and loses its end.
        """
        names = [
            self.text(raw, max_width if _PLACE_AND_CODE.match(raw) else None).plain
            for raw in raw_names
        ]
        return names if self.show_all else long_names.shorten(names, max_width)

    def print(self, raw: str = "", style: str | None = None, *, one_line: bool = False) -> None:
        """Print text wrapped to the terminal's width or, with `one_line`, truncated to it."""
        width = self.console.width
        for line in self.text(raw, width if one_line else None).wrap(self.console, width):
            line.rstrip()
            self.console.print(line, style=style)

    def print_hanging(self, label: str, *paragraphs: str) -> None:
        """Print a label and its paragraphs, with every line but the first indented."""
        width = self.console.width - len(_INDENT)
        first, *rest = paragraphs
        texts = [Text.assemble((f"{label}:", "bold"), " ", self.text(first)), *map(self.text, rest)]
        lines = [line for text in texts for line in text.wrap(self.console, width)]
        for position, line in enumerate(lines):
            line.rstrip()
            self.console.print(Text(_INDENT if position else "") + line)

    def fits(self, headings: list[str], lines: list[list[str]]) -> bool:
        """Return whether a table leaves its first column enough room."""
        columns = zip(self.names(headings, _MAX_HEADING_WIDTH), *lines, strict=True)
        return sum(max(map(cell_len, column)) + 1 for column in columns) <= self.console.width

    def print_table(self, headings: list[str], lines: Iterable[list[str]]) -> None:
        """Print a table. Its first column holds names, and gets the width that the others leave."""
        cells = [[headings[0], *self.names(headings[1:], _MAX_HEADING_WIDTH)], *lines]
        widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
        roomy_width = min(widths[0], _MIN_NAME_WIDTH) + sum(width + 2 for width in widths[1:])
        gap = 2 if roomy_width <= self.console.width else 1
        room = self.console.width - sum(width + gap for width in widths[1:])
        names = self.names((line[0] for line in cells), max(room, 8))
        name_width = min(max(map(cell_len, names)), max(room, 8))
        for position, (name, (_, *values)) in enumerate(zip(names, cells, strict=True)):
            first, *rest = chop_cells(name, name_width) or [""]
            line = first + " " * (name_width - cell_len(first))
            for value, width in zip(values, widths[1:], strict=True):
                line += " " * (gap + width - cell_len(value)) + value
            text = Text("\n".join([line.rstrip(), *rest]), style="" if position else "bold")
            self.console.print(text, soft_wrap=True)

    def print_top_list(
        self,
        title: str,
        entries: Sequence[tuple[str, float]],
        short_names: Mapping[str, str] | None = None,
    ) -> None:
        """Print the top kernels or operators with their times, as many as fit on two lines."""
        lines = [f"{self.names([title], _MAX_TITLE_WIDTH)[0]}:"]
        entries = entries[: self.limit(MAX_TOP_ENTRIES)]
        if short_names:
            names = [self.text(short_names[name]).plain for name, _ in entries]
        else:
            names = self.names((name for name, _ in entries), _OPERATOR_WIDTH)
        for position, (name, (_, time_ns)) in enumerate(zip(names, entries, strict=True)):
            item = f" {name} {duration(time_ns)}"
            if cell_len(lines[-1] + item) + 2 <= self.console.width:
                lines[-1] += f",{item}" if position else item
            elif len(lines) < self.limit(2):
                lines[-1] += "," if position else ""
                lines.append(f"   {item}")
            else:
                break
        for line in lines:
            self.print(line, one_line=True)


def indented(name: str, depth: int) -> str:
    return "  " * min(depth - 1, 12) + name
