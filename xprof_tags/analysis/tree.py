"""Nests ranges into paths: one row for each path on each rank, workers apart."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.model import Names, Ranges, TraceError

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

#: Paths take memory in proportion to the square of the depth.
MAX_DEPTH = 2_000


@dataclass(frozen=True)
class Key:
    rank: int
    worker: bool
    path: tuple[str, ...]


class Tree:
    def __init__(self, names: Names) -> None:
        self.keys: list[Key] = []
        self.parents: list[int | None] = []
        #: For each row, the time for which at least one child of a call was open.
        self.in_children: list[int] = []
        self._names = names
        self._roots: dict[tuple[int, bool], dict[int, int]] = {}
        self._children: list[dict[int, int]] = []

    def add(self, ranges: Ranges, rank: int, worker: bool, path: str) -> tuple[Ints, Ints]:
        """Each range's row, and the index of the range around it or -1.

        The ranges are sorted by thread and start, parents first.
        """
        outer = _outer(ranges, path)
        depth = _depths(outer, path)
        rows, size = np.zeros(len(ranges) + 1, np.int64), len(self._names)
        rows[-1] = -1  # the row of no range
        roots = self._roots.setdefault((rank, worker), {})
        by_depth = np.argsort(depth.astype(np.int16), kind="stable")
        for level in np.split(by_depth, np.cumsum(np.bincount(depth))[:-1]):
            keys = (rows[outer[level]] + 1) * size + ranges.name[level]
            pairs, first, index = _distinct(keys)
            found = np.zeros(len(pairs), np.int64)
            for place in np.argsort(first).tolist():
                above, name = divmod(int(pairs[place]), size)
                siblings = self._children[above - 1] if above else roots
                if name not in siblings:
                    siblings[name] = self._new_row(above - 1 if above else None, name, rank, worker)
                found[place] = siblings[name]
            rows[level] = found[index]
        inner = by_depth[depth[by_depth] > 0]
        covered = intervals.union_by_group(
            outer[inner], ranges.start[inner], ranges.end[inner], len(ranges)
        )
        sums = intervals.sums(rows[:-1], covered, len(self.keys))
        self.in_children = (np.array(self.in_children, np.int64) + sums).tolist()
        return rows[:-1], outer

    def _new_row(self, parent: int | None, name: int, rank: int, worker: bool) -> int:
        above = () if parent is None else self.keys[parent].path
        self.keys.append(Key(rank, worker, (*above, self._names[name])))
        self.parents.append(parent)
        self.in_children.append(0)
        self._children.append({})
        return len(self.keys) - 1

    def depth_first(self) -> list[int]:
        """All rows by rank, with each parent before its children, in order of appearance."""
        order = []
        todo = [row for _, roots in sorted(self._roots.items()) for row in roots.values()][::-1]
        while todo:
            order.append(row := todo.pop())
            todo += reversed(self._children[row].values())
        return order


def _too_deep(path: str) -> TraceError:
    return TraceError(
        f"{path}: ranges are nested over {MAX_DEPTH:,} deep, which is the limit. A range_push() "
        "in the program probably lacks its pop."
    )


def _outer(ranges: Ranges, path: str) -> Ints:
    """For each range, the nearest earlier one on its thread that lasts until its end, or -1."""
    places = np.where(ranges.overlaps, -1, np.arange(len(ranges)))
    outer: Ints = np.r_[-1, np.maximum.accumulate(places)][:-1]
    outer[ranges.thread[outer] != ranges.thread] = -1
    needed = np.maximum(ranges.end, ranges.start + 1)
    # Whatever a candidate that ends too soon has passed over ends too soon as well.
    looking = np.flatnonzero((outer >= 0) & (ranges.end[outer] < needed))
    for _ in range(MAX_DEPTH + 64):
        if not len(looking):
            return outer
        outer[looking] = further = outer[outer[looking]]
        looking = looking[(further >= 0) & (ranges.end[further] < needed[looking])]
    raise _too_deep(path)


def _depths(outer: Ints, path: str) -> Ints:
    depth, above = (outer >= 0).astype(np.int64), outer.copy()
    climbing = np.flatnonzero(above >= 0)
    while len(climbing):  # Each round doubles the stride.
        through = above[climbing]
        depth[climbing] += depth[through]
        above[climbing] = further = above[through]
        climbing = climbing[further >= 0]
    if depth.max(initial=0) >= MAX_DEPTH:
        raise _too_deep(path)
    return depth


def _distinct(keys: Ints) -> tuple[Ints, Ints, Ints]:
    """`np.unique` with the first place of each and the inverse. Small keys sort much faster."""
    small = keys.astype(np.uint16) if keys.max(initial=0) < 2**16 else keys
    return np.unique(small, return_index=True, return_inverse=True)
