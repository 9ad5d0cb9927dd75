"""Device time: each tag's time on the GPU's clock, from a kernel trace, events or waits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from xprof_tags.analysis.measure import device_events, device_kernels
from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.series import StepSeries
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import Activity, Ints, Mask, intervals

#: One window's device times. Without steps, all its tagged time counts as one step.
_Part = device_kernels.KernelTimes | device_events.EventTimes


def measure(
    rows: list[Row], windows: list[Placed], host: StepSeries
) -> tuple[StepSeries | None, bool]:
    """Set the rows' device times, if there are any. Kernels are preferred.

    Returns the series, and whether more is missing than what came before the device's first use.
    """
    sources: dict[str, Callable[[Placed], _Part | None]]
    if any(placed.process.notes.from_waits for placed in windows):
        sources = {"waits": device_events.read}  # No range can be given an engine's kernels.
    else:
        sources = {"kernels": device_kernels.read, "events": device_events.read}
    for source, read in sources.items():
        parts: list[_Part] = []
        covered = []
        for placed in windows:
            step_count = len(placed.process.steps)
            part = read(placed) if step_count or not host.has_steps else None
            covered.append(part.covered if part else np.zeros(step_count, bool))
            parts += [part] if part else []
        if parts:
            is_covered = np.concatenate(covered)
            expected = is_covered if source == "kernels" else is_covered[np.cumsum(is_covered) > 0]
            has_gaps = not expected.all() or any(part.has_gaps for part in parts)
            return _combine(rows, host, source, parts, is_covered), has_gaps and source != "waits"
    return None, False


def _combine(
    rows: list[Row], host: StepSeries, source: str, parts: list[_Part], covered: Mask
) -> StepSeries | None:
    def look_up(row: Row | None, activities: Activity) -> Ints:
        index = row.index if row else None
        return intervals.concatenate([part.step_times(index, activities) for part in parts])

    step_ns = look_up(None, Activity.ALL)
    if not step_ns.any():
        return None
    totals = np.sum([part.row_totals(len(rows)) for part in parts], axis=0)
    total_ns, in_steps_ns, is_measured, is_incomplete = totals.tolist()
    all_steps_ns = int(step_ns.sum())
    for row in rows:
        if is_measured[row.index] and not is_incomplete[row.index]:
            row.device_ns = total_ns[row.index]
            # Ranges on several streams or threads can add up to more than the step.
            row.device_share = min(in_steps_ns[row.index] / all_steps_ns, 1.0)
    untagged_ns = intervals.concatenate([part.untagged_ns() for part in parts])
    cpu_ns, queue_ns, restarts = (
        None if each is None else each[covered]
        for each in (host.cpu_ns, host.queue_ns, host.restarts)
    )
    numbers = host.numbers[covered]
    return StepSeries(
        source, numbers, covered, step_ns, untagged_ns, look_up, cpu_ns, queue_ns, None, restarts
    )
