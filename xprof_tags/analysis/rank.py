"""One rank's rows, and their times in each step on the host's clock or the device's."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.gpu_work import Activity
from xprof_tags.analysis.intervals import concatenate
from xprof_tags.analysis.rows import NestedTimeline, Row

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
    _quartiles: dict[int, list[float]] = field(default_factory=dict)

    @property
    def clock(self) -> str:
        return "host" if self.source == "host" else "device"

    def of(self, row: Row | None, activities: Activity = Activity.ALL) -> Ints:
        """Return a row's time in each step. Only kernels tell the activities apart."""
        return self._look_up(row, activities)

    def share(self, row: Row) -> float | None:
        """Return the row's share of the steps, or None if it has no time on this clock."""
        return row.share if self.source == "host" else row.device_share

    def quartiles(self, row: Row) -> list[float]:
        """Return the quartiles of the row's time per step, without waits for other ranks' GPUs."""
        if row.index not in self._quartiles:
            times = self.of(row, Activity.COMPUTE | Activity.COPY | Activity.IDLE)
            self._quartiles[row.index] = np.quantile(times, (0.25, 0.5, 0.75)).tolist()
        return self._quartiles[row.index]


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

    def row_at(self, path: tuple[str, ...]) -> Row | None:
        """Return the trainers' row with this path."""
        return self._rows_by_path.get(path)

    @cached_property
    def _rows_by_path(self) -> dict[tuple[str, ...], Row]:
        return {row.key.path: row for row in self.rows if not row.key.worker}

    def _host_times(self, row: Row) -> Ints:
        """Return the row's time in each of the rank's steps. Workers' times are added up."""
        times = []
        for trainer in self.trainers:
            steps = trainer.timeline.steps
            if row.key.worker:
                sources = [worker for worker in self.workers if worker.timeline.steps is steps]
            else:
                sources = [trainer]
            source_times = [source.step_times(row.index) for source in sources]
            times.append(sum(source_times, np.zeros(len(steps), np.int64)))
        return concatenate(times)
