"""Bounds the traces of workers that have ended. A loader may start new ones in every epoch."""

from __future__ import annotations

import os
import re
import time
from contextlib import suppress

from xprof_tags.recorders import files, thinning
from xprof_tags.recorders.thinning import Part, Span

#: No file is deleted while all of them together are smaller than this.
PRUNE_FROM_BYTES = 13_000_000
#: Each file counts as at least this size, which also bounds their number.
LEAST_FILE_BYTES = 32_000
_NAME = re.compile(r"(\d{8}-\d{6})-.*-(\d+)-\d+\.trace\.json.*")


def prune(folder: str, owner: str, slowest: list[Span]) -> bool:
    """Keep the first files, the newest, and those of the slowest steps. Says if any was deleted."""
    if os.name != "posix":
        return False
    paths: dict[Part, str] = {}
    offset = time.time_ns() - time.perf_counter_ns()
    for path in files.of_workers(folder, owner):
        with suppress(OSError, ValueError):
            if (name := _NAME.fullmatch(os.path.basename(path))) and _has_ended(int(name[2])):
                began_ns = int(time.mktime(time.strptime(name[1], files.TIME_FORMAT))) * 10**9
                status = os.stat(path)
                span = began_ns - offset, status.st_mtime_ns - offset
                paths[Part(span, 0, [], max(status.st_size, LEAST_FILE_BYTES))] = path
    if sum(part.size for part in paths) < PRUNE_FROM_BYTES:
        return False
    kept = thinning.ends_and_slowest(sorted(paths, key=lambda part: part.span), slowest)
    for part in paths.keys() - kept:
        with suppress(OSError):  # Another new worker may be doing the same.
            os.unlink(paths[part])
    return len(kept) < len(paths)


def _has_ended(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return True
    return False
