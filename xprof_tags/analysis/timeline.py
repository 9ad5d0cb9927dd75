"""Prepares each process for summing: finds its steps and training thread, and filters events."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis import intervals, measurements
from xprof_tags.analysis.gpu_work import GpuWork
from xprof_tags.analysis.model import (
    NONE,
    Kernels,
    Names,
    Operators,
    Process,
    Quantity,
    Ranges,
    Steps,
    Trace,
    TraceError,
)
from xprof_tags.analysis.steps import StepSelection, find_steps

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

#: A framework's profiler has its own clock, so its ranges may stick out of a step by this much.
_CLOCK_SKEW_NS = 50_000


@dataclass
class Timeline:
    """The events of one process that count in the report."""

    process: Process
    #: Sorted by thread and start, with each parent before its children.
    ranges: Ranges
    #: Which ranges contain a whole step, as an epoch does. They explain none of a step's time.
    encloses_step: Mask
    #: Sorted, and not overlapping. A worker shares the steps of its trainer.
    steps: Steps
    training_thread: int | None
    kernels: Kernels
    operators: Operators
    names: Names
    #: Whether the steps are the ones that this library recorded, and not derived from ranges.
    has_recorded_steps: bool
    #: The indexes of the ranges that `restrict_to` shortened.
    clipped: Ints = field(default_factory=lambda: np.zeros(0, np.int64))

    @cached_property
    def gpu_work(self) -> GpuWork | None:
        """All of the process's work on GPUs, since that of other steps keeps them busy too."""
        if not len(self.process.kernels):
            return None
        return GpuWork(self.process, self.names, has_steps=len(self.steps) > 0)

    def range_values(self, quantity: Quantity) -> Ints:
        """Return what was measured for each range, or NONE."""
        is_eligible = self.ranges.is_async == 0
        is_eligible[self.clipped] = False
        return measurements.of_ranges(self.process, quantity, self.ranges, is_eligible)

    def step_values(self, quantity: Quantity) -> Ints:
        """Return what was measured for each step, or NONE."""
        if not self.has_recorded_steps:
            return np.full(len(self.steps), NONE)
        return measurements.of_steps(self.process, quantity, self.steps)

    def step_of_ranges(self) -> Ints:
        """Return the index of the step in which each range has its middle, or -1."""
        middle = self.ranges.start + (self.ranges.end - self.ranges.start) // 2
        return intervals.index_of(self.steps.start, self.steps.end, middle)

    def untagged_ns(self) -> Ints:
        """Return each step's time outside all of the training thread's ranges."""
        counts = (self.ranges.thread == self.training_thread) & ~self.encloses_step
        tagged = intervals.merge(self.ranges.start[counts], self.ranges.end[counts])
        steps = self.steps
        return steps.end - steps.start - intervals.time_in_bins(*tagged, steps.start, steps.end)

    def measured_intervals(self) -> tuple[Ints, Ints]:
        """Return the intervals that shares are relative to.

        These are the steps. Without steps there is one interval, which covers the training
        thread's ranges or, without those, the kernels.
        """
        if len(self.steps):
            return self.steps.start, self.steps.end
        on_training_thread = self.ranges.thread == self.training_thread
        table = self.ranges.take(on_training_thread) if on_training_thread.any() else self.kernels
        if not len(table):
            return table.start, table.end
        return table.start.min(keepdims=True), table.end.max(keepdims=True)

    def restrict_to(self, start: Ints, end: Ints) -> None:
        """Drop the events that begin outside these intervals.

        Ranges that enclose a step are clipped instead, so that their children keep their paths.
        """
        ranges = self.ranges
        keep = intervals.contain(start, end, ranges.start)
        if self.encloses_step.any():
            enclosing = ranges.take(self.encloses_step)
            time_inside = intervals.time_in_bins(start, end, enclosing.start, enclosing.end)
            keep[self.encloses_step] = time_inside > 0
        if not keep.all():
            self.ranges, self.encloses_step = ranges.take(keep), self.encloses_step[keep]
        if self.encloses_step.any() and len(start):
            sticks_out = (self.ranges.start < start[0]) | (self.ranges.end > end[-1])
            self.clipped = np.flatnonzero(self.encloses_step & sticks_out)
            for edges in (self.ranges.start, self.ranges.end):
                edges[self.encloses_step] = np.clip(edges[self.encloses_step], start[0], end[-1])
        self.kernels = self.kernels.take(intervals.contain(start, end, self.kernels.host_time))
        self.operators = self.operators.take(
            intervals.contain(start, end, self.operators.host_time)
        )


def build_timelines(trace: Trace, selection: StepSelection) -> list[Timeline]:
    """Return a timeline for each process, with only the selected steps."""
    timelines = [_build_timeline(process, trace, selection.tag) for process in trace.processes]
    step_numbers = np.concatenate([[], *(timeline.steps.number for timeline in timelines)])
    _check_selection_matches(selection, step_numbers, trace.files)
    if selection.tag is not None:
        _warn_of_time_between_steps(timelines, selection.tag, trace)
    trainers = [
        _trainer_of(timeline, timelines) if timeline.process.worker else timeline
        for timeline in timelines
    ]
    if selection.span is not None:
        for timeline in timelines:
            timeline.steps = timeline.steps.take(selection.includes(timeline.steps.number))
    for timeline, trainer in zip(timelines, trainers, strict=True):
        timeline.steps = trainer.steps
        if selection.span is not None:
            timeline.restrict_to(timeline.steps.start, timeline.steps.end)
    return timelines


def _check_selection_matches(selection: StepSelection, numbers: Ints, files: list[str]) -> None:
    """Raise `TraceError` if `--step-tag` or `--steps` selects no step."""
    file_list = ", ".join(files[:3])
    if len(files) > 3:
        file_list += ", ..."
    if selection.tag is not None and not len(numbers):
        raise TraceError(
            f"{file_list}: No range is named {selection.tag!r}. Give --step-tag a name from the "
            "report that you get without that option."
        )
    if selection.span is None or selection.includes(numbers).any():
        return
    if len(numbers):
        raise TraceError(
            f"{file_list}: --steps matches no step. The trace has steps {numbers.min():.0f} to "
            f"{numbers.max():.0f}."
        )
    raise TraceError(
        f"{file_list}: --steps matches no step, because the trace has none. Use --step-tag to "
        "name a range that marks the steps."
    )


def _warn_of_time_between_steps(timelines: list[Timeline], step_tag: str, trace: Trace) -> None:
    """Add a warning if the ranges that mark the steps cover less than half of the time."""
    all_steps = [timeline.steps for timeline in timelines if len(timeline.steps)]
    inside_ns = sum(int((steps.end - steps.start).sum()) for steps in all_steps)
    total_ns = sum(int(steps.end[-1] - steps.start[0]) for steps in all_steps)
    if 2 * inside_ns < total_ns:
        trace.warnings.append(
            f"{1 - inside_ns / total_ns:.0%} of the time lies between the {step_tag!r} ranges, so "
            "the shares and findings ignore it. Run the report without --step-tag to include it."
        )


def _build_timeline(process: Process, trace: Trace, step_tag: str | None) -> Timeline:
    ranges, kernels = process.ranges, process.kernels
    # Move the ranges to the timeline instead of keeping two copies: a million take 56 MB.
    process.ranges = Ranges.from_rows()
    if process.source == "nsys" and len(process.windows):
        # nsys may have recorded before and after the windows, so clip the events to them.
        window_start, window_end = intervals.merge(process.windows.start, process.windows.end)
        kernels = kernels.take(intervals.contain(window_start, window_end, kernels.host_time))
        in_window = intervals.contain(window_start, window_end, ranges.start)
        if not in_window.all():
            ranges = ranges.take(in_window)
        latest_end = window_end[np.searchsorted(window_start, ranges.start, "right") - 1]
        ranges.end = np.minimum(ranges.end, latest_end)
    recorded_steps = _sorted_without_overlaps(process.steps)
    if process.empty_fetches and len(recorded_steps):
        ranges, recorded_steps = _drop_empty_steps(
            ranges, recorded_steps, np.array(process.empty_fetches)
        )
    order = intervals.sort_order(ranges.thread, ranges.start, -ranges.end, ranges.is_async)
    if (order[1:] < order[:-1]).any():
        ranges = ranges.take(order)
    ranges, steps, is_step = find_steps(ranges, recorded_steps, trace.names, step_tag)
    steps = Steps.from_rows() if process.worker else _sorted_without_overlaps(steps)
    next_step = np.searchsorted(steps.start, ranges.start, "right")
    encloses_step = is_step | (np.r_[steps.end, np.iinfo(np.int64).max][next_step] <= ranges.end)
    thread = _find_training_thread(ranges, steps)
    has_recorded_steps = step_tag is None and len(recorded_steps) > 0
    return Timeline(
        process,
        ranges,
        encloses_step,
        steps,
        thread,
        kernels,
        process.operators,
        trace.names,
        has_recorded_steps,
    )


def _sorted_without_overlaps(steps: Steps) -> Steps:
    """Sort the steps, and drop each one that starts before an earlier one has ended."""
    steps = steps.take(np.lexsort((-steps.end, steps.start)))
    latest_end = np.maximum.accumulate(steps.end)
    return steps.take(np.r_[True, steps.start[1:] >= latest_end[:-1]][: len(steps)])


def _drop_empty_steps(ranges: Ranges, steps: Steps, empty_fetches: Ints) -> tuple[Ranges, Steps]:
    """Drop the steps whose fetch found no batch, and the ranges inside them."""
    step_of_fetch = np.searchsorted(steps.start, empty_fetches, "right") - 1
    is_empty = np.zeros(len(steps), bool)
    fetch_in_step = (step_of_fetch >= 0) & (empty_fetches <= steps.end[step_of_fetch])
    is_empty[step_of_fetch[fetch_in_step]] = True
    # A range is matched to a step by its midpoint, because its edges may be off by the clock skew.
    step = (
        np.searchsorted(steps.start, ranges.start + (ranges.end - ranges.start) // 2, "right") - 1
    )
    in_step = (step >= 0) & (ranges.thread == steps.thread[step])
    in_step &= steps.start[step] - _CLOCK_SKEW_NS <= ranges.start
    in_step &= ranges.start <= steps.end[step]
    in_step &= ranges.end <= steps.end[step] + _CLOCK_SKEW_NS
    return ranges.take(~(in_step & is_empty[step])), steps.take(~is_empty)


def _find_training_thread(ranges: Ranges, steps: Steps) -> int | None:
    """Return the thread with the most time in steps or, if there are none, in ranges."""
    table = steps if len(steps) else ranges
    if not len(table):
        return None
    threads, thread_index = np.unique(table.thread, return_inverse=True)
    thread_ns = intervals.union_by_group(thread_index, table.start, table.end, len(threads))
    return int(threads[thread_ns.argmax()])


def _trainer_of(worker: Timeline, timelines: list[Timeline]) -> Timeline:
    """Return the trainer on the worker's rank that overlaps it most in time, or else the worker."""
    rank, ranges = worker.process.rank, worker.ranges
    trainers = [other for other in timelines if len(other.steps) and other.process.rank == rank]
    if not trainers or not len(ranges):
        return worker
    start, end = int(ranges.start.min()), int(ranges.end.max())

    def overlap_ns(trainer: Timeline) -> int:
        return min(end, int(trainer.steps.end[-1])) - max(start, int(trainer.steps.start[0]))

    return max(trainers, key=overlap_ns)
