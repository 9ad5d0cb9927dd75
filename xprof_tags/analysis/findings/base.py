"""What the rules for findings share."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.model import Ints
from xprof_tags.analysis.model.text import duration, percent


class Cost(NamedTuple):
    """Where a problem loses its time, which shows whether another has the same cause."""

    #: For each step of the rank's `times`.
    step_ns: Ints
    #: The phases, with None for untagged time. With no set, the time may be lost anywhere.
    phases: frozenset[Row | None] | None
    may_wait_for_ranks: bool = False


def phase_of(row: Row | None) -> Row | None:
    while row is not None and not row.is_phase:
        row = row.parent
    return row


class Problem(NamedTuple):
    """What one rule found on one rank."""

    #: Only comparable between the problems of one rule. The highest one is reported.
    severity: float
    #: A sentence that starts in lower case, so that "On rank N, " can be put before it.
    evidence: str
    advice: str
    #: The most that a cure could save in a step.
    saving_ns: float | None = None
    cost: Cost | None = None


def with_warm_up(rank: Rank, steady_ns: Ints) -> Ints:
    """Turn times for the steps after the warm-up into times for all steps."""
    return np.concatenate([np.zeros(rank.times.warm_up, np.int64), steady_ns])


def steady_share(rank: Rank, times: Ints) -> float:
    """Return the share that these times per step have after the warm-up, or 0 if it is trivial."""
    steady = rank.times.steady
    times, step_ns = times[steady], rank.times.step_ns[steady]
    if not step_ns.any() or not len(times) or times.mean() < MIN_COST_NS:
        return 0
    return min(float(times.sum() / step_ns.sum()), 1)


def describe_share(rank: Rank, share: float) -> str:
    """The table's shares include the warm-up, so this says where a finding's differs."""
    return f"{percent(share)} of {whole(rank)}" + " after the warm-up" * bool(rank.times.warm_up)


def whole(rank: Rank) -> str:
    """Return what the rank's shares are of."""
    return "the step" if rank.has_steps else "the tagged time" if rank.rows else "the time"


def gain(saving_ns: float, share: float) -> str:
    """Return the sentence that ends a finding's evidence."""
    return f" Fixing this would save at most {duration(saving_ns)} a step ({share:.0%})."


def gain_of(rank: Rank, share: float) -> tuple[float | None, str]:
    """Return the saving of a share of the step after the warm-up, and the sentence for it."""
    if not rank.has_steps:
        return None, f" Fixing this would save at most {percent(share)} of {whole(rank)}."
    saving_ns = share * rank.times.steady_mean_ns
    return saving_ns, gain(saving_ns, share)


def onset(rank: Rank, lost_ns: Ints) -> str:
    """If the steps get slower at some point, and this loss grows there, return a sentence on it."""
    times = rank.times
    if (stretch := times.slow_stretch) is None:
        return ""
    lost_ns = lost_ns[times.steady]
    if lost_ns[slice(*stretch)].mean() < 2 * lost_ns[: stretch[0]].mean():
        return ""
    return f" That begins at {times.name_of_onset(times.warm_up + stretch[0])}."
