"""Writes built-in traces with known times, in milliseconds."""

import itertools
import json
from pathlib import Path

MS = 1_000_000
_ids = itertools.count()


def span(name, start, end, tid=1, **fields):
    event = {"ph": "X", "name": name, "cat": "user", "tid": tid}
    return [{**event, "ts": start * 1000, "dur": (end - start) * 1000, **fields}]


def overlapping(name, start, end, cat="user", **args):
    shared = {"name": name, "cat": cat, "id": next(_ids), "tid": 1}
    return [
        {"ph": "b", **shared, "ts": start * 1000, "args": args},
        {"ph": "e", **shared, "ts": end * 1000},
    ]


def step(number, start, end):
    return overlapping("step", start, end, "xprof_tags", step=number)


def write(path, *groups, rank=0, worker=False, pid=1):
    facts = {"format": 1, "rank": rank, "host": "h", "backend": "nvtx", "worker": worker}
    events = [{"ph": "M", "name": "xprof_tags", "args": {**facts, "epoch_offset_ns": 0}}]
    events += [*itertools.chain(*groups), *overlapping("window", 0, 1e7, "xprof_tags")]
    path = Path(path)
    path.parent.mkdir(exist_ok=True)
    path.write_text("[\n" + ",\n".join(json.dumps({"pid": pid, **e}) for e in events) + "\n]\n")
    return path


def loop(path, steps, **facts):
    """`steps` has a dict for each step: its tags' durations, with None for untagged time."""
    groups, now = [], 1
    for number, tags in enumerate(steps):
        began = now
        for name, took in tags.items():
            groups += [span(f"Iter-{number}-{name}", now, now + took)] if name else []
            now += took
        groups.append(step(number, began, now))
    return write(path, *groups, **facts)
