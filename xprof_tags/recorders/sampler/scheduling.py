"""Helps the sampler to share a core with the job, where it has to."""

from __future__ import annotations

import ctypes
import os
import struct
from contextlib import suppress

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SHORTEST_SLICE_NS = 100_000


def ask_for_short_slices() -> None:
    """From Linux 6.12 on, that lets it run as soon as it wakes. Older kernels do so anyway.

    Otherwise it may wait until the job's thread sleeps, and would see too many sleeps.
    """
    number = _SCHED_SETATTR.get(os.uname().machine)
    if number is not None and os.sched_getscheduler(0) == os.SCHED_OTHER:
        fields = (48, os.SCHED_OTHER, 0, os.nice(0), 0, _SHORTEST_SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(number, 0, struct.pack("IIQiIQQQ", *fields), 0)


def has_a_core_to_itself() -> bool:
    """Whether the tasks that are ready to run on this machine, with this one, fit its cores."""
    with suppress(OSError, ValueError, IndexError), open("/proc/loadavg") as file:
        return int(file.read().split()[3].partition("/")[0]) <= len(os.sched_getaffinity(0))
    return False
