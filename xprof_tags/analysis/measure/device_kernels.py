"""Device time from a kernel trace.

A range on the training thread gets the work that any thread launched while it was open, and the
GPU's idle time meanwhile. A range on another thread gets only the work that it launched. If a
process uses several GPUs, the times are their mean, so that they still add up to the step.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import Activity, Ints, Mask, intervals
from xprof_tags.analysis.model.gpu_work import GpuWork

#: If less of the work than this has a known launch, the tags' device times would mislead.
MIN_LAUNCHED_SHARE = 0.5


class RowTotals(NamedTuple):
    """One window's device time for each row."""

    total_ns: Ints
    #: The part that lies in the measured steps.
    in_steps_ns: Ints
    #: Which rows have any device time.
    is_measured: Mask
    #: Which rows lack it for a call in a measured step, so that their sums would be too low.
    is_incomplete: Mask


class _ThreadEdges(NamedTuple):
    """The edges of one thread's ranges and of the steps, on the device's clock."""

    #: The index of the thread's first range.
    first: int
    start: Ints
    end: Ints
    step_start: Ints
    step_end: Ints


def read(placed: Placed) -> KernelTimes | None:
    work = placed.process.gpu_work
    if work is None or work.launched_share < MIN_LAUNCHED_SHARE:
        return None
    if placed.process.training_thread is None:
        return None
    return KernelTimes(placed, work)


class KernelTimes:
    def __init__(self, placed: Placed, work: GpuWork) -> None:
        self.covered = np.ones(len(placed.process.steps), bool)
        self.has_gaps = False
        self._placed, self._process, self._work = placed, placed.process, work
        self._steps = placed.process.measured_intervals()
        self._cached_edges: dict[Activity, dict[int, _ThreadEdges]] = {}

    def _edges(self, activities: Activity) -> dict[int, _ThreadEdges]:
        """Return the edges, by thread, on a clock that runs only during these activities."""
        if activities in self._cached_edges:
            return self._cached_edges[activities]
        ranges, work = self._process.ranges, self._work
        edges = self._cached_edges[activities] = {}
        for thread in {self._process.training_thread, *work.launching_threads}:
            assert thread is not None
            first, last = np.searchsorted(ranges.thread, [thread, thread + 1]).tolist()
            if first == last:
                continue
            columns = [ranges.start[first:last], ranges.end[first:last], *self._steps]
            times = np.concatenate(columns)
            if thread == self._process.training_thread:
                times = work.time_before(times, activities, launched_only=True)
            else:
                times = work.time_before(times, activities & Activity.WORK, thread=thread)
            bounds = np.cumsum([len(column) for column in columns[:-1]])
            edges[thread] = _ThreadEdges(first, *np.split(times // work.gpu_count, bounds))
        return edges

    def step_times(self, row: int | None, activities: Activity) -> Ints:
        if row is None:
            times = self._work.time_before(np.concatenate(self._steps), activities)
            start, end = np.split(times // self._work.gpu_count, 2)
            return end - start
        calls = self._placed.ranges_of(row)
        total = np.zeros(len(self._steps[0]), np.int64)
        for edges in self._edges(activities).values():
            own = calls[(calls >= edges.first) & (calls < edges.first + len(edges.start))]
            start, end = intervals.merge(
                edges.start[own - edges.first], edges.end[own - edges.first]
            )
            total += intervals.time_in_bins(start, end, edges.step_start, edges.step_end)
        return total

    def untagged_ns(self) -> Ints:
        untagged_ns = self.step_times(None, Activity.ALL)
        for thread, edges in self._edges(Activity.ALL).items():
            if thread == self._process.training_thread:
                counts = ~self._process.encloses_step[edges.first :][: len(edges.start)]
                tagged = intervals.merge(edges.start[counts], edges.end[counts])
                untagged_ns -= intervals.time_in_bins(*tagged, edges.step_start, edges.step_end)
        return np.maximum(untagged_ns, 0)

    def row_totals(self, row_count: int) -> RowTotals:
        total_ns, in_steps_ns = np.zeros((2, row_count), np.int64)
        for edges in self._edges(Activity.ALL).values():
            rows = self._placed.row_of_range[edges.first :][: len(edges.start)]
            order = intervals.sort_order(rows)
            rows, start, end = rows[order], edges.start[order], edges.end[order]
            total_ns += intervals.union_by_group(rows, start, end, row_count)
            start = intervals.disjoint_time_before(edges.step_start, edges.step_end, start)
            end = intervals.disjoint_time_before(edges.step_start, edges.step_end, end)
            in_steps_ns += intervals.union_by_group(rows, start, end, row_count)
        is_measured = np.bincount(self._placed.row_of_range, minlength=row_count) > 0
        return RowTotals(total_ns, in_steps_ns, is_measured, np.zeros(row_count, bool))
