"""Writes built-in traces with known times, in milliseconds."""

import itertools
import json
from pathlib import Path

MS = 1_000_000
MIB = 1 << 20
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


def write(
    path, *groups, rank=0, worker=False, pid=1, machine=None, window=(0, 1e7), epoch_ms=0, **facts
):
    """Write one process's trace. Each of `groups` is a list of events."""
    header = {"format": 1, "rank": rank, "host": "h", "backend": "nvtx", "worker": worker}
    events = [
        {
            "ph": "M",
            "name": "xprof_tags",
            "args": {**header, "epoch_offset_ns": epoch_ms * MS, **facts},
        }
    ]
    if machine:
        events.append({"ph": "M", "name": "xprof_tags machine", "args": machine})
    events += [*itertools.chain(*groups), *overlapping("window", *window, "xprof_tags")]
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


def line(name, tid=1, **args):
    """A line of measurements, notes or an error."""
    return [{"ph": "M", "name": f"xprof_tags {name}", "tid": tid, "args": args}]


def measurement(start, tid=1, of="measurement", **values):
    """The line for the range that began at `start`, without the values that are None."""
    values = {key: round(value) for key, value in values.items() if value is not None}
    return line(of, tid, start_ns=round(start * MS), **values)


def timed_loop(path, steps, *groups, **options):
    """Write a loop with device times. Each step maps tags to a host and a device time.

    The name None stands for untagged time, and a device time of None for a missing measurement.
    """
    events, now = [], 1
    for number, tags in enumerate(steps):
        step_start = now
        for name, (host, device) in tags.items():
            if name:
                events += span(name, now, now + host)
                events += measurement(now, device_ns=device and device * MS)
            now += host
        step_ns = sum(device or 0 for _, device in tags.values()) * MS
        events += step(number, step_start, now)
        events += measurement(step_start, of="step measurement", device_ns=step_ns)
    return write(path, line("notes", device_time=True), events, *groups, **options)


def memory_loop(path, steps, *groups, kind="allocator", **options):
    """Write a loop with memory. Each step maps tags to the MiB that they leave allocated.

    A tag with children maps to a dictionary of them, and the name None stands for untagged code.
    """
    events, now, used, peak = [], 1, 500 * MIB, 0

    def add(tags):
        nonlocal now, used, peak
        for name, change in tags.items():
            start, used_before, peak_before = now, used, peak
            now += 1
            if isinstance(change, dict):
                add(change)
            else:
                used += round(change * MIB)
                peak = max(peak, used)
            if name:
                new_peak = peak if peak > peak_before else None
                values = {"memory_net_bytes": used - used_before, "memory_peak_bytes": new_peak}
                events.extend(span(name, start, now) + measurement(start, **values))

    for number, tags in enumerate(steps):
        step_start = now
        add(tags)
        events += step(number, step_start, now)
        events += measurement(step_start, of="step measurement", memory_bytes=used)
    return write(path, line("notes", memory=kind), events, *groups, **options)


def annotation(name, start, end, tid=1):
    """A user's range in a PyTorch trace."""
    return span(name, start, end, tid, cat="user_annotation")


def work(name, launch, start, end, tid=1, cat="kernel", device=0, launch_cat="cuda_runtime"):
    """A kernel or a copy in a PyTorch trace, and its launch unless that is None."""
    args = {"correlation": next(_ids), "device": device}
    events = span(name, start, end, 7, cat=cat, args=args, pid=device)
    if launch is not None:
        events += span("launch", launch, launch + 0.001, tid, cat=launch_cat, args=args)
    return events


def profile(path, *groups):
    """Write a framework profiler's trace."""
    events = [{"pid": 9, **event} for event in itertools.chain(*groups)]
    Path(path).write_text(json.dumps({"traceEvents": events}))
    return path


def kineto(path, steps, kernel_ms, name="gemm_h16816"):
    """Steps of 10 ms, each with a `forward` that launches one kernel, as PyTorch writes them."""
    events = []
    for n in range(steps):
        events += annotation(f"ProfilerStep#{n}", 10 * n, 10 * n + 10)
        events += annotation("forward", 10 * n, 10 * n + 9)
        events += work(name, 10 * n + 0.1, 10 * n + 0.5, 10 * n + 0.5 + kernel_ms)
    return profile(path, events)


def table_lines(out):
    """The lines of the first table of tags in a report, without its headings."""
    lines = out.splitlines()
    first = next(index for index, line in enumerate(lines) if line.startswith("tag "))
    return list(itertools.takewhile(bool, lines[first + 1 :]))
