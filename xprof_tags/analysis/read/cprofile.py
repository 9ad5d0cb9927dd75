"""Reads the `.prof` files of Python's cProfile."""

from __future__ import annotations

import marshal
import os
import re
from typing import Any

from xprof_tags._base import names
from xprof_tags.analysis.model import FunctionStats, Trace, TraceError
from xprof_tags.analysis.read import file_names
from xprof_tags.analysis.read.builder import ProcessBuilder
from xprof_tags.analysis.read.files import InputFile

_MAX_BYTES = 64 << 20
_RANK_IN_FILE_NAME = re.compile(r"-rank(\d+)-")
#: What cProfile gives as the source file of a built-in function.
_BUILT_IN = "~"
_DAMAGE_ERRORS = (
    AttributeError,
    EOFError,
    MemoryError,
    OverflowError,
    SystemError,
    TypeError,
    ValueError,
)
#: Modules of this and earlier releases. They show where the library was on the machine that
#: recorded, which the folder's name alone does not: a user's project may have the same one.
_LIBRARY_MODULE = re.compile(
    r"(.*/|)xprof_tags/(?:_profiler\.py|_ranges\.py|_session\.py|_runtime/\w+\.py"
    r"|recorders/(?:cprofile|trace)\.py)|(.*/(?:site|dist)-packages/)xprof_tags.*"
)
_BACKENDS = ("xprof_tags_torch/", "xprof_tags_paddle/", "xprof_tags_mxnet/")
_PACKAGES = ("xprof_tags/", *_BACKENDS, *(f"backends/{package}" for package in _BACKENDS))
#: These parts of the library never call the user's code.
_RECORDING_PACKAGES = tuple(
    f"xprof_tags/{part}"
    for part in (
        "_runtime/",
        "_routing/",
        "recorders/",
        "_nvtx/",
        "_settings/",
        "backend.py",
        "colors.py",
        "_base/",
    )
)

#: A function's source file, first line and name.
_Function = tuple[str, int, str]


def recognizes(head: bytes) -> bool:
    """Return whether the file starts as a marshalled dict whose first key is a 3-tuple."""
    return re.match(rb"[{\xfb][)\xa9]\x03", head) is not None


def read(file: InputFile, trace: Trace) -> None:
    match = _RANK_IN_FILE_NAME.search(os.path.basename(file.path))
    rank = int(match[1]) if match else 0
    if recorded := file_names.parse(file.path):  # Only its name says which process wrote it.
        process = ProcessBuilder().finish(file.path, recorded.pid)
        process.source, process.span = "cprofile", (recorded.time_ns, recorded.time_ns)
        process.rank, process.has_rank = rank, True
        trace.processes.append(process)
    try:
        entries = marshal.loads(file.read(_MAX_BYTES))
        left_out = _library_functions(entries)
        for function, (_, calls, self_seconds, total_seconds, _) in entries.items():
            if function in left_out:
                continue
            source, line, name = function
            location = "" if source == _BUILT_IN else f" ({os.path.basename(source)}:{line})"
            stats = trace.functions.setdefault((rank, names.text(name + location)), FunctionStats())
            stats.calls += int(calls)
            stats.self_ns += round(float(self_seconds) * 1e9)
            stats.total_ns += round(float(total_seconds) * 1e9)
    except _DAMAGE_ERRORS:
        raise TraceError(
            f"{file.path}: The cProfile file is damaged, or larger than the limit of "
            f"{_MAX_BYTES >> 20} MB."
        ) from None


def _library_functions(entries: dict[_Function, Any]) -> set[_Function]:
    """Return the library's own functions, and those that ran only because it was recording."""
    paths = {function: function[0].replace("\\", "/") for function in entries}
    matches = filter(None, map(_LIBRARY_MODULE.fullmatch, set(paths.values())))
    roots = {match[2] or match[1] for match in matches}

    def functions_in(packages: tuple[str, ...]) -> set[_Function]:
        folders = tuple(root + package for root in roots for package in packages)
        return {function for function, path in paths.items() if path.startswith(folders)}

    own, recording = functions_in(_PACKAGES), functions_in(_RECORDING_PACKAGES)
    callers = {
        function: set(entry[-1]) for function, entry in entries.items() if function not in own
    }
    while helpers := [each for each, its in callers.items() if its and its <= recording]:
        recording.update(helpers)
        for function in helpers:
            del callers[function]
    return own | recording
