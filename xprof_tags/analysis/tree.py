"""Nests ranges into a call tree, whose nodes are the report's rows.

There is one row for each path of names on each rank. A rank's workers have separate rows.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.model import Names, Ranges, TraceError

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

#: Nesting is limited because the paths take memory in proportion to the square of the depth.
MAX_DEPTH = 2_000
#: Some profilers round starts and durations to microseconds, so a child may end after its parent.
_ROUNDING_NS = 2_000


class Place(IntEnum):
    """Where a range is, relative to the steps. Only folded rows are told apart by it."""

    IN_STEPS = 0
    OTHER_THREADS = 1
    #: On the training thread, between steps or before the first one.
    OUTSIDE_STEPS = 2
    #: On the training thread and around whole steps, as an epoch is.
    AROUND_STEPS = 3


@dataclass(frozen=True)
class RowKey:
    """Identifies a row. `path` holds the names from the outermost range to the row's own."""

    rank: int
    worker: bool
    path: tuple[str, ...]
    place: Place = Place.IN_STEPS


class CallTree:
    """The rows of all processes. A row is an index into `keys`, `parents` and `children_ns`."""

    def __init__(self, names: Names) -> None:
        self.keys: list[RowKey] = []
        self.parents: list[int | None] = []
        #: For each row, the time during its calls in which at least one child was open.
        self.children_ns: list[int] = []
        self._names = names
        #: For each rank, worker flag and place, the top-level rows by the index of their name.
        self._roots: dict[tuple[int, bool, Place], dict[int, int]] = {}
        #: For each row, its children by the index of their name.
        self._children: list[dict[int, int]] = []

    def add(
        self,
        ranges: Ranges,
        rank: int,
        worker: bool,
        file_path: str,
        parent_range: Ints | None = None,
        places: Ints | None = None,
    ) -> tuple[Ints, Ints]:
        """Add one process's ranges, which are sorted by thread and start, parents first.

        Returns each range's row, and the index of each range's parent range or -1. The parents
        are found from the ranges' times, unless `parent_range` gives them. `places` has the
        `Place` of each top-level range.
        """
        if parent_range is None:
            parent_range = find_parents(ranges, file_path)
        depth = _find_depths(parent_range, file_path)
        name_count = len(self._names)
        # The extra last element is what a parent index of -1 looks up. It means "no row".
        rows = np.zeros(len(ranges) + 1, np.int64)
        rows[-1] = -1
        by_depth = np.argsort(depth.astype(np.int16), kind="stable")
        for level in np.split(by_depth, np.cumsum(np.bincount(depth))[:-1]):
            is_top = not len(level) or parent_range[level[0]] < 0
            # Pack the parent's row, or at the top the place, and the name into one integer, to
            # find the distinct pairs.
            packed = ranges.name[level]
            if not is_top:
                packed += rows[parent_range[level]] * name_count
            elif places is not None:
                packed += places[level] * name_count
            pairs, first_seen, pair_index = _unique(packed)
            row_of_pair = np.zeros(len(pairs), np.int64)
            for pair in np.argsort(first_seen).tolist():
                above, name = divmod(int(pairs[pair]), name_count)
                if is_top:
                    row_of_pair[pair] = self._top_row(name, rank, worker, Place(above))
                else:
                    row_of_pair[pair] = self._child_row(name, above)
            rows[level] = row_of_pair[pair_index]
        self._add_children_time(ranges, rows[:-1], parent_range, by_depth[depth[by_depth] > 0])
        return rows[:-1], parent_range

    def _add_children_time(self, ranges: Ranges, rows: Ints, parents: Ints, nested: Ints) -> None:
        if not len(nested):
            return
        parents = parents[nested]
        end = np.minimum(ranges.end[nested], ranges.end[parents])
        range_ns = intervals.union_by_group(parents, ranges.start[nested], end, len(ranges))
        row_ns = intervals.sum_by_group(rows, range_ns, 0)
        for row in np.flatnonzero(row_ns).tolist():
            self.children_ns[row] += int(row_ns[row])

    def _top_row(self, name: int, rank: int, worker: bool, place: Place) -> int:
        siblings = self._roots.setdefault((rank, worker, place), {})
        if name not in siblings:
            siblings[name] = self._new_row(RowKey(rank, worker, (self._names[name],), place), None)
        return siblings[name]

    def _child_row(self, name: int, parent: int) -> int:
        siblings, above = self._children[parent], self.keys[parent]
        if name not in siblings:
            key = RowKey(above.rank, above.worker, (*above.path, self._names[name]), above.place)
            siblings[name] = self._new_row(key, parent)
        return siblings[name]

    def _new_row(self, key: RowKey, parent: int | None) -> int:
        self.keys.append(key)
        self.parents.append(parent)
        self.children_ns.append(0)
        self._children.append({})
        return len(self.keys) - 1

    def depth_first(self) -> list[int]:
        """Return all rows by rank, parents before children and siblings in order of appearance."""
        order = []
        stack = [row for _, roots in sorted(self._roots.items()) for row in roots.values()]
        stack.reverse()
        while stack:
            row = stack.pop()
            order.append(row)
            stack.extend(reversed(self._children[row].values()))
        return order


def _too_deep_error(file_path: str) -> TraceError:
    return TraceError(
        f"{file_path}: Ranges are nested deeper than the limit of {MAX_DEPTH:,} levels. Check the "
        "program for a range_push() without a matching range_pop()."
    )


def find_parents(ranges: Ranges, file_path: str) -> Ints:
    """For each range, find the nearest earlier one on its thread that contains it, or -1."""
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
            return parent
        candidate = parent[parent[unresolved]]
        parent[unresolved] = candidate
        ends_too_early = (candidate >= 0) & (ranges.end[candidate] < required_end[unresolved])
        unresolved = unresolved[ends_too_early]
    raise _too_deep_error(file_path)


def _find_depths(parent: Ints, file_path: str) -> Ints:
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


def _unique(values: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the distinct values, the first index of each, and the inverse, as `np.unique` does."""
    # NumPy sorts 16-bit integers with a radix sort, which is much faster.
    narrowed = values.astype(np.uint16) if values.max(initial=0) < 2**16 else values
    return np.unique(narrowed, return_index=True, return_inverse=True)
