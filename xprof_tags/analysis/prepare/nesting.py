"""Nests each thread's ranges by their times."""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.model import Ints, Process, TraceError, intervals

#: Nesting is limited because the paths take memory in proportion to the square of the depth.
MAX_DEPTH = 2_000
#: Some profilers round starts and durations to microseconds, so a child may end after its parent.
_ROUNDING_NS = 2_000


def sort_ranges(process: Process) -> None:
    ranges = process.ranges
    order = intervals.sort_order(ranges.thread, ranges.start, -ranges.end, ranges.is_async)
    if (order[1:] < order[:-1]).any():
        process.ranges = ranges.take(order)


def _too_deep_error(file_path: str) -> TraceError:
    return TraceError(
        f"{file_path}: Ranges are nested deeper than the limit of {MAX_DEPTH:,} levels. Check the "
        "program for a range_push() without a matching range_pop()."
    )


def find_parents(process: Process) -> None:
    """For each range, find the nearest earlier one on its thread that contains it, or -1."""
    ranges, file_path = process.ranges, process.path
    # The first candidate is the previous range that can be a parent.
    eligible = np.where(ranges.is_async, -1, np.arange(len(ranges)))
    parent: Ints = np.r_[-1, np.maximum.accumulate(eligible)][:-1]
    parent[ranges.thread[parent] != ranges.thread] = -1
    slack = np.clip((ranges.end - ranges.start - 1) // 2, 0, _ROUNDING_NS)
    required_end = np.maximum(ranges.end - slack, ranges.start + 1)
    # If a candidate ends too early, so does every range that it skipped in its own search. The
    # next candidate is therefore the candidate's candidate.
    unresolved = np.flatnonzero((parent >= 0) & (ranges.end[parent] < required_end))
    for _ in range(MAX_DEPTH + 64):
        if not len(unresolved):
            process.parent = parent
            return
        candidate = parent[parent[unresolved]]
        parent[unresolved] = candidate
        ends_too_early = (candidate >= 0) & (ranges.end[candidate] < required_end[unresolved])
        unresolved = unresolved[ends_too_early]
    raise _too_deep_error(file_path)


def find_depths(parent: Ints, file_path: str) -> Ints:
    """Count each range's ancestors by pointer jumping, which doubles the stride in each round."""
    depth, ancestor = (parent >= 0).astype(np.int64), parent.copy()
    unresolved = np.flatnonzero(ancestor >= 0)
    while len(unresolved):
        current = ancestor[unresolved]
        depth[unresolved] += depth[current]
        next_ancestor = ancestor[current]
        ancestor[unresolved] = next_ancestor
        unresolved = unresolved[next_ancestor >= 0]
    if depth.max(initial=0) >= MAX_DEPTH:
        raise _too_deep_error(file_path)
    return depth
