"""Finds steps that are slower than the others, and the tag that grew in them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis import outside
from xprof_tags.analysis.findings import blame, tag_names
from xprof_tags.analysis.findings.base import (
    MIN_COST_NS,
    Problem,
    after_warm_up,
    exceeds_noise,
    gain,
)
from xprof_tags.analysis.findings.blame import Suspicion
from xprof_tags.analysis.intervals import concatenate
from xprof_tags.analysis.model import Quantity
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.rows import Row
from xprof_tags.analysis.text import duration, join, ordinal, quoted

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

_MIN_STEPS_BEFORE, _MIN_SLOW_STEPS = 3, 5
#: How much slower steps must get, if they stay so and if they recover.
_LASTING_RATIO, _PASSING_RATIO = 1.3, 1.5
#: The same, if other programs' use of the CPUs explains most of it.
_BUSY_MACHINE_RATIO = 3
#: How much longer than usual a stall is. Irregular ones might just be long batches, and need more.
_STALL_RATIO, _IRREGULAR_STALL_RATIO = 1.5, 4
#: One or two stalls must cost this much, and a quarter of the run, since any machine has hiccups.
_MIN_RARE_STALLS_NS = 100e6
_MAX_TAGS_NAMED = 3


class _Growth(NamedTuple):
    """How much longer a tag takes in the slow steps. With no row, it is the untagged time."""

    row: Row | None
    extra_ns: float


def slowdown(rank: Rank, others: list[Rank]) -> Iterator[Problem]:
    """Find a stretch of steps that is slower than the steps before it."""
    if rank.lacks_true_times:  # The host runs ahead until the device's queue is full.
        return
    steady = after_warm_up(rank)
    step_ns, numbers = rank.times.step_ns[steady], rank.times.numbers[steady]
    stretch = _find_slow_stretch(step_ns) if rank.has_steps else None
    if stretch is None:
        return
    first, end = stretch
    position = np.arange(len(step_ns))
    is_before, is_slow = position < first, (position >= first) & (position < end)
    before_ns, slow_ns = np.median(step_ns[is_before]), np.median(step_ns[is_slow])
    waited_ns = _run_queue_wait(rank)[steady]
    extra_wait_ns = np.median(waited_ns[is_slow]) - np.median(waited_ns[is_before])
    is_machine = 2 * extra_wait_ns > slow_ns - before_ns
    if is_machine and slow_ns < _BUSY_MACHINE_RATIO * before_ns:
        return

    when = f"from step {numbers[first]} " + ("on" if is_slow[-1] else f"to {numbers[end - 1]}")
    third = max((end - first) // 3, 1)
    early_ns, late_ns = np.median(step_ns[is_slow][:third]), np.median(step_ns[is_slow][-third:])
    if late_ns - before_ns > 2 * (early_ns - before_ns):
        change = f"the step grows from {duration(before_ns)} to {duration(late_ns)}"
    else:
        change = f"a step takes {duration(slow_ns)}, up from {duration(before_ns)}"
    share = float((slow_ns - before_ns) / slow_ns)
    if is_machine:
        yield Problem(
            share,
            f"{when}, {change}. The training thread waits {duration(extra_wait_ns)} longer for a "
            "CPU." + gain(share, "those steps"),
            "Look for other programs, or too many workers and threads, on this machine.",
        )
        return
    causes = _what_grew(rank, is_slow, is_before)
    suspicion = blame.suspicion(causes[0].row, others) if causes else Suspicion.WAITS
    yield Problem(
        suspicion + share,
        f"{when}, {change}. {_describe(causes, suspicion, others)}" + gain(share, "those steps"),
        f"Look for what changes at step {numbers[first]}, or piles up from step to step. To "
        f"compare the two parts, use diff with --steps-before :{numbers[first]} --steps-after "
        f"{numbers[first]}:{'' if is_slow[-1] else numbers[end - 1] + 1}.",
    )


def _find_slow_stretch(step_ns: Ints) -> tuple[int, int] | None:
    """Return the index of the first slow step, and that after the last one."""
    if len(step_ns) < _MIN_STEPS_BEFORE + _MIN_SLOW_STEPS:
        return None
    opening = step_ns[: int(np.clip(len(step_ns) // 10, 5, 20))]
    baseline_ns = float(np.median(opening))
    first, end = _best_run(step_ns > 1.2 * baseline_ns)
    if first == end:
        return None
    # Halfway between the two levels, noise is least likely to move the edges.
    threshold_ns = (baseline_ns + np.median(step_ns[first:end])) / 2
    is_high = step_ns > threshold_ns
    first, end = _best_run(is_high)
    if len(step_ns) - end < _MIN_STEPS_BEFORE:  # A quick step or two is no recovery.
        end = len(step_ns)
    if first < _MIN_STEPS_BEFORE or end - first < _MIN_SLOW_STEPS:
        return None
    # Among many steps of varying length, a few long ones will follow each other by chance.
    rest = np.r_[is_high[:first], is_high[end:]]
    net_high = 2 * int(is_high[first:end].sum()) - (end - first)
    if len(step_ns) * ((rest.sum() + 1) / (len(rest) + 1)) ** max(net_high, 0) > 0.01:
        return None

    # A slow rise began earlier, where the steps left their usual spread.
    usual_limit_ns = baseline_ns + max(3 * _spread(opening), 0.05 * baseline_ns)
    above_usual = np.cumsum(np.where(step_ns[:first] > usual_limit_ns, 1, -1)[::-1])
    if above_usual.max() >= 4:
        first = max(first - 1 - int(above_usual.argmax()), _MIN_STEPS_BEFORE)
    before, slow = step_ns[:first], step_ns[first:end]
    before_ns = np.median(before)
    slow_ns = max(np.median(slow), np.median(slow[-max(len(slow) // 3, _MIN_SLOW_STEPS) :]))
    if end == len(step_ns):
        is_large = slow_ns >= _LASTING_RATIO * before_ns
    else:
        is_costly = slow.sum() - len(slow) * before_ns >= 0.1 * step_ns.sum()
        is_large = is_costly and slow_ns >= _PASSING_RATIO * before_ns
    is_clear = np.quantile(slow, 0.25) > np.quantile(before, 0.75)
    # The jumps from step to step show the noise, whatever the levels are.
    noise_ns = float(np.median(np.abs(np.diff(step_ns[:end]))))
    is_clear &= exceeds_noise(slow_ns - before_ns, noise_ns, len(before), len(slow))
    return (first, end) if is_large and is_clear and slow_ns - before_ns >= MIN_COST_NS else None


def _best_run(is_high: Mask) -> tuple[int, int]:
    """Return the shortest stretch in which the high steps outnumber the others by most."""
    lead = np.r_[0, np.cumsum(np.where(is_high, 1, -1))]
    end = int((lead - np.minimum.accumulate(lead)).argmax())
    return end - int(lead[end::-1].argmin()), end


def _spread(step_ns: Ints) -> float:
    """Return the median distance from the median."""
    return float(np.median(np.abs(step_ns - np.median(step_ns))))


def stalls(rank: Rank, others: list[Rank]) -> Iterator[Problem]:
    """Find single steps that take far longer than those around them."""
    steady = after_warm_up(rank)
    step_ns, numbers = rank.times.step_ns[steady], rank.times.numbers[steady]
    # With host times alone, a step that waits for the device looks like a stall.
    if rank.lacks_true_times or not rank.has_steps or len(step_ns) < 5:
        return
    own_ns = step_ns - _run_queue_wait(rank)[steady]
    # A window's last step may run on until the program exits.
    is_last = outside.ends_a_window(rank)[rank.times.covered][steady]
    own_ns[is_last] -= rank.times.untagged_ns[steady][is_last]
    is_stall, extra_ns = np.zeros(len(step_ns), bool), np.zeros(len(step_ns))
    for part in np.split(np.arange(len(step_ns)), _find_slow_stretch(step_ns) or []):
        if len(part):
            # Of a long ramp, only the steps nearby say what is usual.
            for near in np.array_split(part, max(len(part) // 50, 1)):
                usual_ns = np.median(own_ns[near])
                extra_ns[near] = own_ns[near] - usual_ns
                least_ns = max((_STALL_RATIO - 1) * usual_ns, 8 * _spread(own_ns[near]))
                is_stall[near] = extra_ns[near] > max(least_ns, 5 * MIN_COST_NS)
    count, cost_ns = int(is_stall.sum()), float(extra_ns[is_stall].sum())
    share = cost_ns / max(int(step_ns.sum()), 1)
    period = _period(numbers[is_stall])
    if share < 0.1:
        return
    stall_ns, usual_ns = step_ns[is_stall].mean(), np.median(step_ns[~is_stall])
    if not period and stall_ns < _IRREGULAR_STALL_RATIO * usual_ns:
        return
    if count < 3 and (share < 0.25 or cost_ns < _MIN_RARE_STALLS_NS):
        return
    causes = _what_grew(rank, is_stall, ~is_stall)
    if period and _is_gradient_accumulation(rank, is_stall):
        return
    if period:
        how_often = f"every {ordinal(period)} step stalls ({count} of {len(step_ns):,})"
    else:
        listed = [str(number) for number in numbers[is_stall][:5]]
        listed += [f"{count - 5:,} more"] * (count > 5)
        how_often = f"steps {join(listed)} stall" if count > 1 else f"step {listed[0]} stalls"
    suspicion = blame.suspicion(causes[0].row, others) if causes else Suspicion.WAITS
    yield Problem(
        suspicion + share,
        f"{how_often}, taking {duration(stall_ns)} where others take {duration(usual_ns)}. "
        f"{_describe(causes, suspicion, others)}" + gain(share, "the mean step"),
        "The usual causes are logging, checkpoints, garbage collection, recompiling and a loader "
        "that starts or falls behind. Do such work less often, or in the background.",
    )


def _period(step_numbers: Ints) -> int | None:
    """Return the distance between the steps, if it is nearly always the same."""
    distances, counts = np.unique(np.diff(step_numbers), return_counts=True)
    if len(step_numbers) < 3 or counts.max() < max(2, 0.6 * counts.sum()):
        return None
    period = int(distances[counts.argmax()])
    return period if period > 1 else None


def _is_gradient_accumulation(rank: Rank, is_stall: Mask) -> bool:
    """Whether the long steps are simply those in which the optimizer runs."""
    steady = after_warm_up(rank)
    return any(
        ((rank.host.of(row)[rank.times.covered][steady] > 0) == is_stall).all()
        for row in rank.rows
        if row.is_phase and tag_names.is_optimizer(row.name)
    )


def _run_queue_wait(rank: Rank) -> Ints:
    """Return the time in each step for which the training thread was waiting for a CPU."""
    if rank.device is not None:
        return np.zeros(len(rank.device.step_ns), np.int64)
    timelines = [trainer.timeline for trainer in rank.trainers]
    waits = concatenate([each.step_values(Quantity.STEP_RUN_QUEUE_WAIT) for each in timelines])
    return np.clip(waits, 0, rank.host.step_ns)


def _what_grew(rank: Rank, is_slow: Mask, is_usual: Mask) -> list[_Growth]:
    """Return the tags that explain the slow steps' extra time, as deep as one child explains it."""
    times, steady = rank.times, after_warm_up(rank)

    def extra_ns(per_step: Ints) -> float:
        return float(per_step[steady][is_slow].mean() - per_step[steady][is_usual].mean())

    least_ns = 0.15 * extra_ns(times.step_ns)
    least_share = least_ns * is_slow.sum() / times.step_ns.sum()
    large_rows = [row for row in rank.rows if (times.share(row) or 0) >= least_share]
    parts = [_Growth(row, extra_ns(times.of(row))) for row in large_rows if row.is_phase]
    parts.append(_Growth(None, extra_ns(times.untagged_ns)))
    causes = []
    for cause in sorted(parts, key=lambda part: -part.extra_ns)[:_MAX_TAGS_NAMED]:
        if cause.extra_ns < least_ns:
            break
        for row in large_rows:  # Parents come first, so one pass reaches the deepest.
            if cause.row and row.parent == cause.row.index:
                child = _Growth(row, extra_ns(times.of(row)))
                cause = child if child.extra_ns >= 0.7 * cause.extra_ns else cause
        causes.append(cause)
    return causes


def _describe(causes: list[_Growth], suspicion: Suspicion, others: list[Rank]) -> str:
    if not causes:
        return "The extra time is spread over many tags."
    places = [
        (f"in {quoted(*row.key.path)}" if row else "outside all tags") + f" (+{duration(extra_ns)})"
        for row, extra_ns in causes
    ]
    may_wait = others and suspicion <= Suspicion.MAY_WAIT
    return f"The extra time is {join(places)}" + (
        ", where it may be waiting for another rank." if may_wait else "."
    )
