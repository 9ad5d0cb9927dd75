"""Nests ranges into paths: one row for each path on each rank, workers apart."""

from __future__ import annotations

from array import array
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis.model import Names, Ranges, TraceError

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

_CHUNK = 65_536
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
        roots = self._roots.setdefault((rank, worker), {})
        children, in_children = self._children, self.in_children
        rows, outer = array("q"), array("q")
        stack: list[list[int]] = []  # [end, row, how far its children have reached, index]
        last_thread = None
        for at in range(0, len(ranges), _CHUNK):
            part = ranges.take(slice(at, at + _CHUNK))
            columns = (part.start, part.end, part.thread, part.name, part.overlaps)
            for start, end, thread, name, overlaps in zip(
                *(column.tolist() for column in columns), strict=True
            ):
                if thread != last_thread:
                    last_thread, stack = thread, []
                while stack and stack[-1][0] <= start:
                    stack.pop()
                depth = len(stack)
                while depth and stack[depth - 1][0] < end:  # it outlives this one
                    depth -= 1
                if depth:
                    parent = stack[depth - 1]
                    siblings = children[parent[1]]
                    if end > parent[2]:
                        in_children[parent[1]] += end - (start if start > parent[2] else parent[2])
                        parent[2] = end
                else:
                    siblings = roots
                row = siblings.get(name)
                if row is None:
                    if depth >= MAX_DEPTH:
                        raise TraceError(
                            f"{path}: ranges are nested over {MAX_DEPTH:,} deep, which is the "
                            "limit. A range_push() in the program probably lacks its pop."
                        )
                    above = stack[depth - 1][1] if depth else None
                    row = siblings[name] = self._new_row(above, name, rank, worker)
                outer.append(stack[depth - 1][3] if depth else -1)
                if not overlaps:
                    stack[depth:] = [[end, row, start, len(rows)]]
                rows.append(row)
        return np.asarray(rows, np.int64), np.asarray(outer, np.int64)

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
