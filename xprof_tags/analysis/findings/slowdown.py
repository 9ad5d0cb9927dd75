"""Finds a stretch of steps that is slower than the steps before it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.findings import cpu, slow_steps
from xprof_tags.analysis.findings.base import Problem, gain
from xprof_tags.analysis.measure import Rank
from xprof_tags.analysis.model import Mask
from xprof_tags.analysis.model.text import duration

#: How much slower steps must get if other programs' use of the CPUs explains most of it.
_BUSY_MACHINE_RATIO = 3


def find(rank: Rank, others: list[Rank]) -> Iterator[Problem]:
    if rank.lacks_true_times:  # The host runs ahead until the device's queue is full.
        return
    steady = rank.times.steady
    step_ns, numbers = rank.times.step_ns[steady], rank.times.numbers[steady]
    stretch = rank.times.slow_stretch
    if stretch is None:
        return
    first, end = stretch
    position = np.arange(len(step_ns))
    is_before, is_slow = position < first, (position >= first) & (position < end)
    before_ns, slow_ns = np.median(step_ns[is_before]), np.median(step_ns[is_slow])
    if _slower_cpu_ns(rank, is_before, is_slow) > (slow_ns - before_ns) / 2:
        return
    waited_ns = rank.times.waited_ns[steady]
    extra_wait_ns = np.median(waited_ns[is_slow]) - np.median(waited_ns[is_before])
    is_machine = 2 * extra_wait_ns > slow_ns - before_ns
    if is_machine and slow_ns < _BUSY_MACHINE_RATIO * before_ns:
        return

    times = rank.times
    onset = times.name_of_onset(times.warm_up + first)
    when = f"from {onset} " + ("on" if is_slow[-1] else f"to {times.name(times.warm_up + end - 1)}")
    third = max((end - first) // 3, 1)
    early_ns, late_ns = np.median(step_ns[is_slow][:third]), np.median(step_ns[is_slow][-third:])
    if late_ns - before_ns > 2 * (early_ns - before_ns):
        change = f"the step grows from {duration(before_ns)} to {duration(late_ns)}"
    else:
        change = f"a step takes {duration(slow_ns)}, up from {duration(before_ns)}"
    saving_ns = float((slow_ns - before_ns) * is_slow.mean())
    share = min(saving_ns / rank.times.steady_mean_ns, 1)
    # A stall among the slow steps has a cause of its own.
    extra_ns = np.maximum(step_ns - rank.times.stall_ns - int(before_ns), 0) * is_slow
    is_plain = rank.times.stall_ns == 0
    if is_machine:
        yield Problem(
            share,
            f"{when}, {change}. The training thread waits {duration(extra_wait_ns)} longer for a "
            "CPU." + gain(saving_ns, share),
            cpu.LOOK_FOR_RIVALS,
            saving_ns,
            slow_steps.cost_of(rank, np.minimum(extra_ns, waited_ns), [], []),
        )
        return
    causes = slow_steps.what_grew(rank, is_slow, is_before)
    suspicion = slow_steps.suspicion_of(causes, others)
    advice = f"Look for what changes at {onset}, or piles up from step to step."
    if not times.numbers_restart:
        advice += (
            f" To compare the two parts, use diff with --steps-before :{numbers[first]} "
            f"--steps-after {numbers[first]}:{'' if is_slow[-1] else numbers[end - 1] + 1}."
        )
    evidence = f"{when}, {change}. {slow_steps.describe(causes, suspicion, others)}"
    evidence += slow_steps.cite_lines(rank, is_slow & is_plain, is_before & is_plain).text
    evidence += slow_steps.mention_busy_machine(rank, is_slow) + gain(saving_ns, share)
    cost = slow_steps.cost_of(rank, extra_ns, causes, others)
    yield Problem(suspicion + share, evidence, advice, saving_ns, cost)


def _slower_cpu_ns(rank: Rank, is_before: Mask, is_slow: Mask) -> float:
    """Return what a slow step has lost because the CPU itself ran slower, as a shared one does."""
    host, times = rank.host, rank.times
    if host.probe_ns is None or host.cpu_ns is None or rank.device is not None:
        return 0
    probe_ns, cpu_ns = host.probe_ns[times.steady], host.cpu_ns[times.steady]
    before, slow = (probe_ns[mask & (probe_ns > 0)] for mask in (is_before, is_slow))
    if not (len(before) and len(slow)):
        return 0
    return float(cpu_ns[is_slow].mean() * (1 - np.median(before) / np.median(slow)))
