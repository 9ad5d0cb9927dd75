"""Reads traces in the Chrome trace event format.

This module handles the events that xprof_tags writes, both in the built-in trace and in a
framework profiler's trace. It passes all other events on to `frameworks`.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from xprof_tags._base import names
from xprof_tags.analysis.model import NONE, MachineState, ProcessBuilder, Trace, TraceError
from xprof_tags.analysis.readers import device_events
from xprof_tags.analysis.readers.files import InputFile
from xprof_tags.analysis.readers.frameworks import Event, FrameworkEvents, parse_id, to_nanoseconds
from xprof_tags.analysis.readers.json_events import JsonEventStream
from xprof_tags.analysis.readers.measurements import LINE_NAMES, MeasurementLines
from xprof_tags.analysis.text import pluralize

#: The newest format of the built-in trace that this release reads.
FORMAT = 1
#: `--format perfetto` writes these categories for display only. They are skipped with no warning.
_DISPLAY_ONLY_CATEGORIES = ("cpu_op", "gpu")
#: What an event with a missing or ill-typed field can raise.
_MALFORMED_EVENT_ERRORS = (AttributeError, KeyError, TypeError, ValueError, OverflowError)


def _color(event: Event) -> int:
    args = event.get("args")
    color = args.get("color") if isinstance(args, dict) else None
    if isinstance(color, str) and color[:1] == "#":
        return int(color[1:], 16) & 0xFFFFFF
    return NONE


class _EventCollector:
    """Sorts the events of one file into a builder for each process."""

    def __init__(self, path: str, trace: Trace) -> None:
        self.path = path
        self.trace = trace
        self.builders: dict[int, ProcessBuilder] = defaultdict(ProcessBuilder)
        self.measurements: dict[int, MeasurementLines] = defaultdict(MeasurementLines)
        #: By pid, for each process that has a header from xprof_tags.
        self.epoch_offsets: dict[int, int] = {}
        #: Async begin or end events whose other half has not been seen yet.
        self.unpaired: dict[tuple[Any, ...], Event] = {}
        self.framework = FrameworkEvents(trace.names)
        #: How many events would be out of place in a built-in trace.
        self.foreign_count = 0
        #: The pid and the training thread, if xprof_tags ran a framework's profiler for this file.
        self.profiled_thread: tuple[int, int] | None = None

    def add(self, event: Event) -> None:
        event_type = event.get("ph")
        if event_type != "M" and event.get("cat") not in ("user", names.DOMAIN):
            self.framework.add(event)
            if event.get("cat") not in _DISPLAY_ONLY_CATEGORIES:
                self.foreign_count += 1
        elif event_type == "X":
            start = to_nanoseconds(event["ts"])
            self._add_range(event, start, start + to_nanoseconds(event["dur"]), is_async=False)
        elif event_type in ("b", "e"):
            key = (event.get("pid"), event.get("cat"), event["id"])
            other = self.unpaired.pop(key, None)
            if other is None:
                self.unpaired[key] = event
            else:  # The halves may come in either order, if another tool has sorted the file.
                first, last = (other, event) if event_type == "e" else (event, other)
                start, end = to_nanoseconds(first["ts"]), to_nanoseconds(last["ts"])
                self._add_range(first, start, end, is_async=True)
        elif event_type in ("i", "I"):
            self._add_mark(event, to_nanoseconds(event["ts"]))
        elif event_type == "M" and event.get("name") in LINE_NAMES:
            self.measurements[parse_id(event.get("pid"))].add(event)
        elif event_type == "M" and event.get("name") == names.DOMAIN:
            self._add_header(parse_id(event.get("pid")), event["args"])
        elif event_type == "M" and event.get("name") == names.MACHINE:
            machine = MachineState(*(float(event["args"][key]) for key in MachineState._fields))
            self.builders[parse_id(event.get("pid"))].metadata["machine"] = machine
        elif event_type == "M":
            self.framework.add_metadata(event)

    def _add_range(self, event: Event, start: int, end: int, is_async: bool) -> None:
        if end < start:
            raise ValueError("The range ends before it starts.")
        name, thread = str(event["name"]), parse_id(event.get("tid"))
        builder = self.builders[parse_id(event.get("pid"))]
        if event.get("cat") != names.DOMAIN:
            name_index, step = self.trace.names.add_tag(name)
            builder.ranges.extend((start, end, thread, name_index, step, _color(event), is_async))
        elif name == names.STEP:
            # Unlike `extend`, `fromlist` adds nothing if the step number is out of range.
            builder.steps.fromlist([start, end, thread, int(event["args"]["step"])])
        elif name == names.WINDOW:
            builder.windows.extend((start, end, thread, 0))

    def _add_mark(self, event: Event, time: int) -> None:
        category, name = event.get("cat"), str(event["name"])
        if category == "user":
            thread = parse_id(event.get("tid"))
            name_index, step = self.trace.names.add_tag(name)
            builder = self.builders[parse_id(event.get("pid"))]
            builder.marks.extend((time, time, thread, name_index, step, _color(event), 0))
        elif category == names.DOMAIN and name == names.EMPTY_FETCH:
            self.builders[parse_id(event.get("pid"))].empty_fetches.append(time)

    def _add_header(self, pid: int, header: Event) -> None:
        if int(header["format"]) > FORMAT:
            raise TraceError(
                f"{self.path}: The trace has format {int(header['format'])}, but this release "
                f"only reads formats up to {FORMAT}. Upgrade xprof-tags."
            )
        self.builders[pid].metadata.update(
            rank=parse_id(int(header["rank"])),
            worker=header["worker"] is True,
            host=names.text(header["host"]) or None,
            backend=names.text(header["backend"]) or None,
            command=names.text(header.get("command", "")) or None,
            has_rank=True,
            has_header=True,
        )
        self.epoch_offsets[pid] = to_nanoseconds(int(header["epoch_offset_ns"]) // 1000)
        if "thread" in header:
            self.profiled_thread = pid, parse_id(header["thread"])
            self.framework.set_user_tags(header["tags"])


def read(file: InputFile, trace: Trace) -> None:
    collector, stream = _EventCollector(file.path, trace), JsonEventStream(file)
    skipped_count = 0
    for batch in stream:
        for event in batch:
            try:
                collector.add(event)
            except _MALFORMED_EVENT_ERRORS:
                skipped_count += 1

    skipped_count += stream.skipped_count
    framework_offset = 0
    is_built_in_trace = collector.epoch_offsets and not collector.profiled_thread
    if is_built_in_trace:
        skipped_count += collector.foreign_count
    else:
        pid, training_thread = collector.profiled_thread or (collector.framework.pid, None)
        collector.framework.finish(collector.builders[pid], training_thread, stream.metadata)
        base_time = stream.metadata.get("baseTimeNanoseconds")
        if type(base_time) is int and 0 <= base_time < 2**61:
            framework_offset = base_time

    for pid, builder in collector.builders.items():
        epoch_offset = collector.epoch_offsets.get(pid, framework_offset)
        process = builder.finish(file.path, pid, epoch_offset)
        if is_built_in_trace:
            process.boot_time = epoch_offset
        if pid in collector.measurements:
            collector.measurements[pid].finish(process, epoch_offset)
        device_events.drop_bad_times(process, epoch_offset, trace)
        # A trainer writes the window's event when the window closes.
        process.cut_short = process.has_header and not process.worker and not len(process.windows)
        trace.processes.append(process)
        if process.cut_short:
            trace.warnings.append(
                f"{file.path}: Rank {process.rank} never closed its window, so it was killed or "
                "is still running. The report covers the steps that it completed."
            )
    device_events.warn_of_unread(file.path, collector.framework.unread_device_events, trace)
    if stream.truncated:
        trace.warnings.append(
            f"{file.path}: The file ends in the middle of an event. It was read up to that point."
        )
    if skipped_count:
        skipped = pluralize(skipped_count, "malformed or unknown event")
        trace.warnings.append(f"{file.path}: The report leaves out {skipped}.")
    if unended_count := len(collector.unpaired) + collector.framework.count_unended():
        unended = pluralize(unended_count, "range")
        trace.warnings.append(f"{file.path}: The report leaves out {unended} that never ended.")
