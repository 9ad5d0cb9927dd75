"""Sorts a rank's ranges into a call tree, whose nodes are the report's rows."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.model import Ints, Names, Place, Process, Ranges, intervals
from xprof_tags.analysis.prepare.nesting import find_depths


@dataclass
class Placed:
    """A process whose ranges have been sorted into rows."""

    process: Process
    #: For each range, the index of its row.
    row_of_range: Ints

    def ranges_of(self, row: int) -> Ints:
        """Return the indexes of the row's ranges."""
        order, sorted_rows = self.sorted_by_row
        first, last = np.searchsorted(sorted_rows, [row, row + 1])
        return order[first:last]

    @cached_property
    def sorted_by_row(self) -> tuple[Ints, Ints]:
        """The ranges' indexes sorted by row, and their rows in the same order."""
        order = intervals.sort_order(self.row_of_range)
        return order, self.row_of_range[order]


class CallTree:
    """The rows of one main process and its workers."""

    def __init__(self, names: Names) -> None:
        self.rows: list[Row] = []
        self._names = names
        #: The rows by their parent, or at the top by worker flag and place, and then by name.
        self._children: dict[Row | tuple[bool, Place], dict[int, Row]] = defaultdict(dict)

    def add(self, process: Process) -> Placed:
        """Add the ranges, and take their children's time off their rows' `self_ns`."""
        ranges, places = process.ranges, process.place
        parent_range = process.parent if process.shown_parent is None else process.shown_parent
        depth = find_depths(parent_range, process.path)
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
                parent = (process.worker, Place(above)) if is_top else self.rows[above]
                row_of_pair[pair] = self._row(parent, name).index
            rows[level] = row_of_pair[pair_index]
        self._subtract_children(ranges, rows[:-1], parent_range, by_depth[depth[by_depth] > 0])
        return Placed(process, rows[:-1])

    def _subtract_children(self, ranges: Ranges, rows: Ints, parents: Ints, nested: Ints) -> None:
        if not len(nested):
            return
        parents = parents[nested]
        end = np.minimum(ranges.end[nested], ranges.end[parents])
        range_ns = intervals.union_by_group(parents, ranges.start[nested], end, len(ranges))
        row_ns = intervals.sum_by_group(rows, range_ns, 0)
        for row in np.flatnonzero(row_ns).tolist():
            self.rows[row].self_ns -= int(row_ns[row])

    def _row(self, parent: Row | tuple[bool, Place], name: int) -> Row:
        siblings, index = self._children[parent], len(self.rows)
        if name not in siblings:
            if isinstance(parent, Row):
                path = (*parent.path, self._names[name])
                siblings[name] = Row(index, path, parent.worker, parent.place, parent)
            else:
                siblings[name] = Row(index, (self._names[name],), *parent, None)
            self.rows.append(siblings[name])
        return siblings[name]

    def depth_first(self) -> list[Row]:
        """Return the rows with parents before children, and siblings in order of appearance."""
        tops = sorted(key for key in self._children if isinstance(key, tuple))
        order, stack = [], [row for key in tops for row in self._children[key].values()][::-1]
        while stack:
            order.append(row := stack.pop())
            stack.extend(reversed(self._children.get(row, {}).values()))
        return order


def _unique(values: Ints) -> tuple[Ints, Ints, Ints]:
    """Return the distinct values, the first index of each, and the inverse, as `np.unique` does."""
    # NumPy sorts 16-bit integers with a radix sort, which is much faster.
    narrowed = values.astype(np.uint16) if values.max(initial=0) < 2**16 else values
    return np.unique(narrowed, return_index=True, return_inverse=True)
