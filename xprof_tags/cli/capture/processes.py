"""What the status files say of the processes that take requests."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from xprof_tags._runtime.capture import identity, protocol
from xprof_tags._runtime.capture.protocol import DamagedFileError, Status

_MAX_LINES = 32
#: Stands in for the time of a step in a process that hasn't measured one yet.
_FIRST_STEP_S = 20.0


@dataclass(eq=False)
class Process:
    status: Status
    #: The folder in which it looks for requests.
    folder: str
    #: When it wrote `status`, on this command's monotonic clock.
    seen_at: float
    was_killed: bool

    @property
    def rank(self) -> int:
        return self.status.rank

    @property
    def age_s(self) -> float:
        return time.monotonic() - self.seen_at

    @property
    def is_gone(self) -> bool:
        return self.status.has_ended or self.was_killed

    def allowance_s(self, least_s: float) -> float:
        """How long to wait for its next status. It writes none in the middle of a step."""
        return least_s + 3 * (self.status.step_s or _FIRST_STEP_S)

    def was_seen_within(self, least_s: float) -> bool:
        return not self.is_gone and self.age_s < self.allowance_s(least_s)

    def name(self) -> str:
        return f"Rank {self.rank} (pid {self.status.pid} on {self.status.host})"

    def last_seen(self) -> str:
        when = f"step {self.status.step}, {seconds(self.age_s)} ago"
        if self.status.has_ended:
            return f"ended after {when}"
        return ("is dead, and " if self.was_killed else "") + f"was last seen at {when}"


class ProcessTable:
    """A process stays in the table when its file is deleted or can't be read."""

    def __init__(self) -> None:
        self._by_path: dict[str, Process] = {}

    def all(self) -> list[Process]:
        return sorted(self._by_path.values(), key=lambda each: (each.rank, each.status.uptime_s))

    def note_deaths(self) -> None:
        """Call it before `refresh`, so that a dead process's last status isn't missed."""
        for process in self._by_path.values():
            process.was_killed = process.was_killed or _is_dead(process.status)

    def refresh(self, folder: str, disk_time: float) -> None:
        """`disk_time` is the present on the clock that stamps the files, which may not be ours."""
        with suppress(OSError):
            for name in filter(protocol.STATUS_NAME.fullmatch, os.listdir(folder)):
                with suppress(OSError, DamagedFileError):
                    self._read(folder, os.path.join(folder, name), disk_time)

    def _read(self, folder: str, path: str, disk_time: float) -> None:
        status, written_at = protocol.read_status(path)
        if (process := self._by_path.get(path)) is None:
            seen_at = time.monotonic() - max(disk_time - written_at, 0)
            self._by_path[path] = Process(status, folder, seen_at, _is_dead(status))
        elif status != process.status:
            process.status, process.seen_at = status, time.monotonic()


def _is_dead(status: Status) -> bool:
    return identity.is_known_dead(status.pid, status.pid_namespace)


def describe_each(processes: Iterable[Process]) -> list[str]:
    """A line for each process, with those that have been silent longest first if there are many."""
    listed = list(processes)
    if len(listed) > _MAX_LINES:
        listed.sort(key=lambda each: each.seen_at)
    lines = [f"  {each.name()} {each.last_seen()}." for each in listed[:_MAX_LINES]]
    if rest := listed[_MAX_LINES:]:
        lines.append(f"  Seen more recently: {name_ranks(each.rank for each in rest)}.")
    return lines


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as `rank 1`, or `ranks 0, 4-7`."""
    numbers = sorted(set(ranks))
    spans: list[list[int]] = []
    for number in numbers:
        if spans and spans[-1][1] == number - 1:
            spans[-1][1] = number
        else:
            spans.append([number, number])
    listed = ", ".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
    return f"rank {listed}" if len(numbers) == 1 else f"ranks {listed}"


def seconds(time_s: float) -> str:
    for unit, unit_s in (("days", 86400), ("h", 3600), ("min", 60)):
        if time_s >= 2 * unit_s:
            return f"{time_s / unit_s:.0f} {unit}"
    return f"{time_s:.0f} s"
