"""Writes built-in traces with known times, in milliseconds."""

import itertools
import json
from pathlib import Path

MS = 1_000_000
_ids = itertools.count()


def span(name, start, end, tid=1, **fields):
    """The events of a push/pop range."""
    event = {"ph": "X", "name": name, "cat": "user", "tid": tid}
    return [{**event, "ts": start * 1000, "dur": (end - start) * 1000, **fields}]


def overlapping(name, start, end, cat="user", **args):
    """The events of a start/end range."""
    shared = {"name": name, "cat": cat, "id": next(_ids), "tid": 1}
    return [
        {"ph": "b", **shared, "ts": start * 1000, "args": args},
        {"ph": "e", **shared, "ts": end * 1000},
    ]


def step(number, start, end):
    return overlapping("step", start, end, "xprof_tags", step=number)


def write(path, *groups, rank=0, worker=False, pid=1, machine=None):
    """Write one process's trace. Each of `groups` is a list of events."""
    header = {"format": 1, "rank": rank, "host": "h", "backend": "nvtx", "worker": worker}
    events = [{"ph": "M", "name": "xprof_tags", "args": {**header, "epoch_offset_ns": 0}}]
    if machine:
        events.append({"ph": "M", "name": "xprof_tags machine", "args": machine})
    events += [*itertools.chain(*groups), *overlapping("window", 0, 1e7, "xprof_tags")]
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    path.write_text("[\n" + ",\n".join(json.dumps({"pid": pid, **e}) for e in events) + "\n]\n")
    return path


def loop(path, steps, **options):
    """Write a training loop. Each step maps tag names to durations, with None for untagged time."""
    groups, now = [], 1
    for number, tags in enumerate(steps):
        step_start = now
        for name, duration in tags.items():
            if name:
                groups.append(span(f"Iter-{number}-{name}", now, now + duration))
            now += duration
        groups.append(step(number, step_start, now))
    return write(path, *groups, **options)


def kineto(path, steps, kernel_ms, name="gemm_h16816"):
    """Steps of 10 ms, each with a `forward` that launches one kernel, as PyTorch writes them."""
    events = []
    for n in range(steps):
        correlated = {"args": {"correlation": n, "device": 0}}
        events += span(f"ProfilerStep#{n}", 10 * n, 10 * n + 10, cat="user_annotation")
        events += span("forward", 10 * n, 10 * n + 9, cat="user_annotation")
        events += span(
            "cudaLaunchKernel", 10 * n + 0.1, 10 * n + 0.2, cat="cuda_runtime", **correlated
        )
        events += span(name, 10 * n + 0.5, 10 * n + 0.5 + kernel_ms, 7, cat="kernel", **correlated)
    Path(path).write_text(json.dumps({"traceEvents": [{"pid": 1, **e} for e in events]}))
    return path
