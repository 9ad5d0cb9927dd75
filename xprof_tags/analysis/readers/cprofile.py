"""Reads the `.prof` files of Python's cProfile."""

from __future__ import annotations

import marshal
import os
import re

from xprof_tags._base import names
from xprof_tags.analysis.model import FunctionStats, Trace, TraceError
from xprof_tags.analysis.readers.files import InputFile

_MAX_BYTES = 64 << 20
_RANK_IN_FILE_NAME = re.compile(r"-rank(\d+)-")
#: What cProfile gives as the source file of a built-in function.
_BUILT_IN = "~"


def recognizes(head: bytes) -> bool:
    """Return whether the file starts as a marshalled dict whose first key is a 3-tuple."""
    return re.match(rb"[{\xfb][)\xa9]\x03", head) is not None


def read(file: InputFile, trace: Trace) -> None:
    match = _RANK_IN_FILE_NAME.search(os.path.basename(file.path))
    rank = int(match[1]) if match else 0
    try:
        entries = marshal.loads(file.read(_MAX_BYTES))
        for (source, line, name), (_, calls, self_seconds, total_seconds, _) in entries.items():
            location = "" if source == _BUILT_IN else f" ({os.path.basename(source)}:{line})"
            stats = trace.functions.setdefault((rank, names.text(name + location)), FunctionStats())
            stats.calls += int(calls)
            stats.self_ns += round(float(self_seconds) * 1e9)
            stats.total_ns += round(float(total_seconds) * 1e9)
    except (EOFError, ValueError, TypeError, OverflowError, MemoryError, SystemError):
        raise TraceError(
            f"{file.path}: The cProfile file is damaged, or larger than the limit of "
            f"{_MAX_BYTES >> 20} MB."
        ) from None
