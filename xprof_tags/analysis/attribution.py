"""Puts kernels and operators under the tags in which they were launched or run."""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.model import NONE, Kernels, Names, Ranges

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints
    from xprof_tags.analysis.summary import Part, Row

TOP = 5


class Top(NamedTuple):
    name: str
    calls: int
    total_ns: int


class _Tally:
    """For each row, the calls and the time of each name."""

    def __init__(self, rows: list[Row]) -> None:
        self._rows = rows
        self._calls: dict[int, Counter[int]] = defaultdict(Counter)
        self._time: dict[int, Counter[int]] = defaultdict(Counter)

    def add(self, part: Part, thread: Ints, moment: Ints, name: Ints, took: Ints) -> None:
        """An event of another thread also counts for the training thread's range meanwhile."""
        training = part.timeline.thread
        if training is None or not len(name):
            return
        everyone, elsewhere = np.ones(len(name), bool), thread != training
        for wanted, on in ((everyone, thread), (elsewhere, np.full(len(name), training))):
            holder = _innermost(part, on[wanted], moment[wanted])
            held = np.flatnonzero(wanted)[holder >= 0]
            size = int(name.max()) + 1
            keys = part.rows[holder[holder >= 0]] * size + name[held]
            pairs, index = np.unique(keys, return_inverse=True)
            sums = zip(pairs, np.bincount(index), np.bincount(index, took[held]), strict=True)
            for pair, calls, total in sums:
                row: int | None
                row, which = divmod(int(pair), size)
                while row is not None:
                    self._calls[row][which] += int(calls)
                    self._time[row][which] += int(total)
                    row = self._rows[row].parent

    def top(self, row: int, names: Names) -> list[Top]:
        if row not in self._time:
            return []
        longest = self._time[row].most_common(TOP)
        return [Top(names[name], self._calls[row][name], total) for name, total in longest]


def fill(rows: list[Row], parts: list[Part], names: Names) -> None:
    kernels, operators = _Tally(rows), _Tally(rows)
    for part in parts:
        gpu, ops = part.timeline.kernels, part.timeline.operators
        gpu = gpu.take((gpu.launch != NONE) & (gpu.name != NONE))
        if len(gpu):
            _add_gpu_time(rows, part, gpu)
        kernels.add(part, gpu.thread, gpu.launch, gpu.name, gpu.end - gpu.start)
        ops = ops.take(np.lexsort((-ops.end, ops.start, ops.thread)))
        operators.add(part, ops.thread, ops.start, ops.name, _self_times(ops))
    for row in rows:
        row.kernels, row.operators = kernels.top(row.index, names), operators.top(row.index, names)


def _add_gpu_time(rows: list[Row], part: Part, kernels: Kernels) -> None:
    ranges = part.timeline.ranges

    def launched(launches: Kernels, during: Ranges) -> Ints:
        order = np.argsort(launches.launch)
        moments, total = launches.launch[order], np.cumsum((launches.end - launches.start)[order])
        before = np.r_[0, total]
        ended = before[np.searchsorted(moments, during.end, "left")]
        took: Ints = ended - before[np.searchsorted(moments, during.start, "left")]
        return took

    for thread in np.unique(ranges.thread).tolist():
        here, own = ranges.thread == thread, kernels.thread == thread
        fields = {"gpu_ns": own}
        if thread == part.timeline.thread:
            fields["gpu_other_thread_ns"] = ~own
        for field, which in fields.items():
            sums = np.bincount(part.rows[here], launched(kernels.take(which), ranges.take(here)))
            for index in np.flatnonzero(sums).tolist():
                setattr(rows[index], field, getattr(rows[index], field) + int(sums[index]))


def _innermost(part: Part, thread: Ints, moment: Ints) -> Ints:
    """The index of the innermost range that is open at each moment on each thread, or -1."""
    ranges = part.timeline.ranges
    holder = np.full(len(moment), -1)
    for each in np.unique(thread).tolist():
        first, last = (np.searchsorted(ranges.thread, each, side) for side in ("left", "right"))
        begun = np.searchsorted(ranges.start[first:last], moment[thread == each], "right")
        holder[thread == each] = np.where(begun > 0, first + begun - 1, -1)
    climbing = np.flatnonzero(holder >= 0)
    while len(climbing := climbing[ranges.end[holder[climbing]] <= moment[climbing]]):
        holder[climbing] = part.outer[holder[climbing]]
        climbing = climbing[holder[climbing] >= 0]
    return holder


def _self_times(operators: Ranges) -> Ints:
    """Each one's time outside those that it called. They are sorted by thread and start."""
    took = (operators.end - operators.start).tolist()
    own = took.copy()
    stack: list[tuple[int, int, int]] = []
    columns = (operators.end.tolist(), operators.thread.tolist())
    for index, (end, thread) in enumerate(zip(*columns, strict=True)):
        while stack and (stack[-1][0] < end or stack[-1][1] != thread):
            stack.pop()
        if stack:
            own[stack[-1][2]] -= took[index]
        stack.append((end, thread, index))
    return np.maximum(np.array(own, np.int64), 0)
