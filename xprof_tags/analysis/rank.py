"""One rank's rows, and their times in each step on the host's clock or the device's."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.gpu_work import Activity
from xprof_tags.analysis.intervals import concatenate, time_in_bins
from xprof_tags.analysis.rows import NestedTimeline, Row
from xprof_tags.analysis.tree import Place

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask


@dataclass
class StepTimes:
    """A rank's times in each step, on one clock.

    Device times cover only the steps that were measured in full. Without steps, they have one
    entry for each process, which stands for all of its tagged time.
    """

    #: `host`, or where the device times come from: `events` or `kernels`.
    source: str
    #: It is empty without steps.
    numbers: Ints
    #: Which of the rank's steps these are.
    covered: Mask
    step_ns: Ints
    untagged_ns: Ints
    #: Returns a row's times or, for None, those of the whole steps.
    _look_up: Callable[[Row | None, Activity], Ints]

    @property
    def clock(self) -> str:
        return "host" if self.source == "host" else "device"

    def of(self, row: Row | None, activities: Activity = Activity.ALL) -> Ints:
        """Return a row's time in each step. Only kernels tell the activities apart."""
        return self._look_up(row, activities)

    def share(self, row: Row) -> float | None:
        """Return the row's share of the steps, or None if it has no time on this clock."""
        return row.share if self.source == "host" else row.device_share


class Memory(NamedTuple):
    """A rank's memory measurements."""

    #: `allocator` or `resident`, if the trace says which.
    kind: str | None
    #: The trainers whose measurements are of this kind.
    trainers: list[NestedTimeline]


@dataclass
class Rank:
    """One rank's rows, and the timelines of its training processes and data-loader workers."""

    number: int
    trainers: list[NestedTimeline] = field(default_factory=list)
    workers: list[NestedTimeline] = field(default_factory=list)
    #: In depth-first order.
    rows: list[Row] = field(default_factory=list)
    device: StepTimes | None = None
    #: Whether device time is missing for more than what came before the device was first used.
    has_device_gaps: bool = False
    memory: Memory | None = None
    #: If these rows are of one pass, the host time that the window spent on the other passes.
    other_passes_ns: int = 0

    @cached_property
    def host(self) -> StepTimes:
        timelines = [trainer.timeline for trainer in self.trainers]
        numbers = concatenate([timeline.steps.number for timeline in timelines])
        return StepTimes(
            "host",
            numbers,
            np.ones(len(numbers), bool),
            concatenate([timeline.steps.end - timeline.steps.start for timeline in timelines]),
            concatenate([timeline.untagged_ns() for timeline in timelines]),
            lambda row, _: self.host.step_ns if row is None else self._host_times(row),
        )

    @property
    def times(self) -> StepTimes:
        """The device's times if there are any, or else the host's."""
        return self.device or self.host

    @property
    def has_steps(self) -> bool:
        return len(self.host.numbers) > 0

    @property
    def host_times_mislead(self) -> bool:
        """Whether a tag's host time may be a wait for work that other tags queued."""
        return any(
            trainer.timeline.process.queues_work and not trainer.timeline.process.notes.sync
            for trainer in self.trainers
        )

    @property
    def lacks_true_times(self) -> bool:
        return self.device is None and self.host_times_mislead

    def rows_in(self, place: Place) -> list[Row]:
        """Return the trainers' rows that have this place."""
        return [row for row in self.rows if row.key.place is place and not row.key.worker]

    def count_workers(self) -> int:
        """Count the workers that ran at once. A loader may start new ones for each epoch."""
        spans: dict[object, tuple[int, int]] = {}
        for worker in self.workers:
            process, (start, end) = worker.timeline.process, worker.timeline.span
            if end:
                first, last = spans.get((process.host, process.pid), (start, end))
                spans[process.host, process.pid] = min(first, start), max(last, end)
        if not spans:
            return min(len(self.workers), 1)
        starts, ends = np.sort(np.array(list(spans.values())), axis=0).T
        running = np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, "left")
        return int(running.max())

    def row_at(self, path: tuple[str, ...], place: Place = Place.IN_STEPS) -> Row | None:
        """Return the trainers' row with this path."""
        return self._rows_by_path.get((path, place))

    @cached_property
    def _rows_by_path(self) -> dict[tuple[tuple[str, ...], Place], Row]:
        return {(row.key.path, row.key.place): row for row in self.rows if not row.key.worker}

    @cached_property
    def _workers_by_steps(self) -> dict[int, list[NestedTimeline]]:
        """The workers, by the id of the table of steps that they share with their trainer."""
        workers = defaultdict(list)
        for worker in self.workers:
            workers[id(worker.timeline.steps)].append(worker)
        return workers

    def _host_times(self, row: Row) -> Ints:
        """Return the row's time in each of the rank's steps. Workers' times are added up."""
        times = []
        for trainer in self.trainers:
            steps = trainer.timeline.steps
            sources = self._workers_by_steps[id(steps)] if row.key.worker else [trainer]
            calls = [(source.timeline.ranges, source.ranges_of(row.index)) for source in sources]
            start = concatenate([ranges.start[indexes] for ranges, indexes in calls])
            end = concatenate([ranges.end[indexes] for ranges, indexes in calls])
            times.append(time_in_bins(start, end, steps.start, steps.end))
        return concatenate(times)
