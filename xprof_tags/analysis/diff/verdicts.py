"""Judges whether a step, a tag or the time outside steps is slower or faster in the second run."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple, SupportsFloat

import numpy as np

from xprof_tags.analysis.diff import estimates
from xprof_tags.analysis.diff.comparison import Doubt, Verdict
from xprof_tags.analysis.diff.estimates import MIN_CHANGE_NS, MIN_STEPS, Estimate
from xprof_tags.analysis.diff.machine import Machine
from xprof_tags.analysis.diff.samples import Sample
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.model import Floats, Place

#: How often chance may lift a change above the most that the machine explains.
_MACHINE_ERROR_RATE = 0.03
#: A tag's change must reach this share of the step.
MIN_CHANGE_OF_STEP = 0.01
#: What runs outside the steps is rare by its nature, so this many calls get a verdict.
MIN_CALLS_OUTSIDE = 3
#: A figure of the first run, and of the second.
Pair = tuple[float, float]


class Rules(NamedTuple):
    """What is the same for all ranks of a diff."""

    #: The smallest relative change that counts.
    tolerance: float
    #: How often chance may make one step, or one tag, look slower.
    step_error_rate: float
    tag_error_rate: float


class TagTimes(NamedTuple):
    """A tag's time in each compared step, on the compared clock and on the host's."""

    ns: Floats = np.zeros(0)
    host_ns: Floats = np.zeros(0)


class Judge:
    """Gives the verdicts for one rank on one clock."""

    def __init__(self, before: Sample, after: Sample, rules: Rules) -> None:
        self.before, self.after, self._rules = before, after, rules
        self.has_enough_steps = min(before.count, after.count) >= MIN_STEPS

    @cached_property
    def machines(self) -> tuple[Machine, Machine]:
        """What could explain that the second run is faster, and that it is slower."""
        return Machine(self.after, self.before), Machine(self.before, self.after)

    def _is_large(self, times: Pair, min_change_ns: float = MIN_CHANGE_NS) -> bool:
        fast_ns, slow_ns = sorted(times)
        return slow_ns - fast_ns >= max(fast_ns * self._rules.tolerance, min_change_ns)

    def _judge(
        self, times: Pair, change: Estimate, error_rate: float, machine_ns: Floats
    ) -> Verdict:
        """Judge a large change against chance, and then against what the machine explains."""
        is_slower, (fast_ns, slow_ns) = times[1] > times[0], sorted(times)
        growth = change if is_slower else change._replace(value=-change.value)
        explained_ns, most_ns = machine_ns.tolist()
        ratio = max(slow_ns / (fast_ns + explained_ns), 1) if fast_ns + explained_ns else np.inf
        net_ratio = ratio if is_slower else 1 / ratio
        if growth.lower_bound(error_rate) <= 0:
            return Verdict("inconclusive", None, net_ratio)
        if growth.lower_bound(_MACHINE_ERROR_RATE) <= most_ns or ratio < 1 + self._rules.tolerance:
            return Verdict("inconclusive", Doubt.MACHINE, net_ratio)
        return Verdict("slower" if is_slower else "faster", None, net_ratio)

    def _both(self, figure: Callable[[Sample], SupportsFloat]) -> Pair:
        return float(figure(self.before)), float(figure(self.after))

    def step(self) -> Verdict:
        """Judge the mean step."""
        before, after = self.before, self.after
        if not self.has_enough_steps:
            return Verdict("inconclusive")
        first, second = before.mean(before.net_ns), after.mean(after.net_ns)
        if self._is_large(times := (float(first.value), float(second.value))):
            machine_ns = _in_step(self.machines[times[1] > times[0]])
            change = self._step_change(second.minus(first))
            return self._judge(times, change, self._rules.step_error_rate, machine_ns)
        if self._is_large(self._both(lambda each: each.mean(each.times.step_ns).value)):
            return Verdict("inconclusive", Doubt.MACHINE)
        if self._is_large(self._both(lambda each: each.times.mean_ns)):
            return Verdict("inconclusive", Doubt.LONG_STEPS)
        return Verdict("same")

    def loop_ratio(self) -> float:
        """Compare all the time after the warm-up, less what the machine is known to explain."""
        if not (self.before.count and self.after.count):
            return 1
        before_ns, after_ns = self._both(
            lambda each: each.net_ns[each.is_steady].mean() + each.outside_ns
        )
        machine = self.machines[True]
        before_ns += float(machine.in_step()[0] + machine.elsewhere(self.before.outside_ns)[0])
        return after_ns / max(before_ns, 1) if after_ns - before_ns >= MIN_CHANGE_NS else 1

    def _step_change(self, change: Estimate) -> Estimate:
        """Steps of the same number often do the same work, however much that varies in a run."""
        before, after = self.before, self.after
        if np.array_equal(before.times.numbers, after.times.numbers):
            paired = estimates.mean((after.net_ns - before.net_ns)[before.counts & after.counts])
            if 4 * paired.variance < change.variance:
                return paired._replace(value=min(paired.value, change.value, key=abs))
        return change

    def tag(self, before: TagTimes, after: TagTimes, old: Row | None, new: Row | None) -> Verdict:
        """Judge the median of a row or of the untagged time, given the steps that it counts in."""
        is_outside = old is not None and old.place is Place.OUTSIDE_STEPS
        count = min(len(before.ns), len(after.ns))
        if not (self.has_enough_steps and count):
            return Verdict("inconclusive")
        times = float(np.median(before.ns)), float(np.median(after.ns))
        steps_per_call = self.before.count / len(before.ns) if is_outside else 1
        least_ns = MIN_CHANGE_OF_STEP * self.before.times.median_ns * steps_per_call
        is_large = self._is_large(times, least_ns := max(least_ns, MIN_CHANGE_NS))
        if count < (MIN_CALLS_OUTSIDE * is_large if is_outside else MIN_STEPS):
            return Verdict("inconclusive", Doubt.TOO_RARE)
        if not is_large:
            return Verdict("same")
        is_slower = times[1] > times[0]
        machine, host_ns = self.machines[is_slower], np.median((before, after)[is_slower].host_ns)
        on_other_thread = not (
            self.after.on_device or all(row.on_training_thread for row in (old, new) if row)
        )
        explain = machine.elsewhere if is_outside or on_other_thread else machine.in_tag
        change = estimates.trimmed_mean(after.ns).minus(estimates.trimmed_mean(before.ns))
        machine_ns = explain(min(times), float(host_ns))
        verdict = self._judge(times, change, self._rules.tag_error_rate, machine_ns)

        # Which step another thread's calls fall in is chance, so each call must have changed.
        calls_ns = times
        if old and new and on_other_thread:
            calls_ns = old.median_ns or 0, new.median_ns or 0
        # Other work on a machine spares the quickest steps.
        floors_ns = float(np.quantile(before.ns, 0.1)), float(np.quantile(after.ns, 0.1))
        is_clear = self._is_large(calls_ns, 1) and (
            self.before.knows_queue or self._is_large(floors_ns, least_ns)
        )
        return verdict if is_clear or not verdict.is_a_change else Verdict("inconclusive")

    def outside(self) -> Verdict:
        """Judge the time outside the steps by what it adds to a step."""
        if not (self.before.count and self.after.count):
            return Verdict("inconclusive")
        outside_ns, step_ns = self._both(lambda each: each.outside_ns), self.before.times.mean_ns
        if not self._is_large(times := (step_ns + outside_ns[0], step_ns + outside_ns[1])):
            return Verdict("same")
        first, first_count = _outside_per_step(self.before.rank)
        second, second_count = _outside_per_step(self.after.rank)
        is_slower, change = times[1] > times[0], second.minus(first)
        machine_ns = self.machines[is_slower].elsewhere(min(outside_ns))
        verdict = self._judge(times, change, self._rules.step_error_rate, machine_ns)
        if (first_count, second_count)[is_slower] < MIN_CALLS_OUTSIDE or not self.has_enough_steps:
            return Verdict("inconclusive", Doubt.TOO_RARE, verdict.net_ratio)
        return verdict


def _in_step(machine: Machine) -> Floats:
    fast, slow = machine.fast, machine.slow
    if machine.is_known or slow.period or slow.on_device or len(fast.rank.phases) < 2:
        return machine.in_step()
    # Other tools' traces say nothing of the machine. Other work on it lengthens every phase, but
    # spares the quickest steps.
    slow_ns = {row.path: slow.times.per_step_ns(row) or 0 for row in slow.rank.phases}
    large = [row for row in fast.rank.phases if (row.share or 0) >= 0.1]
    all_grew = all(
        slow_ns.get(row.path, 0) >= 1.05 * (fast.times.per_step_ns(row) or 0) for row in large
    )
    floor_growth_ns = np.quantile(slow.net_ns, 0.1) - np.quantile(fast.net_ns, 0.1)
    growth_ns = slow.mean(slow.net_ns).value - fast.mean(fast.net_ns).value
    return np.array([0, np.inf if all_grew and floor_growth_ns <= 0.5 * growth_ns else 0])


def _outside_per_step(rank: Rank) -> tuple[Estimate, int]:
    """Return the mean, and how many long pauses it rests on. The program chose their number."""
    tops = [row for row in rank.rows_in(Place.OUTSIDE_STEPS) if row.parent is None]
    times = sum((rank.outside.of(row) for row in tops[:100]), rank.outside.of(None)).astype(float)
    is_long = times >= 0.25 * times.max()
    pauses, share = estimates.mean(times[is_long]), float(is_long.mean())
    estimate = Estimate(float(times.mean()), share**2 * pauses.variance, pauses.degrees_of_freedom)
    return estimate, int(is_long.sum()) if times.max() >= MIN_CHANGE_NS else 0
