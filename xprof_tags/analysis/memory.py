"""Sums the memory measurements for each row, and finds the tag that sets the peak."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.model import NONE, Quantity
from xprof_tags.analysis.rank import Memory, Rank

_MAX_PLOT_POINTS = 300


def add(rank: Rank, row_count: int) -> None:
    """Set the memory figures of the rank and its rows, if it has any."""
    trainers = [
        trainer
        for trainer in rank.trainers
        for tables in [trainer.timeline.process.measurements]
        if any(quantity.is_memory and len(table.value) for quantity, table in tables.items())
    ]
    if not trainers:
        return
    # A window from before CUDA was initialised has resident memory, and the kinds don't add up.
    kinds = [trainer.timeline.process.notes.memory for trainer in trainers]
    kind = "allocator" if "allocator" in kinds else kinds[0]
    trainers = [trainer for trainer in trainers if trainer.timeline.process.notes.memory == kind]
    rank.memory = Memory(kind, trainers)
    net, calls = np.zeros((2, row_count), np.int64)
    peak = np.full(row_count, NONE)
    for trainer in trainers:
        values = trainer.timeline.range_values(Quantity.MEMORY_NET)
        rows = trainer.row_of_range[values != NONE]
        net += intervals.sum_by_group(rows, values[values != NONE], row_count)
        calls += np.bincount(rows, minlength=row_count)
        values = trainer.timeline.range_values(Quantity.MEMORY_PEAK)
        np.maximum.at(peak, trainer.row_of_range[values != NONE], values[values != NONE])
    for row in rank.rows:
        if calls[row.index]:
            row.memory_net_bytes = int(net[row.index])
            row.memory_mean_bytes = row.memory_net_bytes / int(calls[row.index])
        row.memory_peak_bytes = None if peak[row.index] == NONE else int(peak[row.index])


def statistics(rank: Rank) -> dict[str, Any] | None:
    """Return a rank's `memory` entry in the report."""
    if rank.memory is None:
        return None
    # Every range that is open at a peak sees it, also on other threads. The cause is most likely
    # the innermost one on the training thread.
    peak_row = max(
        (row for row in rank.rows if row.memory_peak_bytes is not None),
        key=lambda row: (row.memory_peak_bytes, row.on_training_thread, len(row.key.path)),
        default=None,
    )
    timelines = [trainer.timeline for trainer in rank.memory.trainers]
    numbers = intervals.concatenate([timeline.steps.number for timeline in timelines])
    used = intervals.concatenate([each.step_values(Quantity.STEP_MEMORY) for each in timelines])
    numbers, used = numbers[used != NONE], used[used != NONE]
    # A long run is thinned out, counting from its last step so that this one is kept.
    points = np.arange(len(used))[:: -max(math.ceil(len(used) / _MAX_PLOT_POINTS), 1)][::-1]
    return {
        "kind": rank.memory.kind,
        "peak_bytes": peak_row.memory_peak_bytes if peak_row else None,
        "peak_path": list(peak_row.key.path) if peak_row else None,
        "steps": numbers[points].tolist(),
        "step_bytes": used[points].tolist(),
    }
