"""Arithmetic on many intervals at once."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask


def merge(start: Ints, end: Ints) -> tuple[Ints, Ints]:
    """The union, as sorted intervals that don't overlap."""
    if not len(start):
        return start, end
    order = np.argsort(start, kind="stable")
    start, reach = start[order], np.maximum.accumulate(end[order])
    gap = start[1:] > reach[:-1]
    return start[np.r_[True, gap]], reach[np.r_[gap, True]]


def elapsed(start: Ints, end: Ints, moments: Ints) -> Ints:
    """How much of all the intervals lies before each moment."""

    def since(edges: Ints) -> Ints:
        # With times since the epoch these sums wrap around, but their difference is exact.
        edges = np.sort(edges)
        passed = np.searchsorted(edges, moments)
        total: Ints = passed * moments - np.r_[0, np.cumsum(edges)][passed]
        return total

    return since(start) - since(end)


def overlap(start: Ints, end: Ints, bin_start: Ints, bin_end: Ints) -> Ints:
    """How much of all the intervals lies in each bin."""
    both = elapsed(start, end, np.concatenate([bin_start, bin_end]))
    return both[len(bin_start) :] - both[: len(bin_start)]


def within(start: Ints, end: Ints, moments: Ints) -> Mask:
    """Which moments lie in any of the intervals, which are sorted and don't overlap."""
    holder = np.searchsorted(start, moments, "right") - 1
    inside: Mask = (holder >= 0) & (moments < np.r_[end, 0][holder])
    return inside


def sums(groups: Ints, values: Ints, size: int) -> Ints:
    """The sum of the values in each group. Exact up to 2**53 ns, which is 104 days."""
    return np.bincount(groups, values, size).astype(np.int64)


def union_by_group(groups: Ints, start: Ints, end: Ints, size: int) -> Ints:
    """The length of the union of each group's intervals."""
    if not len(start):
        return np.zeros(size, np.int64)
    order = np.lexsort((start, groups))
    groups, start, end = groups[order], start[order] - start.min(), end[order] - start.min()
    # Lift each group above the one before, so that one running maximum serves them all.
    lift = np.cumsum(np.r_[0, groups[1:] != groups[:-1]]) * (end.max() + 1)
    covered = np.r_[0, np.maximum.accumulate(end + lift)[:-1]] - lift
    return sums(groups, np.maximum(end - np.maximum(start, covered), 0), size)
