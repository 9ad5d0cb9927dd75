"""One rank's steps in each run, weighted so that chance doesn't decide a verdict.

A warm-up and a few stalls at random places are left out. Stalls that recur at regular intervals
are a part of the program, and count by their period, wherever the window cuts it.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np

from xprof_tags.analysis.diff import estimates
from xprof_tags.analysis.diff.estimates import MIN_STEPS, Estimate
from xprof_tags.analysis.measure import Rank, StepSeries, slow_steps
from xprof_tags.analysis.model import Floats, Ints, Mask

#: The most stalls that are left out as accidents. They are also a fifth of the steps at most.
_MAX_ACCIDENTS = 4


class Sample:
    """A rank's steps on one clock."""

    def __init__(self, rank: Rank, times: StepSeries, *, knows_queue: bool) -> None:
        self.rank, self.times = rank, times
        self.count = len(times.numbers)
        #: Whether both runs recorded their waits for a CPU.
        self.knows_queue = knows_queue
        self.net_ns = self.floats(times.step_ns - times.waited_ns * knows_queue)
        self.is_steady = np.arange(self.count) >= times.warm_up
        self.stall_ns = np.zeros(self.count)
        if self.count >= MIN_STEPS:
            self.stall_ns[times.steady] = times.stall_ns
        self.is_ordinary, self.is_periodic = self.is_steady, np.zeros(self.count, bool)
        self.period: int | None = None
        #: The share of the steps that are periodic stalls.
        self.stall_share = 0.0

    @property
    def on_device(self) -> bool:
        return self.times.clock == "device"

    @property
    def counts(self) -> Mask:
        return self.is_ordinary | self.is_periodic

    @cached_property
    def host_held_ns(self) -> float:
        """The most time in a step for which the host may have kept the device waiting."""
        return sum(
            min(each.per_step_ns(row) or 0 for each in (self.rank.host, self.times))
            for row in (None, *self.rank.phases)
        )

    @property
    def outside_ns(self) -> float:
        """The time outside the steps, for each step."""
        return self.rank.outside.total_ns / len(self.rank.host.numbers)

    def floats(self, times: Ints) -> Floats:
        """Without steps, a device's series has an entry that is no step."""
        return times[: self.count].astype(float)

    def mean(self, values: Floats | Ints) -> Estimate:
        """Return the mean of a value of each step, without the steps that are left out."""
        ordinary = estimates.mean(values[self.is_ordinary].astype(float))
        if not self.is_periodic.any():
            return ordinary
        # The share of stalls is known, so only the variation within each kind is uncertain.
        stalls, share = estimates.mean(values[self.is_periodic].astype(float)), self.stall_share
        return Estimate(
            (1 - share) * ordinary.value + share * stalls.value,
            (1 - share) ** 2 * ordinary.variance + share**2 * stalls.variance,
            ordinary.degrees_of_freedom,
        )

    def stalls_like(self, other: Sample) -> Mask:
        """Return the stalls that are about as long as most of `other`'s."""
        theirs = other.stall_ns[other.stall_ns > 0]
        usual_ns = np.median(theirs) if len(theirs) else 0
        return (2 * self.stall_ns > usual_ns) & (self.stall_ns < 2 * usual_ns)


def make(before: Rank, after: Rank, *, on_device: bool) -> tuple[Sample, Sample]:
    knows_queue = before.host.queue_ns is not None and after.host.queue_ns is not None
    first, second = (
        Sample(rank, rank.times if on_device else rank.host, knows_queue=knows_queue)
        for rank in (before, after)
    )
    for sample in (first, second):
        is_stall = sample.stalls_like(sample)
        if period := slow_steps.period(is_stall, sample.times.numbers) or _period_of_two(sample):
            burst = is_stall.sum() / len(slow_steps.first_of_each_burst(is_stall))
            sample.period, sample.stall_share = period, min(burst / period, 1)
    left_out = []
    for sample, other in ((first, second), (second, first)):
        if model := (sample if sample.period else other if other.period else None):
            alike = sample.stalls_like(model)
            if alike.sum() <= 1.25 * model.stall_share * sample.count + 2:  # or there are more now
                sample.is_periodic, sample.stall_share = alike, model.stall_share
        # A warm-up that is much longer than the other run's is a change like any other.
        sample.is_steady |= np.arange(sample.count) >= other.times.warm_up + _MAX_ACCIDENTS
        left_out.append((sample.stall_ns > 0) & ~sample.is_periodic)
    # Leaving them out of one run only would make the other look slower.
    are_accidents = all(each.sum() <= min(_MAX_ACCIDENTS, len(each) // 5) for each in left_out)
    for sample, other, is_accident in zip((first, second), (second, first), left_out, strict=True):
        sample.is_ordinary = sample.is_steady & ~sample.is_periodic & ~(is_accident & are_accidents)
        if (sample.period or 0) > other.count and not other.stall_ns.any():  # It missed one.
            sample.is_periodic[:] = False
    return first, second


def _period_of_two(sample: Sample) -> int | None:
    """Two stalls are periodic if they are equally long, and a third wouldn't be in the window."""
    at = np.flatnonzero(sample.stall_ns)
    if len(at) != 2 or np.ptp(sample.stall_ns[at]) > 0.1 * sample.stall_ns[at].min():
        return None
    period = int(at[1] - at[0])
    return period if max(at[0] + 1, sample.count - at[1]) <= period + 1 else None
