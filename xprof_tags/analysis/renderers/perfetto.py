"""All ranks and workers as one trace for Perfetto, in the format of the built-in trace."""

from __future__ import annotations

import itertools
import json
from collections.abc import Iterator
from typing import Any, TextIO

from xprof_tags._base.names import DOMAIN, STEP, WINDOW
from xprof_tags.analysis.model import NONE, Names, Table
from xprof_tags.analysis.readers.chrome import FORMAT
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.summary import Summary
from xprof_tags.analysis.timeline import Timeline

_GPU_THREADS = 1 << 30


def render(summary: Summary, out: TextIO) -> None:
    timelines = [p.timeline for rank in summary.ranks for p in (*rank.trainers, *rank.workers)]
    tables = [table for timeline in timelines for table in _tables(timeline) if len(table)]
    zero = min((int(table.start.min()) for table in tables), default=0) // 1000 * 1000
    ids = itertools.count(1)
    out.write('{"traceEvents": [')
    comma = "\n"
    for pid, timeline in enumerate(timelines, 1):  # Two hosts may have used one pid.
        for event in _events(timeline, summary.trace.names, zero, ids):
            out.write(comma + json.dumps({"pid": pid, **event}, separators=(",", ":")))
            comma = ",\n"
    out.write("\n]}\n")


def _tables(timeline: Timeline) -> tuple[Table, ...]:
    process = timeline.process
    own = timeline.ranges, timeline.steps, timeline.kernels, timeline.operators
    return (*own, process.marks, process.windows)


def _rows(table: Table) -> Iterator[Any]:
    for at in range(0, len(table), 10_000):
        part = table.take(slice(at, at + 10_000))
        yield from zip(*(column.tolist() for column in part.columns()), strict=True)


def _events(timeline: Timeline, names: Names, zero: int, ids: Iterator[int]) -> Iterator[Data]:
    process = timeline.process

    def spanning(event: Data, start: int, end: int, overlaps: int = 0) -> Iterator[Data]:
        event["ts"] = (start - zero) / 1000
        if overlaps:
            event["id"] = next(ids)
            yield {"ph": "b", **event}
            yield {"ph": "e", **event, "ts": (end - zero) / 1000}
        else:
            yield {"ph": "X", **event, "dur": (end - start) / 1000}

    def tag(thread: int, name: int, step: int, color: int) -> Data:
        label = names[name] if step == NONE else f"Iter-{step}-{names[name]}"
        args = {} if color == NONE else {"args": {"color": f"#{color:06X}"}}
        return {"name": label, "cat": "user", "tid": thread, **args}

    facts = {key: getattr(process, key) or "" for key in ("host", "backend")}
    header = {"format": FORMAT, "rank": process.rank, "worker": process.worker, **facts}
    yield {"ph": "M", "name": DOMAIN, "args": {**header, "epoch_offset_ns": zero}}
    title = f"rank {process.rank}" + f" worker {process.pid}" * process.worker
    yield {"ph": "M", "name": "process_name", "args": {"name": title}}
    for start, end, thread, *label, overlaps in _rows(timeline.ranges):
        yield from spanning(tag(thread, *label), start, end, overlaps)
    for start, _, thread, *label, _ in _rows(process.marks):
        yield {"ph": "i", **tag(thread, *label), "ts": (start - zero) / 1000}
    for start, end, thread, *label, _ in _rows(timeline.operators):
        yield from spanning({**tag(thread, *label), "cat": "cpu_op"}, start, end)
    own = {
        WINDOW: process.windows,
        **({} if process.worker else {STEP: timeline.steps}),
    }
    for name, table in own.items():
        for start, end, thread, number in _rows(table):
            event = {"name": name, "cat": DOMAIN, "tid": thread, "args": {"step": number}}
            yield from spanning(event, start, end, overlaps=1)
    for start, end, _, name, _, device in _rows(timeline.kernels):  # Streams overlap.
        label = "CUDA graph" if name == NONE else names[name]
        event = {
            "name": f"GPU {device}",
            "cat": "gpu",
            "tid": _GPU_THREADS,
            "args": {"name": label},
        }
        yield from spanning(event, start, end, overlaps=1)
