"""Formats numbers and names for display."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable

#: Control and format characters, surrogates, and line and paragraph separators.
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")
_MAX_NAME_WIDTH = 40


def duration(ns: float | None) -> str:
    """Format a time with three significant digits and a unit, such as `1.25ms`."""
    if ns is None:
        return "-"
    for unit, ns_per_unit in (("ns", 1), ("us", 1e3), ("ms", 1e6)):
        if ns < 999.5 * ns_per_unit:
            return f"{ns / ns_per_unit:.3g}{unit}"
    return f"{ns / 1e9:.3g}s" if ns < 999.5e9 else f"{ns / 1e9:.0f}s"


def size(count: float | None, *, signed: bool = False) -> str:
    """Format a number of bytes with three significant digits and a unit, such as `1.5MiB`."""
    if count is None:
        return "-"
    sign = "-" if count < 0 else "+" if signed and count else ""
    value, units = abs(count), ["B", "KiB", "MiB", "GiB", "TiB"]
    while value >= 999.5 and len(units) > 1:
        value, units = value / 1024, units[1:]
    return f"{sign}{value:.3g}{units[0]}"


def amount(count: float) -> str:
    return f"{count:,.0f}" if count >= 100 else f"{count:.3g}"


def rate(per_second: float, unit: str) -> str:
    return f"{amount(per_second)} {cut_middle(unit, _MAX_NAME_WIDTH)}/s"


def cut_middle(text: str, width: int) -> str:
    """Shorten text to `width` characters, and keep both of its ends."""
    if len(text) <= width:
        return text
    tail = (width - 3) // 2
    return f"{text[: width - 3 - tail]}...{text[len(text) - tail :]}"


def cut_end(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def quoted(*path: str) -> str:
    """Quote a tag for a sentence, with the last two names of its path."""
    return f'"{"/".join(cut_middle(name, _MAX_NAME_WIDTH) for name in path[-2:])}"'


def join(items: list[str], word: str = "and") -> str:
    """Join items as in `a, b and c`."""
    return f" {word} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def listed(items: Iterable[object], limit: int = 10) -> str:
    """List the first few distinct items, as in `a, b, ...`."""
    distinct = list(dict.fromkeys(map(str, items)))
    return ", ".join(distinct[:limit]) + (", ..." if len(distinct) > limit else "")


def ordinal(number: int) -> str:
    """Format a number as in `2nd` or `10th`."""
    suffix = {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number:,}{'th' if 11 <= number % 100 <= 13 else suffix}"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def pluralize(count: int, noun: str) -> str:
    """Format a count with its noun, such as `1 step` or `2 steps`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def visible(text: str) -> str:
    """Escape characters that could move a terminal's cursor, break a line or reverse the text."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNSAFE_CATEGORIES else char
        for char in text
    )
