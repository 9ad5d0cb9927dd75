"""Keeps one view of each window, where several recorders or copies hold the same one.

A view is what one file holds of one process. `run` writes the built-in trace beside every nsys
capture, so most windows have two. The view that is kept borrows what only the others have.
"""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

from xprof_tags.analysis.model import Process
from xprof_tags.analysis.readers import borrowing

#: From the least to the most informative: a framework adds operators, and nsys adds kernels.
_SOURCES = ("trace", "framework", "nsys")
#: nsys has its own clock. Without some slack, two views of a very short range might not overlap.
_NSYS_CLOCK_SLACK_NS = 1_000_000


class _View(NamedTuple):
    process: Process
    start: int
    end: int


def one_each(processes: list[Process]) -> list[Process]:
    """The best view of each window, in the order given."""
    kept: dict[int, list[_View]] = defaultdict(list)
    lenders: dict[int, list[_View]] = defaultdict(list)
    for process in sorted(processes, key=_quality, reverse=True):
        view = _View(process, *_span(process))
        better = next((other for other in kept[process.pid] if _replaces(other, view)), None)
        if better is None:
            kept[process.pid].append(view)
            continue
        # Only the library's own files have these.
        for fact in ("host", "backend", "command", "machine"):
            setattr(better.process, fact, getattr(better.process, fact) or getattr(process, fact))
        borrowing.take_errors(better.process, process)
        is_copy = any(
            _replaces(other, view) for other in lenders[process.pid] if _alike(other, view)
        )
        if not is_copy and not _alike(better, view) and _overlap_ns(better, view) > 0:
            borrowing.take_details(better.process, process)
            lenders[process.pid].append(view)
    chosen = {id(view.process) for views in kept.values() for view in views}
    return [process for process in processes if id(process) in chosen]


def _is_whole(process: Process) -> bool:
    # A capture that began inside the window holds steps, but not the window's own range.
    began_late = process.source == "nsys" and len(process.steps) and not len(process.windows)
    return not (process.cut_short or began_late)


def _quality(process: Process) -> tuple[bool, bool, bool, bool, int]:
    has_steps, has_ranges = len(process.steps) > 0, len(process.ranges) > 0
    is_whole = _is_whole(process)
    source = _SOURCES.index(process.source)
    if process.worker:  # nsys loses a worker's last ranges.
        return has_steps, has_ranges, False, is_whole, -source
    # Part of a window with its kernels says more than all of it without them.
    return has_steps, has_ranges, len(process.kernels) > 0, is_whole, source


def _span(process: Process) -> tuple[int, int]:
    slack = _NSYS_CLOCK_SLACK_NS if process.source == "nsys" else 0
    for table in (process.windows, process.ranges, process.steps, process.kernels):
        if len(table):
            return int(table.start.min()) - slack, int(table.end.max()) + slack
    return 0, 0


def _alike(one: _View, other: _View) -> bool:
    return one.process.source == other.process.source


def _overlap_ns(one: _View, other: _View) -> int:
    return min(one.end, other.end) - max(one.start, other.start)


def _replaces(better: _View, worse: _View) -> bool:
    """Whether `worse` must be left out, given that both have the same pid."""
    one, other = better.process, worse.process
    if one.path == other.path or (one.host and other.host and one.host != other.host):
        return False
    if one.source == other.source:  # a copy, or a report and its export
        same_span = (better.start, better.end) == (worse.start, worse.end)
        return same_span and (one.rank, one.worker) == (other.rank, other.worker)
    if os.path.dirname(one.path) != os.path.dirname(other.path):
        # nsys names no host, and containers repeat pids. A view with a window knows its rank.
        if one.rank != other.rank and len(one.windows) and len(other.windows):
            return False
    elif one.source == "nsys" and len(one.kernels) and len(one.windows):
        # Windows that nsys didn't capture would add host time, but no GPU time, to the same rows.
        return True
    shared = _overlap_ns(better, worse)
    if not _is_whole(other):
        # Most of a short fragment may be the time that the other recorder took to start or stop.
        return shared > 0
    return 2 * shared > min(better.end - better.start, worse.end - worse.start)
