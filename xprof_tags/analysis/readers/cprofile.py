"""Reads the `.prof` files of Python's cProfile."""

from __future__ import annotations

import marshal
import os
import re

from xprof_tags._base import names
from xprof_tags.analysis.model import Function, Trace, TraceError
from xprof_tags.analysis.readers.files import File

_MAX_BYTES = 64 << 20
_RANK = re.compile(r"-rank(\d+)-")


def knows(head: bytes) -> bool:
    """A marshalled dict whose first key is a tuple of three."""
    return re.match(rb"[{\xfb][)\xa9]\x03", head) is not None


def read(file: File, trace: Trace) -> None:
    found = _RANK.search(os.path.basename(file.path))
    rank = int(found[1]) if found else 0
    try:
        for (source, line, name), (_, calls, own, total, _) in marshal.loads(
            file.read(_MAX_BYTES)
        ).items():
            where = "" if source == "~" else f" ({os.path.basename(source)}:{line})"
            key = (rank, names.text(name + where))
            function = trace.functions.setdefault(key, Function())
            function.calls += int(calls)
            function.self_ns += round(float(own) * 1e9)
            function.total_ns += round(float(total) * 1e9)
    except (EOFError, ValueError, TypeError, OverflowError, MemoryError, SystemError):
        raise TraceError(
            f"{file.path}: this cProfile is damaged, or past the limit of {_MAX_BYTES >> 20} MB."
        ) from None
