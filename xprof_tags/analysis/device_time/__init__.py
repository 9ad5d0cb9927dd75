"""Device time: each tag's time on the GPU's clock, from a kernel trace or from events."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis.device_time import events, kernels
from xprof_tags.analysis.device_time.base import DeviceTimes
from xprof_tags.analysis.gpu_work import Activity
from xprof_tags.analysis.intervals import concatenate
from xprof_tags.analysis.rank import Rank, StepTimes

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Mask


def add(rank: Rank, row_count: int) -> None:
    """Set the device times of the rank and its rows, if it has any. Kernels are preferred."""
    step_counts = [len(trainer.timeline.steps) for trainer in rank.trainers]
    for source, read in (("kernels", kernels.read), ("events", events.read)):
        parts, covered = [], []
        for trainer, step_count in zip(rank.trainers, step_counts, strict=True):
            part = read(trainer) if step_count or not rank.has_steps else None
            if part is None:
                covered.append(np.zeros(step_count, bool))
            else:
                covered.append(part.covered)
                parts.append(part)
        if parts:
            is_covered = np.concatenate(covered)
            _combine(rank, source, parts, is_covered, row_count)
            # With events, it is normal that the steps before the device's first use have none.
            expected = is_covered if source == "kernels" else is_covered[np.cumsum(is_covered) > 0]
            rank.has_device_gaps = not expected.all() or any(part.has_gaps for part in parts)
            return


def _combine(
    rank: Rank, source: str, parts: list[DeviceTimes], covered: Mask, row_count: int
) -> None:
    step_ns = concatenate([part.step_times(None, Activity.ALL) for part in parts])
    if not step_ns.any():
        return
    rank.device = StepTimes(
        source,
        rank.host.numbers[covered],
        covered,
        step_ns,
        concatenate([part.untagged_ns() for part in parts]),
        lambda row, activities: concatenate(
            [part.step_times(None if row is None else row.index, activities) for part in parts]
        ),
    )
    totals = np.sum([part.row_totals(row_count) for part in parts], axis=0)
    total_ns, in_steps_ns, is_measured, is_incomplete = totals.tolist()
    all_steps_ns = int(step_ns.sum())
    for row in rank.rows:
        if is_measured[row.index] and not is_incomplete[row.index]:
            row.device_ns = total_ns[row.index]
            # Ranges on several streams or threads can add up to more than the step.
            row.device_share = min(in_steps_ns[row.index] / all_steps_ns, 1.0)
