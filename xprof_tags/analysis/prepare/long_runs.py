"""Sorts out what a thinned trace has kept, and the sample of it that stands for the whole run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xprof_tags.analysis.model import (
    NONE,
    EventTable,
    Ints,
    Mask,
    Process,
    Trace,
    intervals,
    metrics,
)
from xprof_tags.analysis.model.text import pluralize
from xprof_tags.analysis.prepare import nesting, selection

#: A step's times are rounded, and those of a block are not.
_ROUNDING_NS = 1000
#: The sample must have this many of a kind of stall to show how common it is.
_MIN_STALLS = 30
_STRETCH_STEPS = 16


def drop_partial_steps(process: Process) -> None:
    """Keep only the steps that the file has whole. The time between its blocks is unknown."""
    if (kept := process.kept) is None or process.worker:
        return
    start, end = intervals.merge(kept.start - _ROUNDING_NS, kept.end + _ROUNDING_NS)
    steps = process.steps
    stretch = intervals.index_of(start, end, steps.start)
    stretch_end = np.r_[end, NONE][stretch]
    is_last = steps.gap_end > stretch_end
    process.steps = replace(
        steps, gap_end=np.where(is_last, steps.end, steps.gap_end), is_last=steps.is_last | is_last
    ).take(steps.end <= stretch_end)
    first, last = process.span
    edges = np.clip(start, first, last), np.clip(end, first, last)
    process.windows = EventTable(*edges, np.full(len(start), process.training_thread or 0))
    # A range around whole steps is only there if it happened to end in a block that was kept.
    ranges, (partial,) = process.ranges, np.nonzero((steps.end > stretch_end) & (stretch >= 0))
    is_kept = intervals.contain(start, end, ranges.end) & ~process.around_steps()
    is_kept &= ~intervals.contain(steps.start[partial], steps.end[partial], ranges.middle)
    process.ranges, process.encloses_step = ranges.take(is_kept), process.encloses_step[is_kept]


def set_totals_aside(trace: Trace, *, has_selection: bool) -> None:
    """Totals can't be split by step. Without them, say what the figures are of."""
    thinned = [each for each in trace.processes if each.is_thinned and not each.worker]
    if has_selection:
        for process in trace.processes:
            process.totals = []
    long = {process.main_id for process in thinned if process.totals}
    others = (each for each in trace.processes if each.main_id in long and not each.totals)
    if count := sum(len(each.steps) for each in others if not each.worker):
        trace.warnings.append(
            f"The figures of this long run leave out {pluralize(count, 'step')} of windows that "
            "have no totals. To see those, report on their own files."
        )
    if any(not process.totals for process in thinned):
        trace.warnings.append(
            "This long run has dropped most of its steps. The figures are of those that were "
            "kept, among which the slowest are too common. For the whole run, report on its own "
            "traces, with no --steps or --step-tag."
        )


def sample(processes: list[Process]) -> list[Process]:
    """Return the processes, with each long run's window cut down to its sample."""
    long = {each.main_id for each in processes if each.kept and each.totals}
    processes = [
        each for each in processes if each.main_id not in long or (each.main or each).totals
    ]
    sampled = {
        each: _is_sampled(each) for each in processes if each.main_id in long and each.totals
    }
    rates: dict[int, float] = {}
    for process, is_sampled in sampled.items():
        if is_sampled.any():
            rates[process.main_id] = min(rates.get(process.main_id, 1), _rate(process, is_sampled))
    copies: dict[Process, Process] = {}
    for process in sorted(processes, key=lambda each: each.worker):
        if process.main is not None and (main := copies[process.main]) is not process.main:
            copies[process] = replace(process, main=main, steps=main.steps)
        elif (is_wanted := sampled.get(process)) is not None:
            if is_wanted.any():  # A short window must not count for more than a long one.
                is_wanted &= _evenly(is_wanted, rates[process.main_id] / _rate(process, is_wanted))
            copies[process] = with_steps(process, is_wanted & ~_is_rare_stall(process, is_wanted))
        else:
            copies[process] = process
    return [copies[process] for process in processes]


def _is_sampled(process: Process) -> Mask:
    if process.kept is None:
        return np.ones(len(process.steps), bool)
    start, end, is_sampled = process.kept
    return intervals.contain(start[is_sampled], end[is_sampled], process.steps.middle)


def _rate(process: Process, is_sampled: Mask) -> float:
    count = int(is_sampled.sum())
    return count / max(sum(kind.host.count for kind in process.totals[-1].kinds), count)


def _evenly(is_sampled: Mask, share: float) -> Mask:
    """Choose a share of the sampled steps, in short stretches that are spread evenly."""
    stretch = np.cumsum(is_sampled) // _STRETCH_STEPS
    return np.ceil((stretch + 1) * share) > np.ceil(stretch * share)


def with_steps(process: Process, is_wanted: Mask) -> Process:
    """Return a copy that has only these steps, and the gaps between them."""
    copy = replace(process, steps=selection.selected(process.steps, is_wanted))
    if len(process.steps):
        start, end = copy.steps.lead_start, copy.steps.gap_end
        selection.keep(copy, intervals.contain(start, end, copy.ranges.middle), start, end)
        nesting.find_parents(copy)
    return copy


def _is_rare_stall(process: Process, is_sampled: Mask) -> Mask:
    """One that got into the sample by chance would distort it. The totals have them all."""
    step_ns: Ints = process.steps.end - process.steps.start
    if not process.notes.from_waits:
        device_ns = process.step_values(metrics.STEP_DEVICE_TIME)
        step_ns = np.where(device_ns == NONE, step_ns, device_ns)
    longest_first = np.sort(step_ns[is_sampled])[::-1]
    if not len(longest_first):
        return is_sampled
    is_rare: Mask = step_ns > 2 * longest_first[min(_MIN_STALLS, len(longest_first) // 10)]
    return is_rare
