"""Keeps one view of each window, where several recorders or copies hold the same one."""

from __future__ import annotations

from collections import defaultdict

from xprof_tags.analysis.model import Process

#: The later, the more it knows: operators, then kernels.
_SOURCES = ("trace", "framework", "nsys")


def one_each(processes: list[Process]) -> list[Process]:
    kept: dict[int, list[tuple[Process, int, int]]] = defaultdict(list)
    for process in sorted(processes, key=_worth, reverse=True):
        start, end = _span(process)
        twin = next((o[0] for o in kept[process.pid] if _same(process, start, end, *o)), None)
        if twin is None:
            kept[process.pid].append((process, start, end))
        else:
            for fact in ("host", "backend", "machine"):
                setattr(twin, fact, getattr(twin, fact) or getattr(process, fact))
    chosen = {id(process) for views in kept.values() for process, _, _ in views}
    return [process for process in processes if id(process) in chosen]


def _worth(process: Process) -> tuple[bool, bool, int]:
    source = _SOURCES.index(process.source)
    # nsys loses a worker's last ranges.
    return len(process.steps) > 0, not process.cut_short, -source if process.worker else source


def _span(process: Process) -> tuple[int, int]:
    tables = [t for t in (process.windows, process.ranges, process.kernels) if len(t)][:1]
    return (int(tables[0].start.min()), int(tables[0].end.max())) if tables else (0, 0)


def _same(one: Process, start: int, end: int, other: Process, since: int, until: int) -> bool:
    if one.path == other.path or (one.host and other.host and one.host != other.host):
        return False
    if one.source == other.source:  # a copy, or a report and its export
        return (start, end, one.rank, one.worker) == (since, until, other.rank, other.worker)
    shared = min(end, until) - max(start, since)
    return 2 * shared > min(end - start, until - since)
