"""Prepares each process for summing: finds its steps and training thread, and filters events."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field, replace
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
from xprof_tags.analysis.steps import StepSelection, count_concurrent_calls, find_steps

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

#: A framework's profiler has its own clock, so its ranges may stick out of a step by this much.
_CLOCK_SKEW_NS = 50_000
_NEVER = np.iinfo(np.int64).max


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
    #: For each step, the end of the time outside steps that follows it: the next step's start, or
    #: the end of the window.
    gap_end: Ints
    #: The starts of all of the process's steps, whether they are selected or not.
    all_step_starts: Ints
    #: The start of its first range and the end of its last, before any steps were selected.
    span: tuple[int, int]
    #: The indexes of the ranges that `restricted` shortened.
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

    def around_steps(self) -> Mask:
        """Return which ranges the training thread is in for whole steps, as for an epoch."""
        is_around: Mask = self.encloses_step & (self.ranges.thread == self.training_thread)
        is_around &= self.ranges.is_async == 0
        return is_around

    def ends_a_window(self) -> Mask:
        """Return which steps are followed by the end of the recording, and not by another step."""
        next_step = np.searchsorted(self.all_step_starts, self.gap_end)
        is_last: Mask = np.r_[self.all_step_starts, _NEVER][next_step] != self.gap_end
        return is_last

    def ends_a_stretch(self) -> Mask:
        """Return which steps are the last of a window, or come before steps that were left out."""
        is_last: Mask = self.gap_end < np.r_[self.steps.start[1:], _NEVER][: len(self.steps)]
        return is_last

    def restricted(self, steps: Steps, gap_end: Ints, start: Ints, end: Ints) -> Timeline:
        """Return a copy with these steps, and with the events that begin in these intervals.

        Ranges that enclose a step are clipped instead, so that their children keep their paths.
        """
        copy = replace(self, steps=steps, gap_end=gap_end)
        copy._drop_events_outside(start, end)
        return copy

    def part(self, steps: Steps, gap_end: Ints, start: Ints, end: Ints) -> Timeline:
        """Like `restricted`, but keep whole the ranges around these steps, and no others."""
        around = self.ranges.take(self.encloses_step)
        keep = intervals.contain(start, end, self.ranges.start)
        first, last = (np.searchsorted(steps.start, edge) for edge in (around.start, around.end))
        keep[self.encloses_step] = last > first
        copy = replace(self, steps=steps, gap_end=gap_end)
        copy._keep(keep, start, end)
        return copy

    def _keep(self, ranges: Mask, start: Ints, end: Ints) -> None:
        """Keep these ranges, and the kernels and operators that begin in these intervals."""
        self.clipped = np.flatnonzero(np.isin(np.flatnonzero(ranges), self.clipped))
        if not ranges.all() or self.encloses_step.any():  # Clipping needs its own copy.
            self.ranges, self.encloses_step = self.ranges.take(ranges), self.encloses_step[ranges]
        self.kernels = self.kernels.take(intervals.contain(start, end, self.kernels.host_time))
        self.operators = self.operators.take(
            intervals.contain(start, end, self.operators.host_time)
        )

    def _drop_events_outside(self, start: Ints, end: Ints) -> None:
        ranges = self.ranges
        keep = intervals.contain(start, end, ranges.start)
        if self.encloses_step.any():
            enclosing = ranges.take(self.encloses_step)
            time_inside = intervals.time_in_bins(start, end, enclosing.start, enclosing.end)
            keep[self.encloses_step] = time_inside > 0
        self._keep(keep, start, end)
        if self.encloses_step.any() and len(start):
            sticks_out = (self.ranges.start < start[0]) | (self.ranges.end > end[-1])
            self.clipped = np.flatnonzero(self.encloses_step & sticks_out)
            for edges in (self.ranges.start, self.ranges.end):
                edges[self.encloses_step] = np.clip(edges[self.encloses_step], start[0], end[-1])


def build_timelines(trace: Trace, selection: StepSelection) -> list[Timeline]:
    """Return a timeline for each process, with only the selected steps."""
    step_tag = _usable_step_tag(trace, selection.tag)
    timelines = [_build_timeline(process, trace, step_tag) for process in trace.processes]
    step_numbers = np.concatenate([[], *(timeline.steps.number for timeline in timelines)])
    _check_selection_matches(selection._replace(tag=step_tag), step_numbers, trace.files)
    if step_tag is not None:
        _warn_of_time_between_steps(timelines, step_tag, trace)
    _give_workers_their_trainers_steps(timelines)
    if selection.span is None:
        return timelines
    selected: dict[int, tuple[Steps, Ints]] = {}
    for index, timeline in enumerate(timelines):
        if id(timeline.steps) not in selected:  # Workers must go on sharing their trainer's steps.
            selected[id(timeline.steps)] = _select_steps(timeline, selection)
        steps, gap_end = selected[id(timeline.steps)]
        timelines[index] = timeline.restricted(steps, gap_end, steps.start, gap_end)
    return timelines


def _select_steps(timeline: Timeline, selection: StepSelection) -> tuple[Steps, Ints]:
    """Return the selected steps, and their `gap_end`. Only the gaps between two of them count."""
    steps = timeline.steps
    is_selected = selection.includes(steps.number)
    next_is_selected = np.r_[is_selected[1:], False][: len(steps)] & ~timeline.ends_a_stretch()
    gap_end = np.where(next_is_selected, timeline.gap_end, steps.end)
    return steps.take(is_selected), gap_end[is_selected]


def _usable_step_tag(trace: Trace, step_tag: str | None) -> str | None:
    """Return the tag, or else warn that its calls overlap too much to be steps."""
    if step_tag is None:
        return None
    trainers = [process for process in trace.processes if not process.worker]
    counts = [count_concurrent_calls(each.ranges, trace.names, step_tag) for each in trainers]
    calls, concurrent = np.sum([(0, 0), *counts], axis=0).tolist()
    if not concurrent:
        return step_tag
    problem = f"{concurrent:,} of the {calls:,} {step_tag!r} ranges begin while another one runs"
    if 4 * concurrent < calls:
        trace.warnings.append(f"{problem}, so they are not counted as steps.")
        return step_tag
    trace.warnings.append(
        f"{problem}. Steps cannot overlap, so --step-tag is ignored. The row of {step_tag!r} has "
        "the times of its calls."
    )
    return None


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
            "the steps' shares leave it out. Run the report without --step-tag to include it."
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
    encloses_step = is_step | _find_enclosing_ranges(ranges, steps)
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
        _find_gap_ends(process, ranges, steps, thread, is_tagged=step_tag is not None),
        steps.start,
        (int(ranges.start.min()), int(ranges.end.max())) if len(ranges) else (0, 0),
    )


def _find_enclosing_ranges(ranges: Ranges, steps: Steps) -> Mask:
    """Return which ranges contain a whole step."""
    if not len(steps):
        return np.zeros(len(ranges), bool)
    next_step = np.searchsorted(steps.start, ranges.start, "right")
    encloses: Mask = np.r_[steps.end, _NEVER][next_step] <= ranges.end
    if encloses.any():
        # A step lasts until the next one begins, so an epoch with a single step ends inside it.
        is_epoch = np.isin(ranges.name, ranges.name[encloses & (ranges.is_async == 0)])
        encloses |= is_epoch & (np.r_[steps.start, _NEVER][next_step] < ranges.end - _CLOCK_SKEW_NS)
    return encloses


def _find_gap_ends(
    process: Process, ranges: Ranges, steps: Steps, thread: int | None, *, is_tagged: bool
) -> Ints:
    if not len(steps):
        return steps.end
    if len(process.windows):
        window_start, window_end = intervals.merge(process.windows.start, process.windows.end)
        middle = steps.start + (steps.end - steps.start) // 2
        window = intervals.index_of(window_start, window_end, middle)
        gap_end = np.minimum(np.r_[steps.start[1:], _NEVER], np.r_[window_end, NONE][window])
        return np.where(gap_end > steps.end, gap_end, steps.end)
    # Where step numbers jump, the profiler was off, unless the file is known to be one recording.
    is_recorded = (np.diff(steps.number) == 1) | is_tagged | process.cut_short
    last_end = int(steps.end[-1])
    is_later = (ranges.start >= last_end) & (ranges.thread == thread)
    if is_later.any():
        # What follows the last step may be a step that the file doesn't have whole.
        first = np.flatnonzero(is_later)[0]
        in_steps = intervals.contain(steps.start, steps.end, ranges.start)
        if ranges.name[first] not in ranges.name[in_steps]:
            last_end = int(ranges.end[is_later].max())
    return np.append(np.where(is_recorded, steps.start[1:], steps.end[:-1]), last_end)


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


def _give_workers_their_trainers_steps(timelines: list[Timeline]) -> None:
    """A worker's trainer is the one on its rank that overlaps it most in time."""
    trainers: dict[int, list[Timeline]] = defaultdict(list)
    for timeline in timelines:
        if len(timeline.steps):
            trainers[timeline.process.rank].append(timeline)
    spans = {
        rank: np.array([(each.steps.start[0], each.steps.end[-1]) for each in of_rank]).T
        for rank, of_rank in trainers.items()
    }
    for worker in timelines:
        rank = worker.process.rank
        if worker.process.worker and rank in spans and len(worker.ranges):
            (start, end), (their_start, their_end) = worker.span, spans[rank]
            overlap_ns = np.minimum(end, their_end) - np.maximum(start, their_start)
            trainer = trainers[rank][overlap_ns.argmax()]
            worker.steps, worker.gap_end = trainer.steps, trainer.gap_end
