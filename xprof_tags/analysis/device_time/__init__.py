"""Device time: each tag's time on the GPU's clock, from a kernel trace or from events."""

from __future__ import annotations

import numpy as np

from xprof_tags.analysis.device_time import events, kernels
from xprof_tags.analysis.device_time.base import DeviceTimes
from xprof_tags.analysis.gpu_work import Activity
from xprof_tags.analysis.intervals import concatenate
from xprof_tags.analysis.rank import Rank, StepTimes


def add(rank: Rank, row_count: int) -> None:
    """Set the device times of the rank and its rows, if it has any. Kernels are preferred."""
    trainers = [each for each in rank.trainers if len(each.timeline.steps) or not rank.has_steps]
    for source, read in (("kernels", kernels.read), ("events", events.read)):
        parts = [part for part in map(read, trainers) if part is not None]
        if parts:
            _combine(rank, source, parts, row_count)
            rank.has_device_gaps = any(part.has_gaps for part in parts) or (
                rank.has_steps and source == "kernels" and len(parts) < len(trainers)
            )
            return


def _combine(rank: Rank, source: str, parts: list[DeviceTimes], row_count: int) -> None:
    step_ns = concatenate([part.step_times(None, Activity.ALL) for part in parts])
    if not step_ns.any():
        return
    rank.device = StepTimes(
        source,
        concatenate([part.numbers for part in parts]),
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
