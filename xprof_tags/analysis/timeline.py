"""Makes one process ready to be summed up: its steps, its training thread and what counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.model import Kernels, Process, Ranges, Steps, Trace, TraceError
from xprof_tags.analysis.steps import Selection, find_steps

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

_SLACK_NS = 50_000


@dataclass
class Timeline:
    process: Process
    #: Sorted by thread and start, with a parent before its children.
    ranges: Ranges
    #: Which ranges hold a whole step, as an epoch does. They explain none of a step's time.
    around: Mask
    #: Sorted, and not overlapping. A worker has its trainer's.
    steps: Steps
    #: The training thread.
    thread: int | None
    kernels: Kernels
    operators: Ranges

    def untagged(self) -> Ints:
        """Each step's time outside all of the training thread's ranges."""
        tags = (self.ranges.thread == self.thread) & ~self.around
        tagged = intervals.merge(self.ranges.start[tags], self.ranges.end[tags])
        steps = self.steps
        return steps.end - steps.start - intervals.overlap(*tagged, steps.start, steps.end)

    def span(self) -> tuple[Ints, Ints]:
        """What shares are of: the steps, else the tagged span, else that of the kernels."""
        if len(self.steps):
            return self.steps.start, self.steps.end
        training = self.ranges.thread == self.thread
        table = self.ranges.take(training) if training.any() else self.kernels
        if not len(table):
            return table.start, table.end
        return table.start.min(keepdims=True), table.end.max(keepdims=True)

    def keep(self, start: Ints, end: Ints) -> None:
        """Drop what begins outside these intervals, and clip the rest to the last of them."""
        ranges = self.ranges
        wanted = intervals.within(start, end, ranges.start)
        if self.around.any():  # They stay, so that the paths do.
            around = ranges.take(self.around)
            wanted[self.around] = intervals.overlap(start, end, around.start, around.end) > 0
        if not wanted.all():
            self.ranges, self.around = ranges.take(wanted), self.around[wanted]
        if self.around.any() and len(start):
            for edge in (self.ranges.start, self.ranges.end):
                edge[self.around] = np.clip(edge[self.around], start[0], end[-1])
        self.kernels = self.kernels.take(intervals.within(start, end, self.kernels.moment))
        self.operators = self.operators.take(intervals.within(start, end, self.operators.start))


def prepare(trace: Trace, selection: Selection) -> list[Timeline]:
    timelines = [_prepare(process, trace, selection.tag) for process in trace.processes]
    files = ", ".join(trace.files[:3]) + ", ..." * (len(trace.files) > 3)
    numbers = np.concatenate([[], *(timeline.steps.number for timeline in timelines)])
    if selection.tag is not None and not len(numbers):
        raise TraceError(f"{files}: no range is named {selection.tag!r}, so it marks no steps.")
    stepped = [t.steps for t in timelines if len(t.steps) and selection.tag is not None]
    inside = sum(int((steps.end - steps.start).sum()) for steps in stepped)
    if 2 * inside < (whole := sum(int(steps.end[-1] - steps.start[0]) for steps in stepped)):
        trace.warnings.append(
            f"{1 - inside / whole:.0%} of the time lies between the {selection.tag!r} ranges, and "
            "so counts in no share or finding. Look also without --step-tag."
        )
    trainers = {id(t): _trainer_of(t, timelines) if t.process.worker else t for t in timelines}
    if selection.span is not None:
        if not selection.holds(numbers).any():
            has = "no steps. --step-tag names a range that marks them"
            if len(numbers):
                has = f"steps {numbers.min():.0f} to {numbers.max():.0f}"
            raise TraceError(f"{files}: --steps matches no step, as the trace has {has}.")
        for timeline in timelines:
            timeline.steps = timeline.steps.take(selection.holds(timeline.steps.number))
    for timeline in timelines:
        timeline.steps = trainers[id(timeline)].steps
        if selection.span is not None:
            timeline.keep(timeline.steps.start, timeline.steps.end)
    return timelines


def _prepare(process: Process, trace: Trace, step_tag: str | None) -> Timeline:
    ranges, kernels = process.ranges, process.kernels
    # The ranges move to the timeline, since a million of them take 56 MB.
    process.ranges = Ranges.from_rows()
    if process.source == "nsys" and len(process.windows):  # nsys may have recorded beyond them
        windows = intervals.merge(process.windows.start, process.windows.end)
        kernels = kernels.take(intervals.within(*windows, kernels.moment))
        if not (inside := intervals.within(*windows, ranges.start)).all():
            ranges = ranges.take(inside)
        ends = windows[1][np.searchsorted(windows[0], ranges.start, "right") - 1]
        ranges.end = np.minimum(ranges.end, ends)
    own = _in_order(process.steps)
    if process.empty_fetches and len(own):
        ranges, own = _without_empty_fetches(ranges, own, np.array(process.empty_fetches))
    order = intervals.order_by(ranges.thread, ranges.start, -ranges.end, ranges.overlaps)
    if (order[1:] < order[:-1]).any():
        ranges = ranges.take(order)
    ranges, steps, is_step = find_steps(ranges, own, trace.names, step_tag)
    steps = Steps.from_rows() if process.worker else _in_order(steps)
    first_inside = np.searchsorted(steps.start, ranges.start, "right")
    around = is_step | (np.r_[steps.end, np.iinfo(np.int64).max][first_inside] <= ranges.end)
    thread = _training_thread(ranges, steps)
    return Timeline(process, ranges, around, steps, thread, kernels, process.operators)


def _in_order(steps: Steps) -> Steps:
    steps = steps.take(np.lexsort((-steps.end, steps.start)))
    reach = np.maximum.accumulate(steps.end)
    return steps.take(np.r_[True, steps.start[1:] >= reach[:-1]][: len(steps)])


def _without_empty_fetches(ranges: Ranges, steps: Steps, moments: Ints) -> tuple[Ranges, Steps]:
    holder = np.searchsorted(steps.start, moments, "right") - 1
    empty = np.zeros(len(steps), bool)
    empty[holder[(holder >= 0) & (moments <= steps.end[holder])]] = True
    # With some slack, since a framework's profiler has its own clock.
    step = (
        np.searchsorted(steps.start, ranges.start + (ranges.end - ranges.start) // 2, "right") - 1
    )
    inside = (step >= 0) & (ranges.thread == steps.thread[step])
    inside &= (steps.start[step] - _SLACK_NS <= ranges.start) & (ranges.start <= steps.end[step])
    inside &= ranges.end <= steps.end[step] + _SLACK_NS
    return ranges.take(~(inside & empty[step])), steps.take(~empty)


def _training_thread(ranges: Ranges, steps: Steps) -> int | None:
    """The thread that holds the steps, else the one with the most tagged time."""
    table = steps if len(steps) else ranges
    if not len(table):
        return None
    threads, index = np.unique(table.thread, return_inverse=True)
    time = intervals.union_by_group(index, table.start, table.end, len(threads))
    return int(threads[time.argmax()])


def _trainer_of(worker: Timeline, timelines: list[Timeline]) -> Timeline:
    """Of those on the worker's rank, the one that ran most nearly at the same time."""
    rank, ranges = worker.process.rank, worker.ranges
    candidates = [t for t in timelines if len(t.steps) and t.process.rank == rank]
    if not candidates or not len(ranges):
        return worker
    first, last = int(ranges.start.min()), int(ranges.end.max())
    return max(
        candidates,
        key=lambda t: min(last, int(t.steps.end[-1])) - max(first, int(t.steps.start[0])),
    )
