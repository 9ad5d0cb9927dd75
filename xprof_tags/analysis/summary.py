"""Sums a trace up into rows and ranks."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis import attribution, intervals
from xprof_tags.analysis.model import NONE, Trace
from xprof_tags.analysis.steps import Selection
from xprof_tags.analysis.timeline import Timeline, prepare
from xprof_tags.analysis.tree import Key, Tree

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints


@dataclass
class Row:
    """One path on one rank. Its statistics are of single calls."""

    index: int
    key: Key
    count: int
    total_ns: int
    self_ns: int
    median_ns: float
    p95_ns: float
    std_ns: float
    color: int | None
    #: The part of the steps for which it was open; with no steps, of the tagged span.
    share: float | None = None
    #: Whether it is an outermost range within the training thread's steps.
    phase: bool = False
    parent: int | None = None
    gpu_ns: int = 0
    gpu_other_thread_ns: int = 0
    #: The kernels and the operators that took longest under it, children included.
    kernels: list[attribution.Top] = field(default_factory=list)
    operators: list[attribution.Top] = field(default_factory=list)


@dataclass
class Part:
    """A timeline, and for each of its ranges the row and the range around it."""

    timeline: Timeline
    rows: Ints
    outer: Ints

    def step_times(self, row: int) -> Ints:
        ranges, steps = self.timeline.ranges.take(self.calls(row)), self.timeline.steps
        return intervals.overlap(ranges.start, ranges.end, steps.start, steps.end)

    def calls(self, row: int) -> Ints:
        """The indexes of a row's ranges."""
        order, ordered = self.by_row
        first, last = np.searchsorted(ordered, [row, row + 1])
        return order[first:last]

    @cached_property
    def by_row(self) -> tuple[Ints, Ints]:
        """The ranges' indexes in the order of their rows, and those rows."""
        order = intervals.order_by(self.rows)
        return order, self.rows[order]


@dataclass
class Rank:
    number: int
    trainers: list[Part] = field(default_factory=list)
    workers: list[Part] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    _quartiles: dict[tuple[str, ...], list[float] | None] = field(default_factory=dict)

    @cached_property
    def step_numbers(self) -> Ints:
        return _join([part.timeline.steps.number for part in self.trainers])

    @cached_property
    def step_ns(self) -> Ints:
        return _join([p.timeline.steps.end - p.timeline.steps.start for p in self.trainers])

    @cached_property
    def untagged_ns(self) -> Ints:
        return _join([part.timeline.untagged() for part in self.trainers])

    def step_times(self, row: Row) -> Ints:
        """The row's time in each of the rank's steps."""
        times = []
        for trainer in self.trainers:
            steps = trainer.timeline.steps
            parts = [p for p in self.workers if p.timeline.steps is steps]
            each = [p.step_times(row.index) for p in (parts if row.key.worker else [trainer])]
            times.append(sum(each, np.zeros(len(steps), np.int64)))
        return _join(times)

    def quartiles(self, path: tuple[str, ...]) -> list[float] | None:
        """Of a trainer's row's time in each step, or None if this rank has no such row."""
        if path not in self._quartiles:
            row = next((r for r in self.rows if r.key.path == path and not r.key.worker), None)
            found = np.quantile(self.step_times(row), (0.25, 0.5, 0.75)).tolist() if row else None
            self._quartiles[path] = found
        return self._quartiles[path]


@dataclass
class Summary:
    trace: Trace
    ranks: list[Rank]  # lowest first

    @property
    def has_gpu(self) -> bool:
        return any(len(process.kernels) for process in self.trace.processes)

    @property
    def rows(self) -> list[Row]:
        return [row for rank in self.ranks for row in rank.rows]


def _join(arrays: list[Ints]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *arrays])


def summarize(trace: Trace, selection: Selection) -> Summary:
    tree = Tree(trace.names)
    ranks: dict[int, Rank] = {}
    parts = []
    for timeline in prepare(trace, selection):
        process = timeline.process
        part = Part(
            timeline, *tree.add(timeline.ranges, process.rank, process.worker, process.path)
        )
        rank = ranks.setdefault(process.rank, Rank(process.rank))
        (rank.workers if process.worker else rank.trainers).append(part)
        parts.append(part)
    rows = _statistics(tree, parts)
    attribution.fill(rows, parts, trace.names)
    for index in tree.depth_first():
        ranks[tree.keys[index].rank].rows.append(rows[index])
    for rank in ranks.values():
        _add_shares(rank, tree)
    if not rows and not trace.functions:
        trace.warnings.append("The trace holds no ranges. Was the window reached, and annotated?")
    elif rows and not any(row.total_ns for row in rows):
        trace.warnings.append("The trace's ranges took no time, so there are no shares to give.")
    return Summary(trace, [ranks[number] for number in sorted(ranks)])


def _statistics(tree: Tree, parts: list[Part]) -> list[Row]:
    size = len(tree.keys)
    index = _join([part.rows for part in parts])
    took = _join([part.timeline.ranges.end - part.timeline.ranges.start for part in parts])
    color = np.full(size, NONE)
    for part in parts:
        given = part.timeline.ranges.color != NONE
        color[part.rows[given]] = part.timeline.ranges.color[given]
    count = np.bincount(index, minlength=size)
    total = intervals.sums(index, took, size)
    squares = np.bincount(index, (took - (total / count)[index]) ** 2, size)
    std = np.sqrt(squares / np.maximum(count - 1, 1))
    ordered, first = took[intervals.order_by(index)], np.cumsum(count) - count
    for begin, length in zip(first.tolist(), count.tolist(), strict=True):
        ordered[begin : begin + length].sort()

    def quantile(q: float) -> list[float]:
        position = (count - 1) * q
        low = ordered[first + np.floor(position).astype(np.int64)]
        high = ordered[first + np.ceil(position).astype(np.int64)]
        return list((low + (high - low) * (position % 1)).tolist())

    median, p95 = quantile(0.5), quantile(0.95)
    return [
        Row(
            index=i,
            key=key,
            count=int(count[i]),
            total_ns=int(total[i]),
            self_ns=int(total[i]) - tree.in_children[i],
            median_ns=median[i],
            p95_ns=p95[i],
            std_ns=float(std[i]),
            color=None if color[i] == NONE else int(color[i]),
            parent=tree.parents[i],
        )
        for i, key in enumerate(tree.keys)
    ]


def _add_shares(rank: Rank, tree: Tree) -> None:
    size = len(tree.keys)
    covered, whole = np.zeros(size, np.int64), 0
    inner = np.zeros(size, bool)
    for part in rank.trainers:
        timeline, ranges = part.timeline, part.timeline.ranges
        if len(rank.step_ns) and not len(timeline.steps):
            continue
        training = ranges.thread == timeline.thread
        start, end = timeline.span()
        # On a clock that runs only during steps, and as a union, so that no share exceeds 1.
        order = part.by_row[0]
        begins = intervals.clock(start, end, ranges.start)[order]
        ends = intervals.clock(start, end, ranges.end)[order]
        covered += intervals.union_by_group(part.by_row[1], begins, ends, size)
        whole += int((end - start).sum())
        inner[part.rows[training & ~timeline.around]] = True
    for part in rank.trainers:
        inner[part.rows[part.timeline.around]] = False
    for row in rank.rows:
        if whole and not row.key.worker:
            row.share = int(covered[row.index]) / whole
            parent = row.parent
            row.phase = bool(inner[row.index] and (parent is None or not inner[parent]))
