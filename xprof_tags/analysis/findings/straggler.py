"""Finds the rank that the others wait for.

Ranks that train together have equally long steps. The straggler has extra time in one tag, and the
others have as much in the tag where they wait for it. The two are told apart by their names, and
by the clock: a wait ends on all ranks at the same instant.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from xprof_tags.analysis.findings import blame, citations, data
from xprof_tags.analysis.findings.base import Cost, Problem, gain, phase_of, with_warm_up
from xprof_tags.analysis.findings.blame import Suspicion
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS, exceeds_noise
from xprof_tags.analysis.model import NONE, Activity, Ints, Mask, Place, tag_names
from xprof_tags.analysis.model.text import duration, listed, quoted

_MIN_STEPS, _MAX_RANKS_NAMED = 3, 6
#: A kernel trace shows the time in collectives, so there it is left out from the start.
_OWN_ACTIVITIES = Activity.COMPUTE | Activity.COPY | Activity.IDLE
#: A tag's place and path. The empty path stands for the untagged time there.
_Key = tuple[Place, tuple[str, ...]]


class _RankTimes:
    """One rank's time in each step after the warm-up, by tag."""

    def __init__(self, rank: Rank) -> None:
        self.rank, self._steady = rank, rank.times.steady
        self.step_ns = float(np.median(rank.times.step_ns[self._steady]))
        self._times: dict[_Key, Ints] = {}
        self._quantiles: dict[_Key, list[float]] = {}

    def row(self, key: _Key) -> Row | None:
        return self.rank.row_at(key[1], key[0])

    def top_level_keys(self) -> list[_Key]:
        """Return the parts of a step, in the order in which they run."""
        rank = self.rank
        keys = [(Place.IN_STEPS, row.path) for row in rank.rows if row.is_phase]
        keys.append((Place.IN_STEPS, ()))
        if rank.device is None:  # Outside steps, there are only host times for each step.
            rows = rank.rows_in(Place.OUTSIDE_STEPS)
            keys += [(Place.OUTSIDE_STEPS, row.path) for row in rows if row.parent is None]
            keys.append((Place.OUTSIDE_STEPS, ()))
        return keys

    def of(self, key: _Key) -> Ints:
        if key not in self._times:
            self._times[key] = self._measure(key)[self._steady]
        return self._times[key]

    def _measure(self, key: _Key) -> Ints:
        rank, (place, path), row = self.rank, key, self.row(key)
        if path and (row is None or rank.times.share(row) is None):
            return np.zeros(len(rank.times.step_ns), np.int64)
        if place is Place.IN_STEPS:
            return rank.times.of(row, _OWN_ACTIVITIES) if row else rank.times.untagged_ns
        return rank.outside.of(row) * ~rank.outside.is_last  # No rank waits after the last step.

    def quantiles(self, key: _Key) -> list[float]:
        """Return the lower quartile, the median, the upper quartile, the p95 and the mean."""
        if key not in self._quantiles:
            times = self.of(key)
            self._quantiles[key] = [*np.quantile(times, (0.25, 0.5, 0.75, 0.95)), times.mean()]
        return self._quantiles[key]

    @cached_property
    def period_ns(self) -> float:
        """The mean time from one step to the next."""
        outside_keys = [key for key in self.top_level_keys() if key[0] is Place.OUTSIDE_STEPS]
        step_ns = self.rank.times.step_ns[self._steady]
        return float(step_ns.mean() + sum(self.of(key).mean() for key in outside_keys))

    def end_times(self, key: _Key) -> dict[int, int]:
        """Return when the tag last ended in each step, by the step's number."""
        if (row := self.row(key)) is None:
            return {}
        pairs = zip(self.rank.host.numbers.tolist(), self.rank.last_ends(row).tolist(), strict=True)
        return {number: end for number, end in pairs if end != NONE}


@dataclass
class _Excess:
    """A tag that takes longer on one rank than on the others. The times are per step."""

    times: _RankTimes
    others: list[_RankTimes]
    key: _Key
    extra_ns: float
    their_ns: float
    #: The steps in which it is slow.
    is_slow: Mask

    @cached_property
    def suspicion(self) -> Suspicion:
        by_name = blame.suspicion(self.times.row(self.key), [each.rank for each in self.others])
        return Suspicion.WAITS if by_name < Suspicion.OWN_WORK and self._ends_together else by_name

    @property
    def _ends_together(self) -> bool:
        rank = self.times.rank
        if rank.device is not None:  # The host's clock doesn't show when a GPU's wait ends.
            return False
        ours, theirs = (
            each.end_times(self.key) for each in (self.times, _quickest(self.others, self.key))
        )
        numbers = rank.times.numbers[rank.times.steady][self.is_slow].tolist()
        lags = [abs(ours[n] - theirs[n]) for n in numbers if n in ours and n in theirs]
        extra_when_slow_ns = self.extra_ns / self.is_slow.mean()
        return len(lags) >= 2 and bool(np.quantile(lags, 0.75) <= 0.25 * extra_when_slow_ns)

    def label(self) -> str:
        place, path = self.key
        if place is Place.IN_STEPS:
            return quoted(*path) if path else "untagged code"
        return f"{quoted(*path)}, between steps," if path else "untagged code between steps"


def _quickest(ranks: list[_RankTimes], key: _Key) -> _RankTimes:
    """The rank with the least time in a tag. If the tag is a wait, it arrives last."""
    return min(ranks, key=lambda each: each.quantiles(key)[-1])


def find(ranks: list[Rank]) -> Iterator[tuple[Problem, Rank]]:
    """Yield the problem with each straggler. Several may be slow in the same tag."""
    if len(ranks) < 2:
        return
    usable = [
        rank
        for rank in {rank.number: rank for rank in reversed(ranks)}.values()
        if not rank.lacks_true_times
        and len(rank.times.numbers) >= _MIN_STEPS
        and any(row.is_phase for row in rank.rows)
    ][::-1]
    for clock in ("device", "host"):
        group = [_RankTimes(rank) for rank in usable if rank.times.clock == clock]
        if len(group) > 1 and (found := _judge(group)):
            yield from found
            return


def _judge(group: list[_RankTimes]) -> list[tuple[Problem, Rank]]:
    found = [excess for times in group for excess in _excesses(times, blame.peers_of(times, group))]
    if not found:
        return []
    # If nothing else decides, the tag that comes first in the step is taken as the cause.
    worst = max(found, key=lambda each: (each.suspicion, -_position(each), each.extra_ns))
    if worst.suspicion is Suspicion.WAITS:
        return _blame_last_to_arrive(max(found, key=lambda each: each.extra_ns), group)
    rivals = [each for each in found if each.times is not worst.times and each.key != worst.key]
    their_period_ns = np.median([other.period_ns for other in worst.others])
    others_wait = their_period_ns > worst.times.period_ns - worst.extra_ns / 2
    is_from_kernels = worst.times.rank.times.source == "kernels"
    if worst.suspicion is Suspicion.MAY_WAIT and others_wait and not (rivals or is_from_kernels):
        return []  # The others' extra time is spread over their tags, so either may be the wait.

    row = worst.times.row(worst.key)
    evidence = f"{worst.label()} takes {duration(worst.their_ns + worst.extra_ns)} per step"
    if not worst.is_slow.all():
        evidence += (
            f" on average, as it is slow in {worst.is_slow.sum():,} of {len(worst.is_slow):,} steps"
        )
    if row and blame.is_exclusive(row, [other.rank for other in worst.others]):
        evidence += ". The other ranks don't run it" + (", and wait" if others_wait else "")
        advice = "Do it less often or in the background, or share it among the ranks."
    else:
        evidence += f", compared with {duration(worst.their_ns)} on the other ranks"
        evidence += ", which wait for it" if others_wait else ""
        advice = _compare_advice(worst.times.rank)
    lines = _cite_lines(worst)
    alike = [each for each in found if each.key == worst.key and each is not worst]
    alike = [each for each in alike if each.suspicion is worst.suspicion]
    evidence += "." + lines.text
    if alike:
        numbers = listed([each.times.rank.number for each in alike], _MAX_RANKS_NAMED)
        evidence += f" It is also slow on rank{'s' * (len(alike) > 1)} {numbers}."
    evidence += _gain(worst)
    advice = "Look at that line first. " * lines.names_a_line + advice
    unresolved = [each for each in rivals if each.suspicion is worst.suspicion]
    if unresolved and others_wait and worst.suspicion < Suspicion.LOADER and not is_from_kernels:
        other = unresolved[0]
        advice += (
            f" If that tag has a collective, it may instead be waiting for {other.label()} on rank "
            f"{other.times.rank.number}: the trace cannot tell."
        )
    return [
        (Problem(each is worst, evidence, advice, worst.extra_ns, _cost(each)), each.times.rank)
        for each in (worst, *alike)
    ]


def _position(excess: _Excess) -> int:
    place, path = excess.key
    return excess.times.top_level_keys().index((place, path[:1]))


def _blame_last_to_arrive(wait: _Excess, group: list[_RankTimes]) -> list[tuple[Problem, Rank]]:
    late = _quickest(group, wait.key)
    if late.period_ns < wait.times.period_ns - wait.extra_ns / 2:
        return []  # The ranks don't keep pace, so this is no wait for that rank.
    evidence = (
        f"the work before {wait.label()} takes longer, though no single tag stands out. Rank "
        f"{wait.times.rank.number} waits there for {duration(wait.extra_ns)} per step."
    )
    problem = Problem(
        wait.extra_ns, evidence + _gain(wait), _compare_advice(late.rank), wait.extra_ns
    )
    return [(problem, late.rank)]


def _gain(excess: _Excess) -> str:
    return gain(excess.extra_ns, excess.extra_ns / max(excess.times.period_ns, excess.extra_ns))


def _cite_lines(excess: _Excess) -> citations.Citation:
    rank, row = excess.times.rank, excess.times.row(excess.key)
    if row is not None and tag_names.is_loader(row.name):
        return data.describe_lines(rank, row)
    lines = rank.lines.of(row, is_outside=excess.key[0] is Place.OUTSIDE_STEPS)
    return citations.where_time_goes(lines, int(excess.times.of(excess.key).sum()), "that time")


def _cost(excess: _Excess) -> Cost | None:
    if excess.key[0] is not Place.IN_STEPS:
        return None
    extra_ns = np.maximum(excess.times.of(excess.key) - int(excess.their_ns), 0) * excess.is_slow
    phase = phase_of(excess.times.row(excess.key))
    return Cost(with_warm_up(excess.times.rank, extra_ns), frozenset([phase]))


def _compare_advice(rank: Rank) -> str:
    return (
        f"Compare rank {rank.number}'s share of the data, its host and its device with those of "
        "the other ranks."
    )


def _excesses(times: _RankTimes, others: list[_RankTimes]) -> Iterator[_Excess]:
    """Yield each part of the step that is slower here, as deep as one child explains it."""
    rank = times.rank
    least_ns = max(MIN_COST_NS, 0.1 * times.step_ns)
    least_total_ns = 0.5 * least_ns * len(rank.times.step_ns)
    large = [row for row in rank.rows if max(row.total_ns, row.device_ns or 0) >= least_total_ns]
    large_keys = [(row.place, row.path) for row in large if not row.worker]
    for key in times.top_level_keys():
        if key[1] and key not in large_keys:
            continue
        if (excess := _compare(times, others, key, least_ns)) is None:
            continue
        for child in large_keys:  # Parents come first, so one pass reaches the deepest.
            if key[1] and (child[0], child[1][:-1]) == excess.key:
                excess = _compare(times, others, child, 0.7 * excess.extra_ns) or excess
        # Pipeline stages have different tags, which make up for each other.
        is_exclusive = excess.suspicion is Suspicion.OWN_WORK and not excess.their_ns
        if not is_exclusive or excess.extra_ns - _time_in_other_tags(times, others) >= least_ns:
            yield excess


def _time_in_other_tags(times: _RankTimes, others: list[_RankTimes]) -> float:
    """Return the other ranks' typical time per step in work that this rank doesn't have."""
    totals = [
        sum(
            other.quantiles(key)[-1]
            for key in other.top_level_keys()
            if key[1] and blame.suspicion(other.row(key), [times.rank]) is Suspicion.OWN_WORK
            if times.row(key) is None
        )
        for other in others
    ]
    return float(np.median(totals))


def _compare(
    times: _RankTimes, others: list[_RankTimes], key: _Key, least_ns: float
) -> _Excess | None:
    """Return the tag's excess if it is clearly slower here, in most steps or in several."""
    lower_quartile, median, upper_quartile, _, mean = times.quantiles(key)
    if max(median, mean) < least_ns:
        return None
    theirs = np.median([other.quantiles(key) for other in others], axis=0).tolist()
    their_lower_quartile, their_median, their_upper_quartile, their_p95, their_mean = theirs
    own = times.of(key)
    is_steady = lower_quartile > their_upper_quartile and median > 1.25 * their_median
    # A normal distribution's quartiles are 1.35 standard deviations apart.
    spreads = (upper_quartile - lower_quartile, their_upper_quartile - their_lower_quartile)
    is_steady &= exceeds_noise(median - their_median, sum(spreads) / 2 / 1.35, len(own), len(own))
    if is_steady and median - their_median >= least_ns:
        every_step = np.ones(len(own), bool)
        return _Excess(times, others, key, median - their_median, their_median, every_step)
    is_slow = own > max(1.5 * their_p95, their_p95 + least_ns)
    if is_slow.sum() >= _MIN_STEPS and mean - their_mean >= least_ns and mean > 1.25 * their_mean:
        return _Excess(times, others, key, mean - their_mean, their_mean, is_slow)
    return None
