"""Gives a line's source text. Traces get shared, and a string or a comment may hold a secret."""

from __future__ import annotations

import os
import tokenize
from collections.abc import Iterator
from functools import lru_cache

_BLANK = '"..."'
_LONGEST_FILE, _LONGEST_LINE = 1 << 20, 200
#: A line's number, from 1, and a column.
Position = tuple[int, int]


def of_file(path: str, line: int, unchanged_since: float) -> str | None:
    """None if the file can't be read, or if it may differ from what the job has loaded."""
    lines = _read(path, unchanged_since)
    return lines[line - 1] if 0 < line <= len(lines) else None


@lru_cache(256)
def _read(path: str, unchanged_since: float) -> list[str]:
    try:
        status = os.stat(path)
        if status.st_mtime > unchanged_since or not 0 < status.st_size <= _LONGEST_FILE:
            return []
        with tokenize.open(path) as file:
            return without_strings(file.readlines())
    except (OSError, SyntaxError, ValueError):
        return []


def without_strings(source: list[str]) -> list[str]:
    """The lines, with their strings blanked and no comments. It is empty if they aren't Python."""
    lines = [line.rstrip("\n") for line in source]
    try:
        found = list(_strings(source))
    except (SyntaxError, tokenize.TokenError):
        return []
    for (first, start), (last, end), text in reversed(found):
        rest = lines[last - 1][end:]
        lines[first:last] = [_BLANK] * (last - first)
        lines[first - 1] = lines[first - 1][:start] + text
        lines[last - 1] += rest
    return [line.strip()[:_LONGEST_LINE] for line in lines]


def _strings(source: list[str]) -> Iterator[tuple[Position, Position, str]]:
    """Yield where each string begins and ends, and what stands for it."""
    starts = []  # From Python 3.12 on, an f-string is several tokens, and may hold others.
    for token in tokenize.generate_tokens(iter(source).__next__):
        kind = tokenize.tok_name[token.type]
        if kind.endswith("STRING_START"):
            starts.append(token.start)
        elif kind.endswith("STRING_END"):
            start = starts.pop()
            if not starts:
                yield start, token.end, _BLANK
        elif kind == "STRING" and not starts:
            yield token.start, token.end, _BLANK
        elif kind == "COMMENT" and not starts:
            yield token.start, token.end, ""
        elif kind == "ERRORTOKEN" and token.string in "'\"":
            raise SyntaxError("A string has no end.")
