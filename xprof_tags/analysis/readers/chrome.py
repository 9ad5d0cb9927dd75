"""Reads Chrome trace events: the built-in trace, and what it adds to the frameworks' own."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from xprof_tags._base import names
from xprof_tags.analysis.model import NONE, Machine, ProcessBuilder, Trace, TraceError
from xprof_tags.analysis.readers.files import File
from xprof_tags.analysis.readers.frameworks import Event, FrameworkEvents, nanoseconds, number
from xprof_tags.analysis.readers.json_events import JsonEvents

#: The newest format of the built-in trace that this release reads.
FORMAT = 1
_MERGED = ("cpu_op", "gpu")  # what `--format perfetto` adds for the eye
_MALFORMED = (AttributeError, KeyError, TypeError, ValueError, OverflowError)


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
        self.framework = FrameworkEvents(trace.names)
        self.strangers = 0  # events that have no place in a built-in trace
        #: The process and the thread whose window a framework's profiler recorded.
        self.recorded: tuple[int, int] | None = None

    def add(self, event: Event) -> None:
        phase = event.get("ph")
        if phase != "M" and event.get("cat") not in ("user", names.DOMAIN):
            self.framework.add(event)
            self.strangers += event.get("cat") not in _MERGED
        elif phase == "X":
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
        elif phase == "M" and event.get("name") == names.DOMAIN:
            self.add_header(number(event.get("pid")), event["args"])
        elif phase == "M" and event.get("name") == names.MACHINE:
            machine = Machine(*(float(event["args"][key]) for key in Machine._fields))
            self.builders[number(event.get("pid"))].facts["machine"] = machine

    def add_range(self, event: Event, start: int, end: int, overlaps: int) -> None:
        if end < start:
            raise ValueError
        name, thread = str(event["name"]), number(event.get("tid"))
        builder = self.builders[number(event.get("pid"))]
        if event.get("cat") != names.DOMAIN:
            tag = self.trace.names.add_tag(name)
            builder.ranges.extend((start, end, thread, *tag, _color(event), overlaps))
        elif name == names.STEP:
            builder.steps.fromlist([start, end, thread, int(event["args"]["step"])])
        elif name == names.WINDOW:
            builder.windows.extend((start, end, thread, 0))

    def add_mark(self, event: Event, moment: int) -> None:
        category, name = event.get("cat"), str(event["name"])
        if category == "user":
            row = (moment, moment, number(event.get("tid")), *self.trace.names.add_tag(name))
            self.builders[number(event.get("pid"))].marks.extend((*row, _color(event), 0))
        elif category == names.DOMAIN and name == names.EMPTY_FETCH:
            self.builders[number(event.get("pid"))].empty_fetches.append(moment)

    def add_header(self, pid: int, header: Event) -> None:
        if int(header["format"]) > FORMAT:
            raise TraceError(
                f"{self.path}: it has format {int(header['format'])}, and this release reads up "
                f"to {FORMAT}. Upgrade xprof-tags."
            )
        self.builders[pid].facts.update(
            rank=number(int(header["rank"])),
            worker=header["worker"] is True,
            host=names.text(header["host"]) or None,
            backend=names.text(header["backend"]) or None,
        )
        self.offsets[pid] = nanoseconds(int(header["epoch_offset_ns"]) // 1000)
        if "thread" in header:
            self.recorded = pid, number(header["thread"])
            self.framework.keep_tags(header["tags"])


def read(file: File, trace: Trace) -> None:
    reader, events = _Reader(file.path, trace), JsonEvents(file)
    malformed = 0
    for batch in events:
        for event in batch:
            try:
                reader.add(event)
            except _MALFORMED:
                malformed += 1
    pid, thread = reader.recorded or (reader.framework.pid, None)
    framework_offset = 0
    if reader.recorded or not reader.offsets:
        reader.framework.finish(reader.builders[pid], thread, events.beside)
        base = events.beside.get("baseTimeNanoseconds")
        if type(base) is int and 0 <= base < 2**61:
            framework_offset = base
    else:
        malformed += reader.strangers
    for pid, builder in reader.builders.items():
        process = builder.finish(file.path, pid, reader.offsets.get(pid, framework_offset))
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
        trace.warnings.append(
            f"{file.path}: {malformed} malformed or unknown events were left out."
        )
    if unended := len(reader.halves) + reader.framework.unended():
        trace.warnings.append(f"{file.path}: {unended} ranges never ended: left out.")
