"""Reads memory use at the edges of each range.

That is the framework's allocator once it uses a GPU, and otherwise the process's resident memory.
No peak is ever reset, because the program may read it too.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import NamedTuple

from xprof_tags._base import log
from xprof_tags.backend import Backend, Unavailable, _reason
from xprof_tags.recorders.measurements import Attach, Meter, Note

_RESIDENT = re.compile(rb"VmHWM:\s*(\d+) kB.*?VmRSS:\s*(\d+) kB", re.DOTALL)


class _Reading(NamedTuple):
    source: str
    in_use: int
    highest_peak: int


def _read_resident_memory() -> tuple[int, int]:
    try:
        with open("/proc/self/status", "rb", buffering=0) as file:
            found = _RESIDENT.search(file.read())
    except FileNotFoundError:
        found = None
    if found is None:
        raise Unavailable("the process's resident memory can be read only on Linux")
    return int(found[2]) * 1024, int(found[1]) * 1024


class MemoryMeter(Meter):
    def __init__(self, note: Note) -> None:
        self._note = note
        self._source: str | None = None
        self._read: Callable[[], tuple[int, int]] = _read_resident_memory
        #: The program may reset the framework's peak, which makes no later one a new peak.
        self._highest_peak = 0
        self._has_failed = False

    def check_device(self, backend: Backend) -> None:
        if self._has_failed or self._source == "allocator":
            return
        try:
            read_allocator = backend.memory_reader()
        except Exception as error:
            self._fail(error)
            return
        if read_allocator is not None:
            self._use("allocator", read_allocator)
        elif self._source is None:
            self._use("resident", _read_resident_memory)

    def _use(self, source: str, read: Callable[[], tuple[int, int]]) -> None:
        change = {} if self._source is None else {"memory_from_ns": time.perf_counter_ns()}
        self._source, self._read, self._highest_peak, self.is_ready = source, read, 0, True
        self._note({"memory": source, **change})

    def begin(self) -> _Reading | None:
        if not self.is_ready or self._source is None:
            return None
        try:
            in_use, peak = self._read()
        except Exception as error:
            self._fail(error)
            return None
        self._highest_peak = max(self._highest_peak, peak)
        return _Reading(self._source, in_use, self._highest_peak)

    def end(self, token: _Reading, attach: Attach) -> None:
        if (now := self.begin()) is not None and now.source == token.source:
            values = {"memory_net_bytes": now.in_use - token.in_use}
            if now.highest_peak > token.highest_peak:
                values["memory_peak_bytes"] = now.highest_peak
            attach(values)

    def end_step(self, token: _Reading, attach: Attach) -> None:
        if (now := self.begin()) is not None:
            attach({"memory_bytes": now.in_use})

    def close(self) -> None:
        self.is_ready = False

    forget_after_fork = close

    def _fail(self, error: Exception) -> None:
        self._has_failed, self.is_ready = True, False
        why = _reason(error)
        log.warn_once("memory", f"`memory` is off for this window, and the run goes on: {why}.")
