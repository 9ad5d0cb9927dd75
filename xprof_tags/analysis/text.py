"""Numbers and names, written for people."""

from __future__ import annotations

import unicodedata


def duration(ns: float | None) -> str:
    """Three digits and a unit."""
    if ns is None:
        return "-"
    for unit, size in (("ns", 1), ("us", 1e3), ("ms", 1e6)):
        if ns < 999.5 * size:
            return f"{ns / size:.3g}{unit}"
    return f"{ns / 1e9:.3g}s" if ns < 999.5e9 else f"{ns / 1e9:.0f}s"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)


def visible(text: str) -> str:
    """Text that can't move a terminal's cursor, break its line or reverse its direction."""
    if text.isprintable():
        return text
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in ("Cc", "Cf", "Cs", "Zl", "Zp") else char
        for char in text
    )
