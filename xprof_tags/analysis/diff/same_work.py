"""Makes two runs comparable whose steps do different amounts of work."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xprof_tags.analysis.diff.comparison import WorkChange
from xprof_tags.analysis.measure import Rank, StepSeries
from xprof_tags.analysis.model import Ints

#: A smaller difference may be one epoch's short last batch.
_MIN_DIFFERENCE = 0.03


def compare(before: Rank, after: Rank) -> WorkChange | None:
    """Of several units, the smallest is taken to measure the work best, as tokens do."""
    units = [unit for unit in after.work if unit in before.work]
    if not units:
        return None
    unit = max(units, key=lambda each: after.work[each].per_step)
    change = WorkChange(unit, before.work[unit], after.work[unit])
    return change if abs(change.ratio - 1) > _MIN_DIFFERENCE else None


def stretch(rank: Rank, factor: float) -> Rank:
    """Return the rank as if each step had done so many times its work, at the same rate."""

    def times(values: Ints) -> Ints:
        return (values * factor).astype(np.int64)

    def series(own: StepSeries) -> StepSeries:
        return replace(
            own,
            step_ns=times(own.step_ns),
            untagged_ns=times(own.untagged_ns),
            _look_up=lambda row, activities: times(own.of(row, activities)),
            cpu_ns=None if own.cpu_ns is None else times(own.cpu_ns),
            queue_ns=None if own.queue_ns is None else times(own.queue_ns),
        )

    outside = replace(
        rank.outside,
        total_ns=rank.outside.total_ns * factor,
        of=lambda row: times(rank.outside.of(row)),
    )
    entries = [replace(each, weights=each.weights * factor) for each in rank.lines.entries]
    return replace(
        rank,
        host=series(rank.host),
        device=rank.device and series(rank.device),
        outside=outside,
        lines=replace(rank.lines, entries=entries),
    )
