"""Reads traces in the Chrome trace event format.

This module handles the events that xprof_tags writes, both in the built-in trace and in a
framework profiler's trace. It passes all other events on to `frameworks`.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from itertools import compress
from typing import Any

from xprof_tags._base import names
from xprof_tags.analysis.model import NONE, MachineState, RunFacts, Trace, TraceError
from xprof_tags.analysis.model.text import pluralize
from xprof_tags.analysis.read import device_events, frameworks, totals
from xprof_tags.analysis.read.builder import ProcessBuilder, append_rows
from xprof_tags.analysis.read.causes import CauseLines
from xprof_tags.analysis.read.events import (
    DECODE_ERRORS,
    Event,
    TimedEvents,
    arg_values,
    group_by_kind,
    parse_id,
    split_by_pid,
    to_integers,
)
from xprof_tags.analysis.read.files import InputFile
from xprof_tags.analysis.read.json_events import JsonEventStream
from xprof_tags.analysis.read.measurements import MeasurementLines

#: `--format perfetto` writes these categories for display only. They are skipped with no warning.
_DISPLAY_ONLY_CATEGORIES = ("cpu_op", "gpu")
_MAX_WORLD_SIZE = 1 << 20
_OWN_CATEGORIES = ("user", names.DOMAIN)
#: What a metadata event with a missing or ill-typed field can raise.
_MALFORMED_EVENT_ERRORS = (
    AttributeError,
    KeyError,
    TypeError,
    OverflowError,
    *DECODE_ERRORS,
)


def _kind_of(event_type: str | None, category: str | None) -> tuple[str | None, str | None]:
    """Return an event type and a category that stand for all those that are read together."""
    if event_type == "M":
        return "M", None
    if category not in _OWN_CATEGORIES:
        return frameworks.kind_of(event_type, category)
    return {"e": "b", "I": "i"}.get(event_type or "", event_type), category


def _parse_color(color: Any) -> int:
    return _parse_color_text(color) if isinstance(color, str) else NONE


@lru_cache(1024)
def _parse_color_text(color: str) -> int:
    with suppress(ValueError):
        if color[:1] == "#":
            return int(color[1:], 16) & 0xFFFFFF
    return NONE


def _parse_step(number: Any) -> int:
    with suppress(TypeError, ValueError, OverflowError):
        if abs(int(number)) < 2**63:
            return int(number)
    return NONE


def _parse_run(header: dict[str, Any]) -> RunFacts:
    size, main_pid = (header.get(key) for key in ("world_size", "main_pid"))
    return RunFacts(
        names.text(header.get("run_id") or "") or None,
        size if type(size) is int and 0 < size <= _MAX_WORLD_SIZE else None,
        tuple(range(*span) for span in header.get("recorded_ranks") or ()),
        main_pid if type(main_pid) is int else None,
    )


class _EventCollector:
    """Sorts the events of one file into a builder for each process."""

    def __init__(self, path: str, trace: Trace) -> None:
        self.path = path
        self.trace = trace
        self.builders: dict[int, ProcessBuilder] = defaultdict(ProcessBuilder)
        self.measurements: dict[int, MeasurementLines] = defaultdict(MeasurementLines)
        self.causes: dict[int, CauseLines] = defaultdict(CauseLines)
        self.totals: dict[int, totals.TotalsLines] = defaultdict(totals.TotalsLines)
        #: By pid, for each process that has a header from xprof_tags.
        self.epoch_offsets: dict[int, int] = {}
        #: Async begin or end events whose other half has not been seen yet.
        self.unpaired: dict[tuple[Any, ...], Event] = {}
        self.framework = frameworks.FrameworkEvents(trace.names)
        self.malformed_count = 0
        #: How many events would be out of place in a built-in trace.
        self.foreign_count = 0
        #: The pid and the training thread, if xprof_tags ran a framework's profiler for this file.
        self.profiled_thread: tuple[int, int] | None = None

    def add(self, batch: list[Event]) -> None:
        for (event_type, category), events in group_by_kind(batch, _kind_of).items():
            if event_type == "M":
                self._add_metadata(events)
            elif category not in _OWN_CATEGORIES:
                self.framework.add(event_type, category, events)
                self.foreign_count += len(
                    [event for event in events if event.cat not in _DISPLAY_ONLY_CATEGORIES]
                )
            elif event_type in ("X", "b", "i"):
                for pid, timed in self._time(event_type, events).by_pid():
                    builder = self.builders[pid]
                    if category == names.DOMAIN and event_type == "X":
                        self.malformed_count += self.causes[pid].add_pauses(timed)
                    if category == names.DOMAIN:
                        self._add_library_events(builder, timed, are_marks=event_type == "i")
                    else:
                        rows = builder.marks if event_type == "i" else builder.ranges
                        self._add_tags(rows, timed, is_async=event_type == "b")

    def _time(self, event_type: str, events: list[Event]) -> TimedEvents:
        if event_type == "X":
            timed = TimedEvents.from_complete(events)
        else:
            events, ends = self._pair(events) if event_type == "b" else (events, events)
            timed = TimedEvents.from_pairs(events, ends)
        self.malformed_count += len(events) - len(timed)
        return timed

    def _pair(self, events: list[Event]) -> tuple[list[Event], list[Event]]:
        """Return the begin and end events of the ranges that these events complete."""
        begins, ends, unpaired = [], [], self.unpaired
        for event in events:
            key = (event.pid, event.cat, event.id)
            other = unpaired.pop(key, None)
            if event.id is None:
                self.malformed_count += 1
            elif other is None:
                unpaired[key] = event
            elif event.ph == "e":
                begins.append(other)
                ends.append(event)
            else:  # The halves may come in either order, if another tool has sorted the file.
                begins.append(event)
                ends.append(other)
        return begins, ends

    def _add_tags(self, rows: array[int], tags: TimedEvents, is_async: bool) -> None:
        name, step = self.trace.names.add_tags(tags.names)
        color = to_integers(arg_values(tags.events, "color")[0], _parse_color)
        append_rows(rows, tags.start, tags.end, tags.threads(), name, step, color, is_async)

    def _add_library_events(
        self, builder: ProcessBuilder, timed: TimedEvents, are_marks: bool
    ) -> None:
        def named(name: str) -> TimedEvents:
            return timed.take(map(name.__eq__, timed.names))

        if are_marks:
            values = to_integers(arg_values(timed.events, "value")[0], _parse_step).clip(0, 2**53)
            builder.own_marks += zip(
                timed.names, timed.start.tolist(), values.tolist(), strict=True
            )
            return
        if names.WINDOW in timed.names:
            windows = named(names.WINDOW)
            append_rows(builder.windows, windows.start, windows.end, windows.threads())
        steps = named(names.STEP)
        number = to_integers(arg_values(steps.events, "step")[0], _parse_step)
        self.malformed_count += int((number == NONE).sum())
        steps, number = steps.take(number != NONE), number[number != NONE]
        append_rows(builder.steps, steps.start, steps.end, steps.threads(), number)

    def _add_metadata(self, events: list[Event]) -> None:
        by_name = defaultdict(list)
        for event in events:
            by_name[event.name].append(event)
        for name, lines in by_name.items():
            if name in (names.MEASUREMENT, names.STEP_MEASUREMENT):
                for pid, mask in split_by_pid(lines):
                    of_process = list(compress(lines, mask.tolist()))
                    self.malformed_count += self.measurements[pid].add_values(name, of_process)
                continue
            for event in lines:
                try:
                    self._add_fact(event)
                except _MALFORMED_EVENT_ERRORS:
                    self.malformed_count += 1

    def _add_fact(self, event: Event) -> None:
        """Read a metadata event of a kind that a process has few of."""
        pid = parse_id(event.pid)
        if event.name == names.DOMAIN:
            self._add_header(pid, event.parse_args())
        elif event.name == names.NOTES:
            self.measurements[pid].add_notes(event.parse_args())
        elif event.name == names.SAMPLES:
            self.causes[pid].add_samples(event)
        elif event.name == names.LINE:
            self.causes[pid].add_line(event)
        elif event.name == names.HANG:
            self.causes[pid].add_hang(event)
        elif event.name in totals.LINE_NAMES:
            self.totals[pid].add(event)
        elif event.name == names.WAIT:
            self.measurements[pid].add_wait(event.parse_args())
        elif event.name == names.ERROR:
            self.measurements[pid].add_error(event.parse_args())
        elif event.name == names.MACHINE:
            args = event.parse_args()
            figures = {key: float(args[key]) for key in MachineState._fields if key in args}
            self.builders[pid].metadata["machine"] = MachineState(**figures)
        else:
            self.framework.add_metadata(event)

    def _add_header(self, pid: int, header: dict[str, Any]) -> None:
        if int(header["format"]) > names.THINNED_FORMAT:
            raise TraceError(
                f"{self.path}: The trace has format {int(header['format'])}, but this release "
                f"only reads formats up to {names.THINNED_FORMAT}. Upgrade xprof-tags."
            )
        self.totals[pid].is_thinned |= int(header["format"]) == names.THINNED_FORMAT
        self.builders[pid].metadata.update(
            rank=parse_id(int(header["rank"])),
            worker=header["worker"] is True,
            host=names.text(header["host"]) or None,
            backend=names.text(header["backend"]) or None,
            command=names.text(header.get("command", "")) or None,
            token=names.text(header.get("process_token", "")) or None,
            run=_parse_run(header),
            has_rank=header.get("has_rank") is not False,
            cut_short=header.get("cut_short") is not False,  # Only an export knows it by now.
            has_header=True,
        )
        epoch_offset = int(header["epoch_offset_ns"]) // 1000 * 1000
        if abs(epoch_offset) >= 2**61:
            raise OverflowError("The time is out of range.")
        self.epoch_offsets[pid] = epoch_offset
        if "thread" in header:
            self.profiled_thread = pid, parse_id(header["thread"])
            self.framework.set_user_tags(header["tags"])


def read(file: InputFile, trace: Trace) -> None:
    collector, stream = _EventCollector(file.path, trace), JsonEventStream(file)
    for batch in stream:
        collector.add(batch)

    skipped_count = stream.skipped_count + collector.malformed_count
    framework_offset = 0
    is_built_in_trace = collector.epoch_offsets and not collector.profiled_thread
    if is_built_in_trace:
        skipped_count += collector.foreign_count
    else:
        skipped_count += collector.framework.malformed_count
        collector.framework.finish(collector.builders, collector.profiled_thread, stream.metadata)
        base_time = stream.metadata.get("baseTimeNanoseconds")
        if type(base_time) is int and 0 <= base_time < 2**61:
            framework_offset = base_time

    skipped_count += _add_processes(collector, framework_offset)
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


def read_skimmed(path: str, events: list[Event], trace: Trace) -> None:
    """Read a few lines of a built-in trace. Its totals repeat what the other lines have noted."""
    collector = _EventCollector(path, trace)
    collector.add(events)
    _add_processes(collector, 0)
    for process in trace.processes:
        for last in process.totals[-1:]:
            (notes := MeasurementLines()).add_notes(last.notes)
            process.notes, process.backend = notes.notes, names.text(last.backend)


def _add_processes(collector: _EventCollector, framework_offset: int) -> int:
    """Returns how many more lines have turned out to be malformed."""
    malformed_count = 0
    for pid, builder in collector.builders.items():
        epoch_offset = collector.epoch_offsets.get(pid, framework_offset)
        process = builder.finish(collector.path, pid, epoch_offset)
        if pid in collector.measurements:
            collector.measurements[pid].finish(process, epoch_offset)
        if pid in collector.causes:
            process.causes = collector.causes[pid].finish(epoch_offset)
        if pid in collector.totals:
            malformed_count += collector.totals[pid].finish(process, epoch_offset)
        device_events.drop_bad_times(process, epoch_offset, collector.trace)
        # A main process writes the window's event when the window closes.
        process.cut_short &= not process.worker and not len(process.windows)
        collector.trace.processes.append(process)
    return malformed_count
