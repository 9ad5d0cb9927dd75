"""Device time from the events that the built-in trace recorded at the edges of ranges and steps.

Any measurement may be missing. A sum with a hole in it would be wrong, so only the steps that were
measured in full count.
"""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.measure.device_kernels import RowTotals
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import NONE, Activity, Ints, Mask, intervals, metrics


def read(placed: Placed) -> EventTimes | None:
    if metrics.DEVICE_TIME not in placed.process.measurements:
        return None
    times = EventTimes(placed)
    return times if times.is_complete.any() else None


class EventTimes:
    def __init__(self, placed: Placed) -> None:
        self._placed = placed
        process = self._process = placed.process
        ranges = process.ranges
        values = process.range_values(metrics.DEVICE_TIME)
        self._has_value = values != NONE
        self._range_ns = np.where(self._has_value, values, 0)
        self._is_timed_tag = np.isin(ranges.name, np.unique(ranges.name[self._has_value]))
        self._on_training_thread = ranges.thread == process.training_thread
        #: Which ranges a step needs in order to be complete.
        self._is_part = ~process.encloses_step & (ranges.is_async == 0)
        if len(process.steps):
            self._step_of_range, self._is_phase, self._step_ns = self._use_steps()
        else:
            self._step_of_range, self._is_phase, self._step_ns = self._use_outermost_ranges()
        self._step_of_range[~self._is_part] = -1
        self.is_complete = self._find_complete_steps()
        self._in_complete_step = np.r_[self.is_complete, False][self._step_of_range]
        self.has_gaps = bool((self.is_complete[:-1] & ~self.is_complete[1:]).any())
        self.covered = self.is_complete[: len(process.steps)]
        if not len(process.steps):
            self.has_gaps |= self._misses_later_calls()

    def _use_steps(self) -> tuple[Ints, Mask, Ints]:
        """Return each range's step, which ranges are phases, and each step's time or NONE."""
        process, ranges, steps = self._process, self._process.ranges, self._process.steps
        step_of_range = process.step_of_ranges()
        is_phase = self._is_part & self._on_training_thread & (step_of_range >= 0)
        # nsys and the frameworks also have ranges that are not this library's, and are never timed.
        is_tag = self._is_part & (self._is_timed_tag | (process.source == "trace"))
        is_phase &= is_tag & self._is_outermost(is_tag)
        has_phase = np.bincount(step_of_range[is_phase], minlength=len(steps)) > 0
        phases_ns = intervals.sum_by_group(
            step_of_range[is_phase], self._range_ns[is_phase], len(steps)
        )
        if process.has_recorded_steps:
            step_ns = process.step_values(metrics.STEP_DEVICE_TIME)
            is_usual = (step_ns != NONE) & (steps.was_shortened == 0)
            if steps.was_shortened.any() and is_usual.any():  # Its end is cut off here too.
                usual_ns = phases_ns + int(np.median((step_ns - phases_ns)[is_usual]))
                step_ns = np.where(is_usual, step_ns, np.minimum(step_ns, usual_ns))
            return step_of_range, is_phase, step_ns
        # Nothing timed these steps. Use the range that marks each one, or else its phases' sum.
        step_ns = np.where(has_phase, phases_ns, NONE)
        is_step = process.encloses_step & (step_of_range >= 0)
        is_step &= ranges.start == steps.start[step_of_range]
        is_step &= ranges.end == steps.end[step_of_range]
        step_ns[step_of_range[is_step]] = np.where(self._has_value, self._range_ns, NONE)[is_step]
        return step_of_range, is_phase, step_ns

    def _use_outermost_ranges(self) -> tuple[Ints, Mask, Ints]:
        """Do what `_use_steps` does, with the outermost measured ranges in place of steps."""
        ranges = self._process.ranges
        is_phase = self._has_value & self._on_training_thread & self._is_outermost(self._has_value)
        start, end = ranges.start[is_phase], ranges.end[is_phase]
        step_of_range = intervals.index_of(start, np.maximum(end, start + 1), ranges.start)
        step_of_range[ranges.end > np.r_[end, 0][step_of_range]] = -1
        return step_of_range, is_phase, self._range_ns[is_phase]

    def _is_outermost(self, counts: Mask) -> Mask:
        """Return which ranges have no ancestor among those that count."""
        ancestor = self._placed.process.parent.copy()
        unresolved = np.flatnonzero(ancestor >= 0)
        while len(unresolved):
            unresolved = unresolved[~counts[ancestor[unresolved]]]
            ancestor[unresolved] = self._placed.process.parent[ancestor[unresolved]]
            unresolved = unresolved[ancestor[unresolved] >= 0]
        return ancestor < 0

    def _find_complete_steps(self) -> Mask:
        """Return which steps have a time of their own, and one for each of their ranges."""

        def steps_without(is_missing: Mask) -> Mask:
            steps = self._step_of_range[is_missing & (self._step_of_range >= 0)]
            return ~np.isin(np.arange(len(self._step_ns)), steps)

        has_phases: Mask = steps_without(self._is_phase & ~self._has_value)
        has_phases &= self._step_ns != NONE
        has_all: Mask = has_phases & steps_without(self._is_timed_tag & ~self._has_value)
        # With more ranges in a step than there are events, most steps lack some inner ones. The
        # phases are still right then, and only the rows with holes go without device time.
        mostly_complete = 2 * int(has_all.sum()) >= int(has_phases.sum())
        return has_all if mostly_complete else has_phases

    def _misses_later_calls(self) -> bool:
        """Return whether a range that began after the first measured one has no value."""
        ranges = self._process.ranges
        if not self._has_value.any():
            return False
        is_later = ranges.start > ranges.start[self._has_value].min()
        return bool((is_later & self._is_timed_tag & ~self._has_value).any())

    def _per_step(self, calls: Ints) -> Ints:
        """Sum the ranges' times in each step, complete or not."""
        calls = calls[self._step_of_range[calls] >= 0]
        steps = self._step_of_range[calls]
        return intervals.sum_by_group(steps, self._range_ns[calls], len(self._step_ns))

    def _of_complete_steps(self, times: Ints) -> Ints:
        times = times[self.is_complete]
        return times if len(self._process.steps) else times.sum(keepdims=True)

    def _enclosed_steps(self, calls: Ints) -> tuple[Ints, Ints]:
        """For ranges around whole steps, return the first such step and the one after the last."""
        ranges, steps = self._process.ranges, self._process.steps
        first = np.searchsorted(steps.start, ranges.start[calls])
        return first, np.maximum(np.searchsorted(steps.end, ranges.end[calls], "right"), first)

    def step_times(self, row: int | None, activities: Activity) -> Ints:
        if row is None:
            return self._of_complete_steps(self._step_ns)
        calls = self._placed.ranges_of(row)
        times = self._per_step(calls)
        enclosed = self._enclosed_steps(calls[self._process.encloses_step[calls]])
        is_enclosed = intervals.contain(*intervals.merge(*enclosed), np.arange(len(times)))
        return self._of_complete_steps(np.where(is_enclosed, self._step_ns, times))

    def untagged_ns(self) -> Ints:
        step_ns = np.where(self.is_complete, self._step_ns, 0)
        tagged_ns = self._per_step(np.flatnonzero(self._is_phase))
        return self._of_complete_steps(np.maximum(step_ns - tagged_ns, 0))

    def row_totals(self, row_count: int) -> RowTotals:
        counts = self._has_value & (self._in_complete_step | (self._step_of_range < 0))
        total_ns = np.where(counts, self._range_ns, 0)
        in_steps_ns = np.where(self._in_complete_step, self._range_ns, 0)
        # A range around whole steps has their time, even if its own was not measured.
        calls = np.flatnonzero(self._process.encloses_step & self._on_training_thread)
        first, last = self._enclosed_steps(calls)
        time_before = np.r_[0, np.cumsum(np.where(self.is_complete, self._step_ns, 0))]
        complete_before = np.r_[0, np.cumsum(self.is_complete)]
        complete_count = complete_before[last] - complete_before[first]
        in_steps_ns[calls] = time_before[last] - time_before[first]
        keeps_own = self._has_value[calls] & (complete_count == last - first)
        total_ns[calls] = np.where(keeps_own, self._range_ns[calls], in_steps_ns[calls])
        counts[calls] = keeps_own | (complete_count > 0)
        rows = self._placed.row_of_range
        return RowTotals(
            intervals.sum_by_group(rows, total_ns, row_count),
            intervals.sum_by_group(rows, in_steps_ns, row_count),
            np.bincount(rows[counts], minlength=row_count) > 0,
            np.bincount(rows[self._in_complete_step & ~self._has_value], minlength=row_count) > 0,
        )
