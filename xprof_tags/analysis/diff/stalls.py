"""Decides how much each step counts in a run's mean, so that chance doesn't decide a verdict.

A warm-up and a few long steps at random places are left out. Stalls that recur at regular
intervals are a part of the program, and count by their period wherever the window cuts it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis.diff import estimates
from xprof_tags.analysis.diff.estimates import Estimate

if TYPE_CHECKING:
    from xprof_tags.analysis.diff.estimates import Floats
    from xprof_tags.analysis.model import Ints, Mask

#: A stall exceeds the median step by this share of it, and by this many median deviations.
_STALL_EXCESS = 0.5
_STALL_DEVIATIONS = 6
#: The most steps that are left out as a warm-up, and the most that are left out as accidents.
_MAX_LEFT_OUT = 4
#: How much the intervals between periodic stalls may differ, as a ratio.
_MAX_UNEVENNESS = 1.25


@dataclass
class StepWeights:
    """Which of a run's steps count in its means."""

    is_ordinary: Mask
    is_periodic: Mask
    #: The number of steps from one periodic stall to the next, or None if there are none.
    period: float | None

    @property
    def counts(self) -> Mask:
        return self.is_ordinary | self.is_periodic

    def mean(self, values: Floats) -> Estimate:
        ordinary = estimates.mean(values[self.is_ordinary])
        if self.period is None:
            return ordinary
        # The share of stalls is known, so only the variation within each kind is uncertain.
        stalls, share = estimates.mean(values[self.is_periodic]), 1 / self.period
        return Estimate(
            (1 - share) * ordinary.value + share * stalls.value,
            (1 - share) ** 2 * ordinary.variance + share**2 * stalls.variance,
            ordinary.degrees_of_freedom,
        )


def weigh(before_ns: Floats, after_ns: Floats) -> tuple[StepWeights, StepWeights]:
    """Return the weights of both runs' steps. What is left out of one depends on the other."""
    runs = _Stalls(before_ns, len(after_ns)), _Stalls(after_ns, len(before_ns))
    irregular = [run.irregular(other) for run, other in (runs, runs[::-1])]
    # Leaving them out of one run only would make the other look slower.
    are_accidents = all(
        is_irregular.sum() <= _max_left_out(len(is_irregular)) for is_irregular in irregular
    )
    before, after = (
        StepWeights(
            ~(run.is_warm_up | run.is_periodic | (is_irregular & are_accidents)),
            run.is_periodic,
            run.period,
        )
        for run, is_irregular in zip(runs, irregular, strict=True)
    )
    return before, after


def _max_left_out(step_count: int) -> int:
    return min(_MAX_LEFT_OUT, step_count // 5)


class _Stalls:
    """A run's unusually long steps."""

    def __init__(self, step_ns: Floats, other_step_count: int) -> None:
        median = np.median(step_ns)
        self.excess_ns = step_ns - median
        deviation = np.median(np.abs(self.excess_ns))
        is_stall = self.excess_ns > max(_STALL_EXCESS * median, _STALL_DEVIATIONS * deviation)
        self.is_warm_up = np.logical_and.accumulate(is_stall)
        if self.is_warm_up.sum() > _max_left_out(len(step_ns)):
            self.is_warm_up[:] = False
        self.is_stall = is_stall & ~self.is_warm_up
        self.is_periodic = np.zeros(len(step_ns), bool)
        self.period: float | None = None
        for positions in self._candidates():
            period = float(np.diff(positions).mean())
            # A run that is shorter than the period may just have missed its stall.
            if period <= other_step_count and self._are_periodic(positions):
                self.is_periodic[positions], self.period = True, period
                break

    def irregular(self, other: _Stalls) -> Mask:
        """Return the stalls that are neither periodic, nor like the other run's periodic ones."""
        is_irregular: Mask = self.is_stall & ~self.is_periodic
        if other.period is not None:
            usual_ns = np.median(other.excess_ns[other.is_periodic])
            is_irregular &= (2 * self.excess_ns < usual_ns) | (self.excess_ns > 2 * usual_ns)
        return is_irregular

    def _candidates(self) -> list[Ints]:
        """Return sets of stalls that may be periodic: all, and those of the dominant length."""
        positions = np.flatnonzero(self.is_stall)
        if len(positions) < 2:
            return []
        excess_ns = self.excess_ns[positions]
        second_longest_ns = np.sort(excess_ns)[-2]
        is_similar = (2 * excess_ns > second_longest_ns) & (excess_ns < 2 * second_longest_ns)
        return [each for each in (positions, positions[is_similar]) if len(each) > 1]

    def _are_periodic(self, positions: Ints) -> bool:
        intervals = np.diff(positions)
        longest_allowed = _MAX_UNEVENNESS * intervals.min()
        lead_in = positions[0] + 1 - self.is_warm_up.sum()
        lead_out = len(self.is_stall) - positions[-1]
        if max(intervals.max(), lead_in, lead_out) > longest_allowed:
            return False
        # Two or three stalls are often evenly spaced by chance, so they must also be alike.
        excess_ns = self.excess_ns[positions]
        is_exact = len(positions) == 3 and intervals[0] == intervals[1]
        return bool(len(positions) > 3 or is_exact or excess_ns.max() < 1.1 * excess_ns.min())
