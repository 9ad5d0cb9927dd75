"""Finds a stretch of steps that is slower than the steps before it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis.findings import slow_steps
from xprof_tags.analysis.findings.base import (
    MIN_COST_NS,
    Problem,
    after_warm_up,
    exceeds_noise,
    gain,
)
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.text import duration

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

_MIN_STEPS_BEFORE, _MIN_SLOW_STEPS = 3, 5
#: How much slower steps must get, if they stay so and if they recover.
_LASTING_RATIO, _PASSING_RATIO = 1.3, 1.5
#: The same, if other programs' use of the CPUs explains most of it.
_BUSY_MACHINE_RATIO = 3


def find(rank: Rank, others: list[Rank]) -> Iterator[Problem]:
    if rank.lacks_true_times:  # The host runs ahead until the device's queue is full.
        return
    steady = after_warm_up(rank)
    step_ns, numbers = rank.times.step_ns[steady], rank.times.numbers[steady]
    stretch = find_slow_stretch(step_ns) if rank.has_steps else None
    if stretch is None:
        return
    first, end = stretch
    position = np.arange(len(step_ns))
    is_before, is_slow = position < first, (position >= first) & (position < end)
    before_ns, slow_ns = np.median(step_ns[is_before]), np.median(step_ns[is_slow])
    waited_ns = slow_steps.run_queue_wait(rank)[steady]
    extra_wait_ns = np.median(waited_ns[is_slow]) - np.median(waited_ns[is_before])
    is_machine = 2 * extra_wait_ns > slow_ns - before_ns
    if is_machine and slow_ns < _BUSY_MACHINE_RATIO * before_ns:
        return

    first_name, last_name = (slow_steps.step_name(numbers, index) for index in (first, end - 1))
    when = f"from step {first_name} " + ("on" if is_slow[-1] else f"to {last_name}")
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
    causes = slow_steps.what_grew(rank, is_slow, is_before)
    suspicion = slow_steps.suspicion_of(causes, others)
    advice = f"Look for what changes at step {first_name}, or piles up from step to step."
    if not slow_steps.numbers_restart(numbers):
        advice += (
            f" To compare the two parts, use diff with --steps-before :{numbers[first]} "
            f"--steps-after {numbers[first]}:{'' if is_slow[-1] else numbers[end - 1] + 1}."
        )
    evidence = f"{when}, {change}. {slow_steps.describe(causes, suspicion, others)}"
    evidence += slow_steps.mention_busy_machine(rank, is_slow)
    yield Problem(suspicion + share, evidence + gain(share, "those steps"), advice)


def find_slow_stretch(step_ns: Ints) -> tuple[int, int] | None:
    """Return the index of the first slow step, and that after the last one."""
    if len(step_ns) < _MIN_STEPS_BEFORE + _MIN_SLOW_STEPS:
        return None
    # More steps give a steadier baseline, but the slowdown may begin among them.
    openings = (step_ns[:length] for length in (int(np.clip(len(step_ns) // 10, 5, 20)), 5))
    return next(filter(None, (_slow_stretch_after(opening, step_ns) for opening in openings)), None)


def _slow_stretch_after(opening: Ints, step_ns: Ints) -> tuple[int, int] | None:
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
    usual_limit_ns = baseline_ns + max(3 * slow_steps.spread(opening), 0.05 * baseline_ns)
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
