"""Reads Chrome trace events."""

from __future__ import annotations

import zlib
from collections import defaultdict
from typing import Any

from xprof_tags import _names
from xprof_tags.analysis.model import NONE, ProcessBuilder, Trace, TraceError
from xprof_tags.analysis.readers.files import File
from xprof_tags.analysis.readers.json_events import JsonEvents

#: The newest format of the built-in trace that this release reads.
FORMAT = 1
Event = dict[str, Any]
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError)


def nanoseconds(microseconds: Any) -> int:
    if isinstance(microseconds, str):
        microseconds = float(microseconds)
    if microseconds > 1e13:  # since the epoch: times 1000, a float would lose the last digits
        whole = int(microseconds)
        value = whole * 1000 + round((microseconds - whole) * 1000)
    else:
        value = round(microseconds * 1000)
    if not -(2**61) < value < 2**61:
        raise OverflowError
    return int(value)


def number(identifier: Any) -> int:
    """A process's or thread's id, which some profilers write as text."""
    if type(identifier) is int and abs(identifier) < 2**63:
        return identifier
    text = str(identifier)
    return int(text) if text.isdecimal() and len(text) < 19 else zlib.crc32(ascii(text).encode())


def _color(event: Event) -> int:
    args = event.get("args")
    color = args.get("color") if isinstance(args, dict) else None
    return int(color[1:], 16) & 0xFFFFFF if isinstance(color, str) and color[:1] == "#" else NONE


class _Reader:
    def __init__(self, path: str, trace: Trace) -> None:
        self.path = path
        self.trace = trace
        self.builders: dict[int, ProcessBuilder] = defaultdict(ProcessBuilder)
        self.offsets: dict[int, int] = {}
        self.halves: dict[tuple[Any, ...], Event] = {}

    def add(self, event: Event) -> None:
        phase = event.get("ph")
        if phase == "X":
            start = nanoseconds(event["ts"])
            self.add_range(event, start, start + nanoseconds(event["dur"]), 0)
        elif phase in ("b", "e"):
            key = (event.get("pid"), event.get("cat"), event["id"])
            other = self.halves.pop(key, None)
            if other is None:
                self.halves[key] = event
            else:  # in either order, since another tool may have sorted the file
                first, last = (other, event) if phase == "e" else (event, other)
                self.add_range(first, nanoseconds(first["ts"]), nanoseconds(last["ts"]), 1)
        elif phase in ("i", "I"):
            self.add_mark(event, nanoseconds(event["ts"]))
        elif phase == "M" and event.get("name") == _names.DOMAIN:
            self.add_header(number(event.get("pid")), event["args"])

    def add_range(self, event: Event, start: int, end: int, overlaps: int) -> None:
        if end < start:
            raise ValueError
        name, thread = str(event["name"]), number(event.get("tid"))
        builder = self.builders[number(event.get("pid"))]
        if event.get("cat") != _names.DOMAIN:
            tag = self.trace.names.add_tag(name)
            builder.ranges.extend((start, end, thread, *tag, _color(event), overlaps))
        elif name == _names.STEP:
            builder.steps.fromlist([start, end, thread, int(event["args"]["step"])])
        elif name == _names.WINDOW:
            builder.windows.extend((start, end, thread, 0))

    def add_mark(self, event: Event, moment: int) -> None:
        category, name = event.get("cat"), str(event["name"])
        if category == "user":
            row = (moment, moment, number(event.get("tid")), *self.trace.names.add_tag(name))
            self.builders[number(event.get("pid"))].marks.extend((*row, _color(event), 0))
        elif category == _names.DOMAIN and name == _names.EMPTY_FETCH:
            self.builders[number(event.get("pid"))].empty_fetches.append(moment)

    def add_header(self, pid: int, header: Event) -> None:
        if int(header["format"]) > FORMAT:
            raise TraceError(
                f"{self.path}: it has format {int(header['format'])}, and this release reads up "
                f"to {FORMAT}. Upgrade xprof-tags."
            )
        self.builders[pid].facts.update(
            rank=int(header["rank"]),
            worker=header["worker"] is True,
            host=_names.text(header["host"]),
            backend=_names.text(header["backend"]),
        )
        self.offsets[pid] = nanoseconds(int(header["epoch_offset_ns"]) // 1000)


def read(file: File, trace: Trace) -> None:
    reader, events = _Reader(file.path, trace), JsonEvents(file)
    malformed = 0
    for batch in events:
        for event in batch:
            try:
                reader.add(event)
            except _MALFORMED:
                malformed += 1
    for pid, builder in reader.builders.items():
        process = builder.finish(file.path, pid, reader.offsets.get(pid, 0))
        process.cut_short = pid in reader.offsets and not (process.worker or len(process.windows))
        trace.processes.append(process)
        if process.cut_short:
            trace.warnings.append(
                f"{file.path}: rank {process.rank} never closed its window. It was killed or is "
                "still running; its completed steps are here."
            )
    if events.cut_off:
        trace.warnings.append(f"{file.path}: it is cut off in mid-event, and was read up to there.")
    if malformed:
        trace.warnings.append(f"{file.path}: {malformed} malformed events were left out.")
    if reader.halves:
        trace.warnings.append(f"{file.path}: {len(reader.halves)} ranges never ended: left out.")
