"""Formats numbers and names for display."""

from __future__ import annotations

import unicodedata

#: Control and format characters, surrogates, and line and paragraph separators.
_UNSAFE_CATEGORIES = ("Cc", "Cf", "Cs", "Zl", "Zp")


def duration(ns: float | None) -> str:
    """Format a time with three significant digits and a unit, such as `1.25ms`."""
    if ns is None:
        return "-"
    for unit, ns_per_unit in (("ns", 1), ("us", 1e3), ("ms", 1e6)):
        if ns < 999.5 * ns_per_unit:
            return f"{ns / ns_per_unit:.3g}{unit}"
    return f"{ns / 1e9:.3g}s" if ns < 999.5e9 else f"{ns / 1e9:.0f}s"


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
