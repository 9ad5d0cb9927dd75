"""Judges whether the whole step, or one tag, is slower or faster in the second run."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.diff import estimates
from xprof_tags.analysis.diff.estimates import MIN_CHANGE_NS, MIN_STEPS, Estimate
from xprof_tags.analysis.diff.machine import Job, Machine, Part, compare_machines
from xprof_tags.analysis.diff.runs import Run, Series, have_enough_steps

if TYPE_CHECKING:
    from xprof_tags.analysis.diff.estimates import Floats
    from xprof_tags.analysis.model import Mask

#: The values of `doubt`, which says why a verdict is inconclusive.
DOUBT_MACHINE = "the machine was slower or busy"
DOUBT_TOO_RARE = "it ran in too few steps"
DOUBT_OUTSIDE_STEPS = "it ran outside the steps"
DOUBT_HOST_TIMES = "it may have waited for the device"
DOUBT_LONG_STEPS = "a few long steps make the difference"

#: How often chance alone may make some rank's step, or some tag, look slower.
_STEP_ERROR_RATE = 0.004
_TAG_ERROR_RATE = 0.002
#: The same for passing what the machine explains, which is already its worst case.
_MACHINE_ERROR_RATE = 0.03
#: The share of the tolerance by which the step must pass what the machine explains.
_STEP_SLACK = 0.4
#: A tag's change must reach this share of the step.
MIN_CHANGE_OF_STEP = 0.01


class Rules(NamedTuple):
    """What is the same for all ranks of a diff."""

    #: The smallest relative change that counts.
    tolerance: float
    #: How many steps and tags are tested. The more there are, the surer each must be.
    rank_count: int
    tag_count: int
    #: The highest contention for a CPU on any rank of each run.
    contentions: tuple[float, float]


class Verdict(NamedTuple):
    verdict: str
    doubt: str | None = None
    #: For `slower` and `faster`, the ratio without what isn't the code's doing. None if infinite.
    net_ratio: float | None = None


def typical_steps(before: Series, after: Series) -> tuple[Mask, Mask]:
    """Return the steps of each run over which a tag's median is taken."""
    # A tag that ran may still have no device time, so the host's says whether it did.
    first, second = before.host_ns > 0, after.host_ns > 0
    # If it runs in at most half of the steps, as an optimizer does with gradient accumulation,
    # its median over all steps would mean nothing.
    is_rare = all(2 * ran.sum() <= len(ran) for ran in (first, second))
    first, second = (ran if is_rare and ran.any() else np.ones_like(ran) for ran in (first, second))
    return first, second


class Judge:
    """Gives the verdicts for one rank on one clock."""

    def __init__(self, before: Run, after: Run, rules: Rules) -> None:
        self.before, self.after = before, after
        self._rules = rules

    @cached_property
    def _if_slower(self) -> Machine:
        job = Job(self._rules.rank_count, self._rules.contentions[1])
        return compare_machines(self.before, self.after, job, self._rules.tolerance)

    @cached_property
    def _if_faster(self) -> Machine:
        job = Job(self._rules.rank_count, self._rules.contentions[0])
        return compare_machines(self.after, self.before, job, self._rules.tolerance)

    @property
    def knows_the_machine(self) -> bool:
        return have_enough_steps(self.before, self.after) and self._if_slower.is_measured

    def _is_large(self, old_ns: float, new_ns: float, min_change_ns: float = MIN_CHANGE_NS) -> bool:
        """Return whether a time has grown by enough to count."""
        return new_ns - old_ns >= max(old_ns * self._rules.tolerance, min_change_ns)

    def _is_same(self, first_ns: float, second_ns: float) -> bool:
        return not self._is_large(min(first_ns, second_ns), max(first_ns, second_ns))

    # The whole step

    def step(self, parts: list[Part]) -> Verdict:
        """Judge the mean step. `parts` has both runs' times of the parts that make it up."""
        before, after = self.before, self.after
        if not have_enough_steps(before, after):
            return Verdict("inconclusive")
        before_ns, after_ns = before.mean(before.net_step_ns), after.mean(after.net_step_ns)
        if self._is_same(before_ns, after_ns):
            if not self._is_same(before.mean(before.step.ns), after.mean(after.step.ns)):
                return Verdict("inconclusive", DOUBT_MACHINE)
            if not self._is_same(float(before.step.ns.mean()), float(after.step.ns.mean())):
                return Verdict("inconclusive", DOUBT_LONG_STEPS)
            return Verdict("same")
        is_slower = after_ns > before_ns
        machine = self._if_slower if is_slower else self._if_faster
        growth = _step_growth(machine.fast, machine.slow)
        if growth.lower_bound(_STEP_ERROR_RATE / self._rules.rank_count) <= 0:
            return Verdict("inconclusive")
        harmless_ns = machine.harmless_queue_ns()
        fast_ns, slow_ns = min(before_ns, after_ns) + harmless_ns, max(before_ns, after_ns)
        ordered_parts = parts if is_slower else [(second, first) for first, second in parts]
        explained_ns = harmless_ns + machine.explains_in_step(ordered_parts)
        # The parts' bounds are tight, so a small remainder may still be the machine's.
        explained_ns += min(explained_ns, _STEP_SLACK * self._rules.tolerance * fast_ns)
        least_ns = growth.lower_bound(_MACHINE_ERROR_RATE)
        if least_ns <= explained_ns or not self._is_large(fast_ns, slow_ns):
            return Verdict("inconclusive", DOUBT_MACHINE)
        return _changed(is_slower, fast_ns, slow_ns)

    # Tags

    def tag(self, before: Series, after: Series, call_ratio: float | None = None) -> Verdict:
        """Judge a tag's median. Tags of other threads need the ratio of their median calls."""
        if not have_enough_steps(self.before, self.after):
            return Verdict("inconclusive")
        steps = typical_steps(before, after)
        if min(used.sum() for used in steps) < MIN_STEPS:
            return Verdict("inconclusive", DOUBT_TOO_RARE)
        is_slower = bool(np.median(after.ns[steps[1]]) > np.median(before.ns[steps[0]]))
        machine = self._if_slower if is_slower else self._if_faster
        fast, slow = (before, after) if is_slower else (after, before)
        fast_steps, slow_steps = steps if is_slower else steps[::-1]
        fast_ns, slow_ns = fast.ns[fast_steps], slow.ns[slow_steps]
        if not self._has_grown(fast_ns, slow_ns, 0.5):
            return Verdict("same")
        error_rate = _TAG_ERROR_RATE / self._rules.tag_count
        if _tag_growth(fast_ns, slow_ns).lower_bound(error_rate) <= 0:
            return Verdict("inconclusive")
        # Other work on a machine lengthens some steps, but spares the quickest.
        if machine.slow.scheduler is None and not self._has_grown(fast_ns, slow_ns, 0.1):
            return Verdict("inconclusive")
        if call_ratio is not None:
            # Which step another thread's calls fall in is chance, so each call must be slower.
            growth = call_ratio if is_slower else 1 / call_ratio
            if growth <= 1 + self._rules.tolerance:
                return Verdict("inconclusive")
            is_explained = growth <= machine.others_ratio
        else:
            slow_ns = machine.without_queue(slow, slow_steps)
            explained_ns = machine.explains_in_tag((fast, slow)) / slow_steps.mean()
            is_explained = (
                not self._has_grown(fast_ns, slow_ns, 0.5)
                or _tag_growth(fast_ns, slow_ns).lower_bound(_MACHINE_ERROR_RATE) <= explained_ns
            )
        if is_explained:
            return Verdict("inconclusive", DOUBT_MACHINE)
        return _changed(is_slower, float(np.median(fast_ns)), float(np.median(slow_ns)))

    @cached_property
    def _min_tag_change_ns(self) -> float:
        return max(MIN_CHANGE_NS, MIN_CHANGE_OF_STEP * float(np.median(self.before.step.ns)))

    def _has_grown(self, fast_ns: Floats, slow_ns: Floats, quantile: float) -> bool:
        old_ns, new_ns = (float(np.quantile(times, quantile)) for times in (fast_ns, slow_ns))
        return self._is_large(old_ns, new_ns, self._min_tag_change_ns)


def _tag_growth(fast_ns: Floats, slow_ns: Floats) -> Estimate:
    return estimates.trimmed_mean(slow_ns).minus(estimates.trimmed_mean(fast_ns))


def _step_growth(fast: Run, slow: Run) -> Estimate:
    """Return how much the mean step grew, without the waits for a CPU."""
    growth = slow.weights.mean(slow.net_step_ns).minus(fast.weights.mean(fast.net_step_ns))
    if np.array_equal(fast.times.numbers, slow.times.numbers):
        # Steps of the same number often do the same work, however much that varies in a run.
        counts = fast.weights.counts & slow.weights.counts
        paired = estimates.mean((slow.net_step_ns - fast.net_step_ns)[counts])
        if 4 * paired.variance < growth.variance:
            return paired._replace(value=min(paired.value, growth.value))
    return growth


def _changed(is_slower: bool, fast_ns: float, slow_ns: float) -> Verdict:
    if is_slower:
        return Verdict("slower", None, slow_ns / fast_ns if fast_ns else None)
    return Verdict("faster", None, fast_ns / slow_ns)
