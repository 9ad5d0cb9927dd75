"""Keeps the nsys of `xprof-tags run` recording until every rank has closed its window.

One nsys records all the ranks on a host, and stops when the range that started it ends. So `run`
has it wait for a range of its own, which each rank ends only once the others are done.
"""

from __future__ import annotations

import functools
import os
import time

from xprof_tags._base import names, run_journal
from xprof_tags._nvtx.emitter import Call, do_nothing
from xprof_tags._nvtx.emitters import Emitters

#: Ranks that train together close their windows at the same step, and hardly wait at all.
_MAX_WAIT_S = 10.0


def _is_in_use() -> bool:
    return os.environ.get(run_journal.NSYS_VARIABLE) == run_journal.NSYS_STOPS


@functools.cache
def announce(pid: int) -> None:
    """Tell the other ranks, once, that this process will have a window."""
    if _is_in_use():
        run_journal.note(run_journal.STEPPING, pid)


def start(emitters: Emitters, rank: int) -> Call:
    """Begin the range. Returns the call that waits for the other ranks, and then ends it."""
    if not _is_in_use():
        return do_nothing
    announce(os.getpid())
    end_range = emitters.start_own_range(names.CAPTURE, rank, rank)

    def end() -> None:
        try:
            _wait_for_other_ranks(os.getpid())
        finally:
            end_range()

    return end


@functools.cache  # Only a process's first window is in the capture.
def _wait_for_other_ranks(pid: int) -> None:
    if run_journal.note(run_journal.CLOSED, pid):
        deadline = time.monotonic() + _MAX_WAIT_S
        while time.monotonic() < deadline and _others_are_recording(pid):
            time.sleep(0.01)


def _others_are_recording(pid: int) -> bool:
    pids = run_journal.read(os.environ.get(run_journal.VARIABLE, "")).yet_to_close - {pid}
    return any(os.path.exists(f"/proc/{other}") for other in pids)
