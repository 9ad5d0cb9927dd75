"""Writes all ranks and workers as one trace for Perfetto, in the built-in trace's format."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import Any, TextIO

import numpy as np

from xprof_tags._base.names import (
    DOMAIN,
    ERROR,
    FORMAT,
    GC,
    LINE,
    MEASUREMENT,
    NOTES,
    RECOMPILE,
    SAMPLES,
    STEP,
    STEP_MEASUREMENT,
    WINDOW,
)
from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.measure.attribution import CUDA_GRAPH
from xprof_tags.analysis.model import NONE, EventTable, Names, Process, Samples
from xprof_tags.analysis.model.metrics import PARTS_OF_A_UNIT
from xprof_tags.analysis.read.exports import MARKER
from xprof_tags.analysis.render.report_json import Data

#: A made-up thread id for GPU events, higher than any real one.
_GPU_THREAD_ID = 1 << 30
_ROWS_PER_CHUNK = 10_000


def render(report: Report, out: TextIO) -> None:
    processes = report.trace.processes
    tables = [table for process in processes for table in _tables(process) if len(table)]
    # Times are written relative to the first event, rounded down to a whole microsecond.
    origin_ns = min((int(table.start.min()) for table in tables), default=0) // 1000 * 1000
    async_ids = itertools.count(1)
    out.write(f'{{"otherData": {{{MARKER}}}, "traceEvents": [')
    separator = "\n"
    # The processes are renumbered, because two hosts may have used the same pid.
    keys = [each if each.worker else each.main_id for each in processes]
    pids = {key: pid for pid, key in enumerate(dict.fromkeys(keys), 1)}
    for process, pid in zip(processes, map(pids.get, keys), strict=True):
        header = _header(process, pids.get(process.main_id), origin_ns)
        events = _events(process, report.trace.names, origin_ns, async_ids)
        for event in itertools.chain(header, events):
            out.write(separator + json.dumps({"pid": pid, **event}, separators=(",", ":")))
            separator = ",\n"
    out.write("\n]}\n")


def _tables(each: Process) -> tuple[EventTable, ...]:
    return each.ranges, each.steps, each.kernels, each.operators, each.marks, each.windows


def _header(process: Process, main_pid: int | None, origin_ns: int) -> Iterator[Data]:
    header = {
        "format": FORMAT,
        "rank": process.rank,
        "worker": process.worker,
        "host": process.host or "",
        "backend": process.backend or "",
        "epoch_offset_ns": origin_ns,
        "command": process.program or "",
        "has_rank": process.has_rank,
        "cut_short": process.cut_short,
        "run_id": process.run.id,
        "main_pid": main_pid if process.worker else None,
    }
    yield {"ph": "M", "name": DOMAIN, "args": header}
    title = f"rank {process.rank}" + f" worker {process.pid}" * process.worker
    yield {"ph": "M", "name": "process_name", "args": {"name": title}}


def _rows(table: EventTable) -> Iterator[Any]:
    """Yield each event as a tuple of Python integers, converting in chunks to save memory."""
    for offset in range(0, len(table), _ROWS_PER_CHUNK):
        chunk = table.take(slice(offset, offset + _ROWS_PER_CHUNK))
        yield from zip(*(column.tolist() for column in chunk.columns()), strict=True)


def _measurement_events(process: Process, origin_ns: int) -> Iterator[Data]:
    """Yield the measurements, notes and errors, so that a report on this file says the same."""
    # The reader passes over the kernels in this file, which leaves it with host times.
    notes = {
        **vars(process.notes),
        "asynchronous": process.queues_work,
        "thinned": process.is_thinned,
    }
    if any(notes.values()):
        yield {"ph": "M", "name": NOTES, "args": {key: v for key, v in notes.items() if v}}
    for error in process.errors:
        args: Data = {"type": error.type, "step": error.step, "path": error.path}
        yield {"ph": "M", "name": ERROR, "args": args}
    for metric in process.measurements:
        name, table = (
            (STEP_MEASUREMENT, process.steps) if metric.of_step else (MEASUREMENT, process.ranges)
        )
        values = process.step_values(metric) if metric.of_step else process.range_values(metric)
        # Children come first, as in a recorded trace.
        columns = (each[::-1].tolist() for each in (table.thread, table.start - origin_ns, values))
        for thread, start, value in zip(*columns, strict=True):
            if value != NONE:
                work = metric.unit and {metric.unit: value / PARTS_OF_A_UNIT}
                args = {"start_ns": start, metric.key: work or value}
                yield {"ph": "M", "name": name, "tid": thread, "args": args}


def _sample_events(samples: Samples, origin_ns: int) -> Iterator[Data]:
    for number, (line, call, caller, in_loader, holds_gil) in enumerate(samples.stacks):
        facts = {
            "call": call,
            "caller": caller and caller._asdict(),
            "loader": in_loader,
            "gil": holds_gil,
        }
        yield {"ph": "M", "name": LINE, "args": {"id": number, **line._asdict(), **facts}}
    rows = np.column_stack([(samples.time - origin_ns) // 1000, samples.source, samples.stack])
    for thread in np.unique(samples.thread).tolist():
        of_thread = rows[samples.thread == thread]
        for first in range(0, len(of_thread), _ROWS_PER_CHUNK):
            args = {"start_ns": 0, "samples": of_thread[first:][:_ROWS_PER_CHUNK].ravel().tolist()}
            yield {"ph": "M", "name": SAMPLES, "tid": thread, "args": args}


def _events(
    process: Process, names: Names, origin_ns: int, async_ids: Iterator[int]
) -> Iterator[Data]:
    """Yield one process's Chrome trace events, without their `pid`."""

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

    for start, end, thread, name, step, color, is_async in _rows(process.ranges):
        yield from range_events(tag_fields(thread, name, step, color), start, end, is_async)
    for start, _, thread, name, step, color, _ in _rows(process.marks):
        yield {"ph": "i", **tag_fields(thread, name, step, color), "ts": (start - origin_ns) / 1000}
    for start, end, thread, name, step, color, *_ in _rows(process.operators):
        fields = {**tag_fields(thread, name, step, color), "cat": "cpu_op"}
        yield from range_events(fields, start, end, is_async=False)

    for start, end, thread in _rows(process.windows):
        fields = {"name": WINDOW, "cat": DOMAIN, "tid": thread}
        yield from range_events(fields, start, end, is_async=True)
    for start, end, thread, number, *_ in () if process.worker else _rows(process.steps):
        fields = {"name": STEP, "cat": DOMAIN, "tid": thread, "args": {"step": number}}
        yield from range_events(fields, start, end, is_async=True)

    yield from _measurement_events(process, origin_ns)
    if (causes := process.causes) is not None:
        yield from _sample_events(causes.samples, origin_ns)
        for start, end, thread in _rows(causes.collections):
            yield from range_events({"name": GC, "cat": DOMAIN, "tid": thread}, start, end, False)
        for recompile in causes.recompiles:
            start, end, *_ = recompile
            args = dict(list(recompile._asdict().items())[2:])
            fields = {
                "name": RECOMPILE,
                "cat": DOMAIN,
                "tid": process.training_thread,
                "args": args,
            }
            yield from range_events(fields, start, end, is_async=False)

    # Kernels are written as async events, because those on different streams overlap.
    for start, end, _, name, _, device, _ in _rows(process.kernels):
        fields = {
            "name": f"GPU {device}",
            "cat": "gpu",
            "tid": _GPU_THREAD_ID,
            "args": {"name": CUDA_GRAPH if name == NONE else names[name]},
        }
        yield from range_events(fields, start, end, is_async=True)
