"""Vectorised arithmetic on time intervals, which are given as `start` and `end` arrays."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xprof_tags.analysis.model.events import Ints, Mask

_BLOCK_LENGTH = 1 << 15


def concatenate(arrays: list[Ints]) -> Ints:
    """Like `np.concatenate`, but also accepts an empty list."""
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def merge(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """Return the union of the intervals, as sorted intervals that do not overlap."""
    if not len(start):
        return start, end
    if (start[1:] < start[:-1]).any():
        order = np.argsort(start, kind="stable")
        start, end = start[order], end[order]
    latest_end = np.maximum.accumulate(end)
    gap_follows = start[1:] > latest_end[:-1]
    return start[np.r_[True, gap_follows]], latest_end[np.r_[gap_follows, True]]


def _in_blocks(compute: Callable[[Ints], Ints], times: Ints) -> Ints:
    """Apply an element-wise function piece by piece, which keeps its temporary arrays small."""
    if len(times) <= _BLOCK_LENGTH:
        return compute(times)
    blocks = np.split(times, range(_BLOCK_LENGTH, len(times), _BLOCK_LENGTH))
    return np.concatenate(list(map(compute, blocks)))


def time_before(start: Ints, end: Ints, times: Ints) -> Ints:
    """For each of `times`, return the summed length of the intervals' parts before it."""

    def total_time_since(edges: Ints) -> Ints:
        if (edges[1:] < edges[:-1]).any():
            edges = np.sort(edges)
        # With times since the epoch these sums overflow, but their difference is still exact.
        sums = np.zeros(len(edges) + 1, np.int64)
        np.cumsum(edges, out=sums[1:])

        def compute(block: Ints) -> Ints:
            edges_passed = np.searchsorted(edges, block)
            total: Ints = edges_passed * block - sums[edges_passed]
            return total

        return _in_blocks(compute, times)

    return total_time_since(start) - total_time_since(end)


def disjoint_time_before(start: Ints, end: Ints, times: Ints) -> Ints:
    """Do what `time_before` does in half the time, for sorted intervals that do not overlap."""
    ends, sums = np.r_[np.iinfo(np.int64).min // 2, end], np.r_[0, np.cumsum(end - start)]

    def compute(block: Ints) -> Ints:
        started = np.searchsorted(start, block)
        elapsed: Ints = sums[started] - np.maximum(ends[started] - block, 0)
        return elapsed

    return _in_blocks(compute, times)


def time_in_bins(start: Ints, end: Ints, bin_start: Ints, bin_end: Ints) -> Ints:
    """For each bin, return the summed length of the intervals' parts inside it."""
    before_edges = time_before(start, end, np.concatenate([bin_start, bin_end]))
    return before_edges[len(bin_start) :] - before_edges[: len(bin_start)]


def contain(start: Ints, end: Ints, times: Ints) -> Mask:
    """Return which of `times` lie in an interval. The intervals are sorted and do not overlap."""
    last_started = np.searchsorted(start, times, "right") - 1
    inside: Mask = (last_started >= 0) & (times < np.r_[end, 0][last_started])
    return inside


def index_of(start: Ints, end: Ints, times: Ints) -> Ints:
    """Like `contain`, but return the index of each time's interval, or -1."""
    ends = np.r_[end, 0]

    def compute(block: Ints) -> Ints:
        last_started = np.searchsorted(start, block, "right") - 1
        return np.where(block < ends[last_started], last_started, -1)

    return _in_blocks(compute, times)


def most_at_once(start: Ints, end: Ints) -> int:
    """Return the largest number of the intervals that overlap."""
    running = np.arange(1, len(start) + 1) - np.searchsorted(np.sort(end), np.sort(start), "left")
    return int(running.max(initial=0))


def sum_by_group(groups: Ints, values: Ints, group_count: int) -> Ints:
    """Return the sum of each group's values. It is exact up to 2**53 ns, which is 104 days."""
    return np.bincount(groups, values, group_count).astype(np.int64)


def union_by_group(groups: Ints, start: Ints, end: Ints, group_count: int) -> Ints:
    """Return the length of the union of each group's intervals."""
    if not len(start):
        return np.zeros(group_count, np.int64)
    begins_group = np.r_[True, groups[1:] != groups[:-1]]
    if (groups[1:] < groups[:-1]).any() or (~begins_group[1:] & (start[1:] < start[:-1])).any():
        order = sort_order(groups, start)
        return union_by_group(groups[order], start[order], end[order], group_count)
    if (begins_group[1:] | (start[1:] >= end[:-1])).all():  # No intervals of one group overlap.
        return sum_by_group(groups, end - start, group_count)
    # Shift each group to start where the previous one ends, so that one running maximum of the
    # ends works for all groups.
    first = np.flatnonzero(begins_group)
    extents = np.maximum.reduceat(end, first) - start[first]
    shift = (np.cumsum(extents) - extents - start[first])[np.cumsum(begins_group) - 1]
    start, end = start + shift, end + shift
    covered_until = np.r_[0, np.maximum.accumulate(end)[:-1]]
    return sum_by_group(groups, np.maximum(end - np.maximum(start, covered_until), 0), group_count)


def sort_order(*keys: Ints) -> Ints:
    """Return the indexes that sort by the keys, like `np.lexsort` with the primary key first.

    Trace events are usually in order by the other keys already. So this sorts by the primary key
    alone, and falls back to `np.lexsort` only if the result turns out to be wrong.
    """
    primary = keys[0]
    if len(keys) > 1 and not (primary != primary[:1]).any():
        return sort_order(*keys[1:])
    # NumPy sorts 16-bit integers with a radix sort, which is much faster.
    fits_16_bits = len(primary) and primary.min() >= 0 and primary.max() < 2**15
    order = np.argsort(primary.astype(np.int16) if fits_16_bits else primary, kind="stable")
    tied = np.ones(max(len(order) - 1, 0), bool)
    for key in keys:
        ordered = key[order]
        if (tied & (ordered[1:] < ordered[:-1])).any():
            return np.lexsort(keys[::-1])
        tied &= ordered[1:] == ordered[:-1]
        if not tied.any():
            break
    return order
