"""Names the program of a command line. The arguments are left out, since any may be a secret."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress

_PYTHON = re.compile(r"(python|pypy)[\d.]*[dtw]?(\.exe)?", re.IGNORECASE)
#: A group of Python's short options that ends in one with a value, as in `-um train`.
_OPTION_WITH_VALUE = re.compile(r"-[a-zA-Z]*?([cmWX])(.*)", re.DOTALL)


def from_words(words: Iterable[str]) -> str:
    """Such as `python train.py`, `python -m tools.train` or `torchrun`."""
    rest = iter(words)
    program = _file_name(next(rest, "python"))
    return shlex.join([program, *(_what_python_runs(rest) if _PYTHON.fullmatch(program) else ())])


def from_line(line: str) -> str:
    """The same for a command as a shell takes it, which may have been cut off inside a quote."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    words: list[str] = []
    with suppress(ValueError):
        words.extend(lexer)
    return from_words(words)


def _what_python_runs(arguments: Iterator[str]) -> list[str]:
    for word in arguments:
        if option := _OPTION_WITH_VALUE.fullmatch(word):
            value = option[2] or next(arguments, "")
            if option[1] == "m":
                return ["-m", value]
            if option[1] == "c":
                break
        elif word == "--check-hash-based-pycs":
            next(arguments, "")
        elif word == "-":
            break
        elif not word.startswith("-"):
            return [_file_name(word)]
    return []


def _file_name(path: str) -> str:
    return re.split(r"[/\\]", path.rstrip("/\\"))[-1]
