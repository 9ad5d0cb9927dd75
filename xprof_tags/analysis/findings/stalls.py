"""Finds steps that take far longer than those around them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.findings import citations, slow_steps, workers
from xprof_tags.analysis.findings.base import Problem, gain
from xprof_tags.analysis.findings.blame import Suspicion
from xprof_tags.analysis.measure import Rank, StepSeries
from xprof_tags.analysis.measure.slow_steps import first_of_each_burst, period
from xprof_tags.analysis.model import Ints, Mask, tag_names
from xprof_tags.analysis.model.text import duration, join, ordinal

#: Irregular stalls might just be long batches, and must take this many times as long as usual.
_IRREGULAR_STALL_RATIO = 4
#: One or two stalls must cost this much, and a quarter of the run, since any machine has hiccups.
_MIN_RARE_STALLS_NS = 100e6
_MAY_BE_BETWEEN_ROUNDS = (
    " The time may also lie between two rounds of the loop, such as epochs: with no loader, the "
    "trace can't tell that from a slow step. Call end_step() after the loop."
)
_USUAL_CAUSES = (
    "The usual causes are logging, checkpoints, garbage collection, recompiling and a loader "
    "that starts or falls behind. Do such work less often, or in the background."
)
_RESTARTED_WORKERS = " In those steps, the loader starts new workers."


class _Series(NamedTuple):
    """Stalls that have the same cause."""

    is_stall: Mask
    cost_ns: float
    period: int | None


def find(rank: Rank, others: list[Rank]) -> Iterator[Problem]:
    steady = rank.times.steady
    step_ns, numbers = rank.times.step_ns[steady], rank.times.numbers[steady]
    # With host times alone, a step that waits for the device looks like a stall.
    if rank.lacks_true_times or not rank.has_steps or len(step_ns) < 5:
        return
    extra_ns = rank.times.stall_ns
    total_ns = max(int(step_ns.sum()), 1)
    if extra_ns.sum() < 0.1 * total_ns:
        return
    is_usual = extra_ns == 0
    usual_ns = rank.times.typical_ns
    found = []
    for is_stall in _split_by_cause(rank, extra_ns):
        series = _Series(is_stall, float(extra_ns[is_stall].sum()), period(is_stall, numbers))
        if series.period and _is_gradient_accumulation(rank, is_stall):
            continue
        if series.period or step_ns[is_stall].mean() >= _IRREGULAR_STALL_RATIO * usual_ns:
            found.append(series)
    cost_ns, count = sum(each.cost_ns for each in found), sum(each.is_stall.sum() for each in found)
    share = cost_ns / total_ns
    if share < 0.1 or (count < 3 and (share < 0.25 or cost_ns < _MIN_RARE_STALLS_NS)):
        return

    found = sorted(found, key=lambda each: -each.cost_ns)[:2]
    sentences, suspicions, cure = [], [], ""
    all_causes: list[slow_steps.Growth] = []
    for series in found:
        if series is found[0] or series.cost_ns >= 0.2 * cost_ns:
            causes = slow_steps.what_grew(rank, series.is_stall, is_usual)
            suspicions.append(slow_steps.suspicion_of(causes, others))
            lines = slow_steps.cite_lines(rank, series.is_stall, is_usual)
            if _starts_workers(rank, series, causes):  # A fork also slows the lines that follow it.
                lines, cure = citations.Citation(_RESTARTED_WORKERS), cure or workers.KEEP_WORKERS
            elif lines.names_a_line:
                cure = cure or citations.CURE_FOR_A_LINE
            all_causes += causes
            stall_ns = step_ns[series.is_stall].mean()
            sentences.append(
                f"{_how_often(series, rank.times)}, taking {duration(stall_ns)} "
                f"where others take {duration(usual_ns)}. "
                + slow_steps.describe(causes, suspicions[-1], others)
                + lines.text
                + slow_steps.mention_busy_machine(rank, series.is_stall)
            )
    untagged_ns, worst = rank.times.untagged_ns[steady], found[0]
    advice = _USUAL_CAUSES
    if cure:
        advice = cure
    elif worst.period is not None and untagged_ns[worst.is_stall].sum() >= 0.6 * worst.cost_ns:
        advice += _MAY_BE_BETWEEN_ROUNDS
    saving_ns = cost_ns / len(step_ns)
    evidence = " Also, ".join(sentences) + gain(saving_ns, share)
    is_named = np.any([each.is_stall for each in found], axis=0)
    cost = slow_steps.cost_of(rank, extra_ns * is_named, all_causes, others)
    yield Problem(suspicions[0] + share, evidence, advice, saving_ns, cost)


def find_rare(rank: Rank) -> Iterator[Problem]:
    """Find the stalls of a long run that its sample lacks."""
    if (run := rank.long_run) is None or not run.rare_stall_count or not rank.slowest:
        return
    times, count = rank.times, run.rare_stall_count
    if (share := run.rare_stall_ns / max(int(times.step_ns.sum()), 1)) < 0.1:
        return
    slowest = [each for each in rank.slowest if each.cause != "warm-up"][:count] or rank.slowest
    worst, saving_ns = slowest[0], run.rare_stall_ns / times.count
    alike = [each for each in slowest if (each.path, each.line) == (worst.path, worst.line)]
    how = "stalls, taking" if count == 1 else "stall, taking on average"
    evidence = (
        f"{count:,} of {times.count:,} steps {how} "
        f"{duration(times.median_ns + run.rare_stall_ns / count)} where others take "
        f"{duration(times.median_ns)}. The slowest is step {worst.name}"
    )
    if why := citations.why_slow(worst):
        evidence += f", {why}" + f", as are {len(alike)} of the {len(slowest)} slowest" * (
            len(alike) > 1
        )
    has_one_line = worst.line is not None and 2 * len(alike) > len(slowest)
    advice = citations.CURE_FOR_A_LINE if has_one_line else _USUAL_CAUSES
    yield Problem(
        Suspicion.ORDINARY + share, f"{evidence}.{gain(saving_ns, share)}", advice, saving_ns
    )


def _starts_workers(rank: Rank, series: _Series, causes: list[slow_steps.Growth]) -> bool:
    in_loader = any(row and any(map(tag_names.is_loader, row.path)) for row, _ in causes)
    return in_loader and bool(
        workers.share_of_restarts(rank, rank.times.stall_ns * series.is_stall)
    )


def _split_by_cause(rank: Rank, extra_ns: Ints) -> list[Mask]:
    """Group the stalls by the phase that has most of their extra time, if one has."""
    times, steady, is_stall = rank.times, rank.times.steady, extra_ns > 0
    least_share = 0.5 * extra_ns[is_stall].min() / times.step_ns.sum()
    phases = [row for row in rank.rows if row.is_phase and (times.share(row) or 0) >= least_share]
    cause = np.full(len(extra_ns), -1)
    for index, phase_ns in enumerate([times.untagged_ns, *map(times.of, phases)]):
        phase_ns = phase_ns[steady]
        cause[phase_ns - np.median(phase_ns[~is_stall]) >= 0.6 * extra_ns] = index
    return [is_stall & (cause == index) for index in np.unique(cause[is_stall])]


def _how_often(series: _Series, times: StepSeries) -> str:
    numbers = times.numbers[times.steady]
    indexes = np.flatnonzero(series.is_stall)
    count, tally = len(indexes), f"({len(indexes):,} of {len(numbers):,})"
    if count > 1 and len(set(numbers[indexes].tolist())) == 1:
        return f"step {numbers[indexes[0]]} stalls in {count:,} epochs"
    if series.period:
        burst = round(count / len(first_of_each_burst(series.is_stall)))
        if burst > 1:
            return f"every {series.period:,} steps, {burst} in a row stall {tally}"
        return f"every {ordinal(series.period)} step stalls {tally}"
    limit = 2 if times.numbers_restart else 5
    listed = [times.name(times.warm_up + index) for index in indexes[:limit]]
    listed += [f"{count - limit:,} more"] * (count > limit)
    return f"steps {join(listed)} stall" if count > 1 else f"step {listed[0]} stalls"


def _is_gradient_accumulation(rank: Rank, is_stall: Mask) -> bool:
    """Whether the long steps are simply those in which the optimizer runs."""
    steady = rank.times.steady
    return any(
        ((rank.host.of(row)[rank.times.covered][steady] > 0) == is_stall).all()
        for row in rank.rows
        if row.is_phase and tag_names.is_optimizer(row.name)
    )
