"""A rank's time in each step. All that is said of its steps is derived from this one series."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from xprof_tags.analysis.measure import slow_steps
from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import (
    EMPTY_COLUMN,
    NONE,
    Activity,
    Ints,
    Mask,
    Process,
    intervals,
    metrics,
)
from xprof_tags.analysis.model.text import ordinal
from xprof_tags.analysis.model.totals import Bucket


@dataclass
class StepSeries:
    """A rank's times in each step, on one clock.

    Device times cover only the steps that were measured in full. Without steps, they have one
    entry for each window, which stands for all of its tagged time.
    """

    #: `host`, or where the device times come from: `events`, `kernels` or `waits`.
    source: str
    #: It is empty without steps.
    numbers: Ints
    #: Which of the rank's steps these are.
    covered: Mask
    step_ns: Ints
    untagged_ns: Ints
    #: Returns a row's times or, for None, those of the whole steps.
    _look_up: Callable[[Row | None, Activity], Ints]
    #: The training thread's time on a CPU and its wait for one, if most steps have them.
    cpu_ns: Ints | None = None
    queue_ns: Ints | None = None
    #: How long a fixed piece of work took after each step, or NONE.
    probe_ns: Ints | None = None
    #: In a thinned trace, how often the numbers had started again at each step.
    restarts: Ints | None = None

    @property
    def clock(self) -> str:
        return "host" if self.source == "host" else "device"

    @property
    def has_steps(self) -> bool:
        return len(self.numbers) > 0

    @property
    def steps_per_entry(self) -> Ints:
        return np.ones(len(self.numbers), np.int64)

    @cached_property
    def count(self) -> int:
        return int(self.steps_per_entry.sum())

    @property
    def first_and_last(self) -> tuple[int, int]:
        return int(self.numbers.min()), int(self.numbers.max())

    @cached_property
    def _epochs(self) -> Ints:
        counted = np.r_[0, np.cumsum(np.diff(self.numbers) <= 0)]
        return counted if self.restarts is None else self.restarts

    @property
    def numbers_restart(self) -> bool:
        return bool(self._epochs.any())

    def name(self, index: int) -> str:
        """Return a step's number, and its epoch if the numbers start again in each."""
        epoch = f" of the {ordinal(1 + int(self._epochs[index]))} epoch"
        return f"{self.numbers[index]}" + epoch * self.numbers_restart

    def name_of_onset(self, index: int) -> str:
        """Name the step at which something began. It may be among those that were dropped."""
        if self.restarts is None or self.numbers[index] in (0, self.numbers[index - 1] + 1):
            return f"step {self.name(index)}"
        return f"a step between {self.name(index - 1)} and {self.name(index)}"

    @cached_property
    def mean_ns(self) -> float:
        return int(self.step_ns.sum()) / (self.count or len(self.step_ns))

    @cached_property
    def median_ns(self) -> float:
        return float(np.median(self.step_ns))

    def of(self, row: Row | None, activities: Activity = Activity.ALL) -> Ints:
        """Return a row's time in each step. Only kernels tell the activities apart."""
        return self._look_up(row, activities)

    def share(self, row: Row | None) -> float | None:
        """Return a row's share of the steps on this clock or, for None, the untagged time's."""
        if row is None:
            return (
                int(self.untagged_ns.sum()) / total if (total := int(self.step_ns.sum())) else None
            )
        return row.share if self.source == "host" else row.device_share

    def per_step_ns(self, row: Row | None) -> float | None:
        share = self.share(row)
        return share * self.mean_ns if share is not None and self.has_steps else None

    @cached_property
    def waited_ns(self) -> Ints:
        """The part of each step that is a wait for a CPU. A device's time has no such part."""
        if self.queue_ns is None or self.source != "host":
            return np.zeros_like(self.step_ns)
        return self.queue_ns

    @cached_property
    def warm_up(self) -> int:
        """The number of leading steps that are far slower than the rest."""
        return slow_steps.count_warm_up(self.step_ns) if self.has_steps else 0

    @property
    def steady(self) -> slice:
        """The steps after the warm-up. What follows is about these alone."""
        return slice(self.warm_up, None)

    @cached_property
    def steady_mean_ns(self) -> float:
        return float(self.step_ns[self.steady].mean())

    @cached_property
    def slow_stretch(self) -> tuple[int, int] | None:
        """The first of a run of slower steps, and the one after its last."""
        return slow_steps.find_slow_stretch(self.step_ns[self.steady]) if self.has_steps else None

    @cached_property
    def stall_ns(self) -> Ints:
        """Each stall's extra time, and 0 for other steps. A wait for a CPU makes no stall."""
        own_ns = (self.step_ns - self.waited_ns)[self.steady]
        return slow_steps.extra_time_of_stalls(own_ns, self.slow_stretch)

    @cached_property
    def typical_ns(self) -> float:
        """The median of the steps that are no stalls."""
        return float(np.median(self.step_ns[self.steady][self.stall_ns == 0]))


@dataclass
class ThinnedSeries(StepSeries):
    """A long run as a whole. Each entry is the sum of many steps, and has the last one's number.

    It serves the renderers. Findings and `diff` need single steps, and use the run's sample.
    """

    counts: Ints = field(default_factory=lambda: EMPTY_COLUMN)
    histogram: list[Bucket] = field(default_factory=list)
    span: tuple[int, int] = (0, 0)

    @property
    def steps_per_entry(self) -> Ints:
        return self.counts

    @property
    def first_and_last(self) -> tuple[int, int]:
        return self.span

    @cached_property
    def warm_up(self) -> int:
        return 0

    @cached_property
    def median_ns(self) -> float:
        buckets = sorted((each.total_ns / each.steps, each.steps) for each in self.histogram)
        up_to = np.cumsum([count for _, count in buckets])
        return buckets[np.searchsorted(up_to, up_to[-1] / 2)][0] if buckets else self.mean_ns


def on_the_host(windows: list[Placed], workers: list[Placed]) -> StepSeries:
    processes = [placed.process for placed in windows]
    step_ns = intervals.concatenate([each.steps.end - each.steps.start for each in processes])
    workers_of = defaultdict(list)
    for worker in workers:
        workers_of[worker.process.main].append(worker)

    def look_up(row: Row | None, activities: Activity) -> Ints:
        """Workers' times are added up."""
        if row is None:
            return step_ns
        times = []
        for window in windows:
            steps = window.process.steps
            sources = workers_of[window.process] if row.worker else [window]
            calls = [(source.process.ranges, source.ranges_of(row.index)) for source in sources]
            start = intervals.concatenate([ranges.start[indexes] for ranges, indexes in calls])
            end = intervals.concatenate([ranges.end[indexes] for ranges, indexes in calls])
            times.append(intervals.time_in_bins(start, end, steps.start, steps.end))
        return intervals.concatenate(times)

    numbers = intervals.concatenate([each.steps.number for each in processes])
    untagged_ns = step_ns - intervals.concatenate(list(map(_tagged_ns, processes)))
    is_covered = np.ones(len(numbers), bool)
    scheduler_times = _scheduler_times(processes, step_ns)
    probe_ns = intervals.concatenate([each.step_values(metrics.STEP_PROBE) for each in processes])
    restarts = _restarts(processes) if any(each.is_thinned for each in processes) else None
    measured = *scheduler_times, probe_ns, restarts
    return StepSeries("host", numbers, is_covered, step_ns, untagged_ns, look_up, *measured)


def _restarts(processes: list[Process]) -> Ints:
    """Each window counts its own, and may begin with one."""
    parts: list[Ints] = []
    last_number = NONE
    for process in (each for each in processes if len(each.steps)):
        before = parts[-1][-1] + (process.steps.number[0] <= last_number) if parts else 0
        parts.append(
            before + np.maximum.accumulate(process.step_values(metrics.STEP_RESTARTS).clip(0))
        )
        last_number = process.steps.number[-1]
    return intervals.concatenate(parts)


def _tagged_ns(process: Process) -> Ints:
    ranges, steps = process.ranges, process.steps
    counts = (ranges.thread == process.training_thread) & ~process.encloses_step
    start, end = intervals.merge(ranges.start[counts], ranges.end[counts])
    before = partial(intervals.disjoint_time_before, start, end)
    return before(steps.end) - before(steps.start)


def _scheduler_times(processes: list[Process], step_ns: Ints) -> tuple[Ints | None, Ints | None]:
    """A step without them, or whose end was cut off, gets the other steps' shares."""
    cpu_ns, queue_ns = (
        intervals.concatenate([each.step_values(metric) for each in processes])
        for metric in (metrics.STEP_CPU_TIME, metrics.STEP_RUN_QUEUE_WAIT)
    )
    is_known, cpu_ns = queue_ns != NONE, np.maximum(cpu_ns, 0)
    is_known &= intervals.concatenate([each.steps.was_shortened for each in processes]) == 0
    if 2 * is_known.sum() <= len(is_known):
        return None, None
    known_ns = max(int(step_ns[is_known].sum()), 1)
    cpu_ns, queue_ns = (
        np.where(is_known, each, (step_ns * (each[is_known].sum() / known_ns)).astype(np.int64))
        for each in (cpu_ns, queue_ns)
    )
    return cpu_ns, np.minimum(queue_ns, step_ns)
