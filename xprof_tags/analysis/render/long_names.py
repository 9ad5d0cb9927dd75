"""Shortens the names in a terminal's column, each where it loses least."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from rich.cells import cell_len

_GAP = "..."
#: A name such as `## forward ##`, whose frame says nothing.
_FRAMED = re.compile(r"([^\w\s]+) (.+) \1")
#: A cut is as bad as the loss of so many more characters if it is inside `word`, or in `twoWords`.
_BROKEN_WORD, _BROKEN_IDENTIFIER = 16, 6
#: A name's end usually says more than its start, as in `module.Class.method`.
_START_SHARE = 0.35


class _Cut(NamedTuple):
    start: str
    end: str

    def could_be(self, name: str) -> bool:
        return name.startswith(self.start) and name.endswith(self.end)


def shorten(names: list[str], width: int) -> list[str]:
    """Put `...` for a part of each name that is too wide. Their indentation stays.

    The cut keeps what tells a name from the others, and then whole words from both of its ends.
    """
    distinct = set(map(_bare, names))
    return [name if cell_len(name) <= width else _shorten(name, width, distinct) for name in names]


def _shorten(indented: str, width: int, all_names: set[str]) -> str:
    name = _bare(indented)
    indent = " " * min(len(indented) - len(indented.lstrip(" ")), width // 2)
    if cell_len(indent + name) <= width:
        return indent + name
    room = width - len(indent) - len(_GAP)

    def loss(cut: _Cut) -> tuple[int, float]:
        broken = _damage(name, len(cut.start)) + _damage(name, len(name) - len(cut.end))
        unused = room - cell_len(cut.start + cut.end)
        off_balance = abs(cell_len(cut.start) - _START_SHARE * room)
        return sum(map(cut.could_be, all_names)), broken + unused + off_balance

    best = min(_cuts(name, room), key=loss, default=_Cut("", ""))
    return indent + best.start + _GAP + best.end


def _bare(indented: str) -> str:
    name = indented.lstrip(" ")
    return framed[2] if (framed := _FRAMED.fullmatch(name)) else name


def _cuts(name: str, room: int) -> Iterator[_Cut]:
    """Yield the cuts that fit and waste little room, with no separator beside the gap."""
    for start_length in range(room + 1):
        start = name[:start_length].rstrip(" .:_/(")
        for end_length in range(room - cell_len(start) + 1):
            end = name[max(len(name) - end_length, 0) :].lstrip(" .:/")
            if room - _BROKEN_WORD <= cell_len(start + end) <= room:
                yield _Cut(start, end)


def _damage(name: str, at: int) -> int:
    if not (0 < at < len(name) and name[at - 1 : at + 1].isalnum()):
        return 0
    return _BROKEN_IDENTIFIER if name[at - 1].islower() and name[at].isupper() else _BROKEN_WORD
