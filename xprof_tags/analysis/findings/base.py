"""What the rules for findings share."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.rank import Rank, StepTimes
from xprof_tags.analysis.text import percent

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

#: A problem that costs less than this per step is not worth reporting.
MIN_COST_NS = 1e6


class Problem(NamedTuple):
    """What one rule found on one rank."""

    #: Only comparable between the problems of one rule. The highest one is reported.
    severity: float
    #: A sentence that starts in lower case, so that "On rank N, " can be put before it.
    evidence: str
    advice: str


def count_warm_up_steps(times: StepTimes) -> int:
    """Count the leading steps that are far slower than those in the second half of the run."""
    if len(times.numbers) < 5:
        return 0
    step_ns = times.step_ns
    half = len(step_ns) // 2
    median = float(np.median(step_ns[half:]))
    p90 = float(np.quantile(step_ns[half:], 0.9))
    is_slow = step_ns[:half] > max(2 * median, median + 5 * MIN_COST_NS, 1.5 * p90)
    return int(np.argmin(np.r_[is_slow, False]))


def after_warm_up(rank: Rank) -> slice:
    return slice(count_warm_up_steps(rank.times), None)


def share_after_warm_up(rank: Rank, times: Ints) -> float:
    """Return the share that these times per step have after the warm-up, or 0 if it is trivial."""
    steady = after_warm_up(rank)
    times, step_ns = times[steady], rank.times.step_ns[steady]
    if not step_ns.any() or times.mean() < MIN_COST_NS:
        return 0
    return min(float(times.sum() / step_ns.sum()), 1)


def exceeds_noise(difference_ns: float, deviation_ns: float, count: int, other_count: int) -> bool:
    """Whether two samples' medians differ by five standard errors. Many pairs are looked at."""
    standard_error_ns = 1.25 * deviation_ns * math.sqrt(1 / count + 1 / other_count)
    return bool(difference_ns >= 5 * standard_error_ns)


def whole(rank: Rank) -> str:
    """Return what the rank's shares are of."""
    return "the step" if rank.has_steps else "the tagged time" if rank.rows else "the time"


def gain(share: float, of: str) -> str:
    """Return the sentence that ends a finding's evidence."""
    return f" Up to {percent(share)} of {of} could be won."
