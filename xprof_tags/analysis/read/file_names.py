"""What the names of files and folders say, for the files whose content doesn't say it."""

from __future__ import annotations

import os
import re
from datetime import datetime
from typing import NamedTuple

_RECORDED_FILE = re.compile(
    r"(\d{8}-\d{6})-rank(\d{1,9})(-worker(?:-\w+)?)?-[\w.]*-(\d{1,9})-\d+"
    r"\.(?:\w+\.json|prof)(?:\.gz)?",
    re.ASCII,
)
_OTHER_TRACE_SUFFIXES = (".pt.trace.json", ".pt.trace.json.gz", ".paddle_trace.json", ".nsys-rep")
_RUN_FOLDER = re.compile(r"run-(\d{8}-\d{6})-[0-9a-f]{6}")


class RecordedName(NamedTuple):
    """The parts of a name that one of the library's recorders chose."""

    #: When the file was made. The name has no time zone, so this machine's is assumed.
    time_ns: int
    rank: int
    worker: bool
    pid: int


def parse(path: str) -> RecordedName | None:
    match = _RECORDED_FILE.fullmatch(os.path.basename(path))
    if match is None or (time_ns := _parse_time(match[1])) is None:
        return None
    return RecordedName(time_ns, int(match[2]), bool(match[3]), int(match[4]))


def _parse_time(text: str) -> int | None:
    try:
        return int(datetime.strptime(text, "%Y%m%d-%H%M%S").timestamp()) * 10**9
    except (ValueError, OverflowError, OSError):
        return None


def promises_a_trace(path: str) -> bool:
    """Whether a file with this name is damaged if it is not a trace."""
    name = parse(path)
    if name is None:
        return path.endswith(_OTHER_TRACE_SUFFIXES)
    # A worker may be killed before it has written anything, and then nothing is missing.
    return not name.worker or os.path.getsize(path) > 0


def is_run_folder(folder: str) -> bool:
    """Whether `xprof-tags run` made the folder, which then holds the files of one command."""
    return _RUN_FOLDER.fullmatch(os.path.basename(folder)) is not None


def start_of_run(folder: str) -> int | None:
    """Return when `xprof-tags run` made the folder, or None if it is another kind of folder."""
    match = _RUN_FOLDER.fullmatch(os.path.basename(folder))
    return _parse_time(match[1]) if match else None
