"""Works out device times from the few steps that waited for the device at each edge of a range.

Such a step shows how much work is queued between one edge and the next. In the other steps, the
device reaches an edge once the host has, and once it has done the work before it. That gives the
times that events would have measured.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.model import Floats, Ints, Mask, Process, intervals, metrics
from xprof_tags.analysis.model.metrics import Measurements

_STEP_START, _STEP_END = 0, 1


class _Waits(NamedTuple):
    end: Ints
    ns: Ints
    #: Which are the first in a step, and so wait for the work of the steps before it.
    catches_up: Mask


def estimate_device_times(process: Process, starts: Ints, ends: Ints) -> None:
    """Add the measurements, given when each wait began and ended."""
    steps = process.steps.take(np.argsort(process.steps.start))
    if not len(ends) or not len(steps) or metrics.DEVICE_TIME in process.measurements:
        return
    ends, waited_ns = np.sort(ends), (ends - starts)[np.argsort(ends)]
    has_waits = np.isin(range(len(steps)), intervals.index_of(steps.start, steps.end, ends))
    # The step after one that waited begins with an idle device, so it is no usual one either.
    is_usual = ~has_waits & ~np.r_[False, has_waits[:-1]]
    if not has_waits.any() or not is_usual.any():
        return
    ranges = process.ranges
    ranges = ranges.take((ranges.thread == steps.thread[0]) & (ranges.is_async == 0))

    # An edge's kind is the name of its range, and whether it is the start or the end. Each edge
    # stands for the stretch of time that leads up to it.
    times = np.r_[steps.start, ranges.start, ranges.end, steps.end]
    zeros = np.zeros(len(steps), np.int64)
    kinds = np.r_[zeros + _STEP_START, 2 * ranges.name + 2, 2 * ranges.name + 3, zeros + _STEP_END]
    order = np.argsort(times, kind="stable")
    times, kinds = times[order], kinds[order]
    step = np.where(kinds == _STEP_START, -1, intervals.index_of(steps.start, steps.end + 1, times))
    is_sample = np.r_[has_waits, False][step]

    catches_up = np.r_[True, np.diff(np.searchsorted(steps.start, ends)) > 0]
    catches_up |= ends > steps.end[-1]
    waits = _Waits(ends - times[0], waited_ns, catches_up)
    times = times - times[0]  # Floats would round times since the epoch.
    work_ns, step_host_ns = _work_before_edges(times, kinds, is_sample, waits)
    step_work_ns = float(work_ns[is_sample].sum() / has_waits.sum())
    work_ns[is_sample | (step < 0)] = 0  # In a sample, the host's times are the device's.
    work_ns *= _scales_to_next_wait(times, work_ns, waits, step_work_ns)
    step_ns = steps.end - steps.start
    has_blocked = step_ns > step_host_ns / has_waits.sum() + step_work_ns / 4
    work_ns *= _scales_of_blocking_steps(work_ns, step, step_ns, has_blocked)
    reached = np.empty(len(times), np.int64)
    reached[order] = _replay(times, work_ns, waits)

    counts = np.cumsum([len(steps), len(ranges), len(ranges)])
    step_start, start, end, step_end = np.split(reached, counts)
    is_kept = np.r_[is_usual, True][intervals.index_of(steps.start, steps.end, ranges.middle)]
    process.measurements[metrics.DEVICE_TIME] = Measurements(
        ranges.thread[is_kept], ranges.start[is_kept], (end - start)[is_kept]
    )
    process.measurements[metrics.STEP_DEVICE_TIME] = Measurements(
        zeros[is_usual], steps.start[is_usual], (step_end - step_start)[is_usual]
    )
    process.notes.from_waits = True


def _work_before_edges(
    times: Ints, kinds: Ints, is_sample: Mask, waits: _Waits
) -> tuple[Floats, int]:
    """Return each edge's mean work in the samples of its kind, and the host's own time in all."""
    edge_of_wait = np.searchsorted(times, waits.end)
    waited_ns, left_ns = (
        intervals.sum_by_group(edge_of_wait, each, len(times) + 1)[: len(times)]
        for each in (waits.ns, np.where(waits.catches_up, 0, waits.ns - waits.ns.min()))
    )
    host_ns = np.maximum(np.diff(times, prepend=0) - waited_ns, 0)
    # Where much was left to wait for, the device was at work while the host queued it, too.
    sampled_ns = (left_ns + np.minimum(host_ns, left_ns))[is_sample]
    sums, counts = (
        np.bincount(kinds[is_sample], each, kinds.max() + 1) for each in (sampled_ns, None)
    )
    return (sums / np.maximum(counts, 1))[kinds], int(host_ns[is_sample].sum())


def _stretches(times: Ints, waits: _Waits) -> list[Ints]:
    """Split the edges at each wait that catches up. The last stretch has no such end."""
    return np.split(np.arange(len(times)), np.searchsorted(times, waits.end[waits.catches_up]))


def _scales_to_next_wait(
    times: Ints, work_ns: Floats, waits: _Waits, step_work_ns: float
) -> Floats:
    """A sample is noisy, so the work is scaled to end when the device was next seen to finish."""
    scales = np.ones(len(times))
    ends, waited_ns = waits.end[waits.catches_up], waits.ns[waits.catches_up]
    for stretch, end, waited in zip(_stretches(times, waits), ends, waited_ns, strict=False):
        left = work_ns[stretch].sum() - np.cumsum(work_ns[stretch])
        if (is_enough := left > step_work_ns / 2).any():  # Less is too little to take a ratio from.
            # A device that left nothing to wait for may have been idle for long.
            most = 1 + waited / step_work_ns
            ratios = (end - times[stretch][is_enough]) / left[is_enough]
            scales[stretch] = ratios.min(initial=most)
    return scales


def _scales_of_blocking_steps(
    work_ns: Floats, step: Ints, step_ns: Ints, has_blocked: Mask
) -> Floats:
    """If the host blocks in two steps in a row, the second one's work fits within that step."""
    most_ns = np.where(has_blocked & np.r_[False, has_blocked[:-1]], step_ns, np.inf)
    sums = np.bincount(np.maximum(step, 0), work_ns, len(step_ns))
    scales: Floats = np.minimum(most_ns / np.maximum(sums, 1), 1)[step]
    return scales


def _replay(times: Ints, work_ns: Floats, waits: _Waits) -> Ints:
    """Return when the device reaches each edge."""
    reached = times.copy()
    ends = [*waits.end[waits.catches_up], np.inf]
    for stretch, end in zip(_stretches(times, waits), ends, strict=True):
        work = np.cumsum(work_ns[stretch])
        reached[stretch] = np.minimum(work + np.maximum.accumulate(times[stretch] - work), end)
    return reached
