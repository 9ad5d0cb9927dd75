"""One rank of each run, with the times that the verdicts are based on."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.diff import stalls
from xprof_tags.analysis.diff.estimates import MIN_STEPS
from xprof_tags.analysis.intervals import concatenate
from xprof_tags.analysis.model import NONE, Quantity
from xprof_tags.analysis.rank import Rank, StepTimes
from xprof_tags.analysis.rows import Row

if TYPE_CHECKING:
    from xprof_tags.analysis.diff.estimates import Floats
    from xprof_tags.analysis.model import Ints


class Series(NamedTuple):
    """The time of a tag, or of another part of the step, in each compared step."""

    #: On the clock that is compared.
    ns: Floats
    host_ns: Floats


class SchedulerTimes(NamedTuple):
    """The training thread's time on a CPU in each step, and its wait for one."""

    cpu_ns: Floats
    queue_ns: Floats


def scheduler_times(rank: Rank) -> SchedulerTimes | None:
    """Return the scheduler's times, or None unless most of the rank's steps have them."""
    cpu_ns, queue_ns = (
        concatenate([trainer.timeline.step_values(quantity) for trainer in rank.trainers])
        for quantity in (Quantity.STEP_CPU_TIME, Quantity.STEP_RUN_QUEUE_WAIT)
    )
    is_known = (cpu_ns != NONE) & (queue_ns != NONE)
    if 2 * is_known.sum() <= len(is_known):
        return None
    step_ns = rank.host.step_ns
    known_ns = max(int(step_ns[is_known].sum()), 1)
    cpu, queue = (
        np.where(is_known, values, step_ns * (values[is_known].sum() / known_ns))
        for values in (cpu_ns, queue_ns)
    )
    return SchedulerTimes(cpu, np.minimum(queue, step_ns))


class Run:
    """A rank's steps on one clock."""

    def __init__(self, rank: Rank, times: StepTimes) -> None:
        self.rank, self.times = rank, times
        #: None unless both runs have them.
        self.scheduler: SchedulerTimes | None = None
        is_step = np.ones(self.step_count, bool)
        self.weights = stalls.StepWeights(is_step, ~is_step, None)

    def mean(self, values: Floats) -> float:
        """Return the mean of a value of each step, without a warm-up or accidental stalls."""
        return self.weights.mean(values).value

    @property
    def on_device(self) -> bool:
        return self.times.clock == "device"

    @property
    def step_count(self) -> int:
        return len(self.times.numbers)

    @cached_property
    def step(self) -> Series:
        return self.series(self.times.step_ns, self.rank.host.step_ns)

    @cached_property
    def net_step_ns(self) -> Floats:
        """The steps without the waits for a CPU, which a device's times don't include as such."""
        if self.scheduler is None or self.on_device:
            return self.step.ns
        return self.step.ns - self.scheduler.queue_ns

    def series(self, ns: Ints, host_ns: Ints) -> Series:
        """Make a series from times on this clock, and the host's times in all steps."""
        if not self.step_count:  # Device times then have an entry that is no step.
            return Series(np.zeros(0), np.zeros(0))
        return Series(ns.astype(float), host_ns[self.times.covered].astype(float))

    def of(self, row: Row) -> Series:
        if not self.step_count:
            return self.step
        host_ns = self.rank.host.of(row)
        return self.series(self.times.of(row) if self.on_device else host_ns, host_ns)

    @property
    def untagged(self) -> Series:
        return self.series(self.times.untagged_ns, self.rank.host.untagged_ns)


def make_runs(before: Rank, after: Rank, on_device: bool) -> tuple[Run, Run]:
    """Prepare both runs of a rank for a comparison on the device's clock or the host's."""
    first, second = (Run(rank, rank.times if on_device else rank.host) for rank in (before, after))
    schedulers = scheduler_times(before), scheduler_times(after)
    for run, scheduler in zip((first, second), schedulers, strict=True):
        if scheduler and all(schedulers):
            run.scheduler = SchedulerTimes(*(column[run.times.covered] for column in scheduler))
    if have_enough_steps(first, second):
        first.weights, second.weights = stalls.weigh(first.net_step_ns, second.net_step_ns)
    return first, second


def have_enough_steps(*runs: Run) -> bool:
    return all(run.step_count >= MIN_STEPS for run in runs)
