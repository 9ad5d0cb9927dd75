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


def clock(start: Ints, end: Ints, moments: Ints) -> Ints:
    """`elapsed` in half the time, for intervals that are sorted and don't overlap."""
    begun = np.searchsorted(start, moments)
    ahead = np.maximum(np.r_[np.iinfo(np.int64).min // 2, end][begun] - moments, 0)
    passed: Ints = np.r_[0, np.cumsum(end - start)][begun] - ahead
    return passed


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
    is_first = np.r_[True, groups[1:] != groups[:-1]]
    if (groups[1:] < groups[:-1]).any() or (~is_first[1:] & (start[1:] < start[:-1])).any():
        order = order_by(groups, start)
        return union_by_group(groups[order], start[order], end[order], size)
    if (is_first[1:] | (start[1:] >= end[:-1])).all():
        return sums(groups, end - start, size)
    # Lay each group after the one before, so that one running maximum serves them all.
    first = np.flatnonzero(is_first)
    spans = np.maximum.reduceat(end, first) - start[first]
    shift = (np.cumsum(spans) - spans - start[first])[np.cumsum(is_first) - 1]
    start, end = start + shift, end + shift
    covered = np.r_[0, np.maximum.accumulate(end)[:-1]]
    return sums(groups, np.maximum(end - np.maximum(start, covered), 0), size)


def order_by(*keys: Ints) -> Ints:
    """`np.lexsort` with the main key first. It is quick where the others are in order already."""
    main = keys[0]
    if len(keys) > 1 and not (main != main[:1]).any():
        return order_by(*keys[1:])
    is_small = len(main) and main.min() >= 0 and main.max() < 2**15
    order = np.argsort(main.astype(np.int16) if is_small else main, kind="stable")
    tied = np.ones(max(len(order) - 1, 0), bool)
    for key in keys:
        ordered = key[order]
        if (tied & (ordered[1:] < ordered[:-1])).any():
            return np.lexsort(keys[::-1])
        tied &= ordered[1:] == ordered[:-1]
        if not tied.any():
            break
    return order
