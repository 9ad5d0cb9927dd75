"""Keeps one view of each window, where several recorders or copies hold the same one.

A view is what one file holds of one process. `run` writes the built-in trace beside every nsys
capture, so most windows have two. The view that is kept borrows what only the others have.
"""

from __future__ import annotations

import os
from collections import defaultdict
from typing import NamedTuple

from xprof_tags.analysis.model import Process
from xprof_tags.analysis.read import borrowing

#: From the least to the most informative: a framework adds operators, and nsys adds kernels.
_SOURCES = ("trace", "framework", "nsys")
#: nsys has its own clock. Without some slack, two views of a very short range might not overlap.
_NSYS_CLOCK_SLACK_NS = 1_000_000


class _View(NamedTuple):
    process: Process
    start: int
    end: int


class _Views:
    """Views with one pid. They are indexed, since a job may open thousands of windows."""

    def __init__(self) -> None:
        self._by_source: dict[str, list[_View]] = defaultdict(list)
        self._by_span: dict[tuple[str, int, int], list[_View]] = defaultdict(list)

    def add(self, view: _View) -> None:
        self._by_source[view.process.source].append(view)
        self._by_span[view.process.source, view.start, view.end].append(view)

    def find_copy(self, view: _View) -> _View | None:
        alike = self._by_span.get((view.process.source, view.start, view.end), ())
        return next((other for other in alike if _replaces(other, view)), None)

    def find_replacement(self, view: _View) -> _View | None:
        for source, others in self._by_source.items():
            if source == view.process.source:
                continue
            for other in others:
                overlaps = other.start <= view.end and view.start <= other.end
                if (overlaps or source == "nsys") and _replaces(other, view):
                    return other
        return self.find_copy(view)


def one_each(processes: list[Process]) -> list[Process]:
    """The best view of each window, in the order given."""
    kept: dict[int, _Views] = defaultdict(_Views)
    lenders: dict[int, _Views] = defaultdict(_Views)
    chosen = set()
    for process in sorted(processes, key=_quality, reverse=True):
        view = _View(process, *_span(process))
        better = kept[process.pid].find_replacement(view)
        if better is None:
            kept[process.pid].add(view)
            chosen.add(id(process))
            continue
        _take_facts(better.process, process)
        is_copy = _alike(better, view) or lenders[process.pid].find_copy(view)
        if not is_copy and _overlap_ns(better, view) > 0:
            borrowing.take_details(better.process, process)
            lenders[process.pid].add(view)
    return [process for process in processes if id(process) in chosen]


def on_different_hosts(one: Process, other: Process) -> bool:
    """Whether they are known to be. Two tools may have different names for one machine."""
    is_comparable = (one.has_header and other.has_header) or one.source == other.source
    return bool(is_comparable and one.host and other.host and one.host != other.host)


def _take_facts(kept: Process, other: Process) -> None:
    """Fill in what `kept` lacks. What the library noted in the process itself comes first."""
    first, second = (other, kept) if other.has_header and not kept.has_header else (kept, other)
    for fact in ("host", "backend", "command", "machine", "token"):
        setattr(kept, fact, getattr(first, fact) or getattr(second, fact))
    kept.errors += [error for error in other.errors if error not in kept.errors]
    if other.has_header:
        kept.run, kept.rank, kept.has_rank, kept.has_header = other.run, other.rank, True, True
        # The library knows whether the process used a GPU, and nsys complains if it didn't.
        if not other.queues_work and other.source == "trace":
            kept.cuda_complaint = None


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
    start, end = process.span
    slack = _NSYS_CLOCK_SLACK_NS if process.source == "nsys" and end else 0
    return start - slack, end + slack


def _alike(one: _View, other: _View) -> bool:
    return one.process.source == other.process.source


def _overlap_ns(one: _View, other: _View) -> int:
    return min(one.end, other.end) - max(one.start, other.start)


def _replaces(better: _View, worse: _View) -> bool:
    """Whether `worse` must be left out, given that both have the same pid."""
    one, other = better.process, worse.process
    if one.path == other.path or on_different_hosts(one, other):
        return False
    if one.source == other.source:  # a copy, or a report and its export
        same_span = (better.start, better.end) == (worse.start, worse.end)
        return same_span and (one.rank, one.worker) == (other.rank, other.worker)
    if os.path.dirname(one.path) != os.path.dirname(other.path):
        # Containers repeat pids. A view with a window knows its rank.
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
