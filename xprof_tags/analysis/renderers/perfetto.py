"""Writes all ranks and workers as one trace for Perfetto, in the built-in trace's format."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import Any, TextIO

from xprof_tags._base.names import DOMAIN, ERROR, MEASUREMENT, NOTES, STEP, STEP_MEASUREMENT, WINDOW
from xprof_tags.analysis.attribution import CUDA_GRAPH
from xprof_tags.analysis.model import NONE, EventTable, Names
from xprof_tags.analysis.readers.exports import MARKER
from xprof_tags.analysis.readers.trace_format import FORMAT, RANGE_KEYS, STEP_KEYS
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.summary import Summary
from xprof_tags.analysis.timeline import Timeline

#: A made-up thread id for GPU events, higher than any real one.
_GPU_THREAD_ID = 1 << 30
_ROWS_PER_CHUNK = 10_000


def render(summary: Summary, out: TextIO) -> None:
    timelines = summary.timelines
    tables = [table for timeline in timelines for table in _tables(timeline) if len(table)]
    # Times are written relative to the first event, rounded down to a whole microsecond.
    origin_ns = min((int(table.start.min()) for table in tables), default=0) // 1000 * 1000
    async_ids = itertools.count(1)
    out.write(f'{{"otherData": {{{MARKER}}}, "traceEvents": [')
    separator = "\n"
    # The processes are renumbered, because two hosts may have used the same pid.
    for pid, timeline in enumerate(timelines, 1):
        for event in _events(timeline, summary.trace.names, origin_ns, async_ids):
            out.write(separator + json.dumps({"pid": pid, **event}, separators=(",", ":")))
            separator = ",\n"
    out.write("\n]}\n")


def _tables(timeline: Timeline) -> tuple[EventTable, ...]:
    return (
        timeline.ranges,
        timeline.steps,
        timeline.kernels,
        timeline.operators,
        timeline.process.marks,
        timeline.process.windows,
    )


def _rows(table: EventTable) -> Iterator[Any]:
    """Yield each event as a tuple of Python integers, converting in chunks to save memory."""
    for offset in range(0, len(table), _ROWS_PER_CHUNK):
        chunk = table.take(slice(offset, offset + _ROWS_PER_CHUNK))
        yield from zip(*(column.tolist() for column in chunk.columns()), strict=True)


def _measurement_events(timeline: Timeline, origin_ns: int) -> Iterator[Data]:
    """Yield the measurements, notes and errors, so that a report on this file says the same."""
    process = timeline.process
    # The reader passes over the kernels in this file, which leaves it with host times.
    notes = {**vars(process.notes), "asynchronous": process.queues_work}
    if any(notes.values()):
        yield {"ph": "M", "name": NOTES, "args": {key: v for key, v in notes.items() if v}}
    for error in process.errors:
        args: Data = {"type": error.type, "step": error.step, "path": error.path}
        yield {"ph": "M", "name": ERROR, "args": args}
    for name, keys, table, look_up in (
        (MEASUREMENT, RANGE_KEYS, timeline.ranges, timeline.range_values),
        (STEP_MEASUREMENT, STEP_KEYS, timeline.steps, timeline.step_values),
    ):
        for key, quantity in keys.items():
            if quantity not in process.measurements:
                continue
            # Children come first, as in a recorded trace.
            columns = (table.thread, table.start - origin_ns, look_up(quantity))
            for thread, start, value in zip(
                *(each[::-1].tolist() for each in columns), strict=True
            ):
                if value != NONE:
                    args = {"start_ns": start, key: value}
                    yield {"ph": "M", "name": name, "tid": thread, "args": args}


def _events(
    timeline: Timeline, names: Names, origin_ns: int, async_ids: Iterator[int]
) -> Iterator[Data]:
    """Yield one process's Chrome trace events, without their `pid`."""
    process = timeline.process

    def range_events(fields: Data, start: int, end: int, is_async: bool) -> Iterator[Data]:
        fields["ts"] = (start - origin_ns) / 1000
        if is_async:
            fields["id"] = next(async_ids)
            yield {"ph": "b", **fields}
            yield {"ph": "e", **fields, "ts": (end - origin_ns) / 1000}
        else:
            yield {"ph": "X", **fields, "dur": (end - start) / 1000}

    def tag_fields(thread: int, name: int, step: int, color: int) -> Data:
        label = names[name] if step == NONE else f"Iter-{step}-{names[name]}"
        fields: Data = {"name": label, "cat": "user", "tid": thread}
        if color != NONE:
            fields["args"] = {"color": f"#{color:06X}"}
        return fields

    header = {
        "format": FORMAT,
        "rank": process.rank,
        "worker": process.worker,
        "host": process.host or "",
        "backend": process.backend or "",
        "epoch_offset_ns": origin_ns,
        "command": process.program or "",
    }
    yield {"ph": "M", "name": DOMAIN, "args": header}
    title = f"rank {process.rank}"
    if process.worker:
        title += f" worker {process.pid}"
    yield {"ph": "M", "name": "process_name", "args": {"name": title}}

    for start, end, thread, name, step, color, is_async in _rows(timeline.ranges):
        yield from range_events(tag_fields(thread, name, step, color), start, end, is_async)
    for start, _, thread, name, step, color, _ in _rows(process.marks):
        yield {"ph": "i", **tag_fields(thread, name, step, color), "ts": (start - origin_ns) / 1000}
    for start, end, thread, name, step, color, *_ in _rows(timeline.operators):
        fields = {**tag_fields(thread, name, step, color), "cat": "cpu_op"}
        yield from range_events(fields, start, end, is_async=False)

    library_tables = {WINDOW: process.windows}
    if not process.worker:  # A worker's steps are its trainer's, which writes them.
        library_tables[STEP] = timeline.steps
    for name, table in library_tables.items():
        for start, end, thread, number in _rows(table):
            fields = {"name": name, "cat": DOMAIN, "tid": thread, "args": {"step": number}}
            yield from range_events(fields, start, end, is_async=True)

    yield from _measurement_events(timeline, origin_ns)

    # Kernels are written as async events, because those on different streams overlap.
    for start, end, _, name, _, device in _rows(timeline.kernels):
        fields = {
            "name": f"GPU {device}",
            "cat": "gpu",
            "tid": _GPU_THREAD_ID,
            "args": {"name": CUDA_GRAPH if name == NONE else names[name]},
        }
        yield from range_events(fields, start, end, is_async=True)
