"""Makes one process ready to be summed up: its steps, its training thread and what counts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.model import Process, Ranges, Steps

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

T = TypeVar("T", Ranges, Steps)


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

    def untagged(self) -> Ints:
        """Each step's time outside all of the training thread's ranges."""
        tags = self.ranges.take((self.ranges.thread == self.thread) & ~self.around)
        tagged = intervals.merge(tags.start, tags.end)
        steps = self.steps
        return steps.end - steps.start - intervals.overlap(*tagged, steps.start, steps.end)


def prepare(processes: list[Process]) -> list[Timeline]:
    timelines = [_prepare(process) for process in processes]
    for timeline in timelines:
        if timeline.process.worker:
            timeline.steps = _trainers_steps(timeline, timelines)
    return timelines


def _prepare(process: Process) -> Timeline:
    ranges, steps = process.ranges, _in_order(process.steps)
    if process.empty_fetches and len(steps):
        ranges, steps = _without_empty_fetches(ranges, steps, np.array(process.empty_fetches))
    ranges = ranges.take(np.lexsort((ranges.overlaps, -ranges.end, ranges.start, ranges.thread)))
    first_inside = np.searchsorted(steps.start, ranges.start, "right")
    around = np.r_[steps.end, np.iinfo(np.int64).max][first_inside] <= ranges.end
    return Timeline(process, ranges, around, steps, _training_thread(ranges, steps))


def _in_order(steps: Steps) -> Steps:
    steps = steps.take(np.lexsort((-steps.end, steps.start)))
    reach = np.maximum.accumulate(steps.end)
    return steps.take(np.r_[True, steps.start[1:] >= reach[:-1]][: len(steps)])


def _without_empty_fetches(ranges: Ranges, steps: Steps, moments: Ints) -> tuple[Ranges, Steps]:
    holder = np.searchsorted(steps.start, moments, "right") - 1
    empty = np.zeros(len(steps), bool)
    empty[holder[(holder >= 0) & (moments <= steps.end[holder])]] = True
    step = np.searchsorted(steps.start, ranges.start, "right") - 1
    inside = (step >= 0) & (ranges.end <= steps.end[step]) & (ranges.thread == steps.thread[step])
    return ranges.take(~(inside & empty[step])), steps.take(~empty)


def _training_thread(ranges: Ranges, steps: Steps) -> int | None:
    """The thread that holds the steps, else the one with the most tagged time."""
    table = steps if len(steps) else ranges
    if not len(table):
        return None
    threads, index = np.unique(table.thread, return_inverse=True)
    time = intervals.union_by_group(index, table.start, table.end, len(threads))
    return int(threads[time.argmax()])


def _trainers_steps(worker: Timeline, timelines: list[Timeline]) -> Steps:
    """The steps of the worker's rank that ran most nearly at the same time."""
    ranges = worker.ranges
    candidates = [
        other.steps
        for other in timelines
        if len(other.steps)
        and not other.process.worker
        and other.process.rank == worker.process.rank
    ]
    if not candidates or not len(ranges):
        return Steps.from_rows()
    first, last = int(ranges.start.min()), int(ranges.end.max())
    return max(candidates, key=lambda s: min(last, int(s.end[-1])) - max(first, int(s.start[0])))
