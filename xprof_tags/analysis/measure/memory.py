"""Finds the memory in use after each step, and the tag that sets the peak."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import NONE, Ints, Mask, intervals
from xprof_tags.analysis.model.metrics import MEMORY_NET, MEMORY_PEAK, STEP_MEMORY


@dataclass
class Memory:
    #: `allocator` or `resident`, if the trace says which.
    kind: str | None
    peak_row: Row | None
    #: The numbers of the measured steps, and the bytes in use after each.
    numbers: Ints
    used: Ints
    #: Which of them begin an unbroken run of measured steps. Memory may grow between windows.
    begins_run: Mask
    #: Returns what each of the training thread's rows leaves allocated, summed over the measured
    #: steps from a first to a last, by the row's index.
    net_bytes: Callable[[int, int], dict[int, int]]

    @property
    def peak_bytes(self) -> int | None:
        return self.peak_row.totals[MEMORY_PEAK].value if self.peak_row else None


def comparable(windows: list[Placed]) -> list[Placed]:
    """Return the windows with memory of one kind. Before CUDA is initialised, it is resident."""
    measured = [
        placed
        for placed in windows
        if any(
            metric.is_memory and len(table.value)
            for metric, table in placed.process.measurements.items()
        )
    ]
    kinds = [placed.process.notes.memory for placed in measured]
    kind = "allocator" if "allocator" in kinds else next(iter(kinds), None)
    return [placed for placed in measured if placed.process.notes.memory == kind]


def measure(rows: list[Row], windows: list[Placed]) -> Memory:
    # Every range that is open at a peak sees it, also on other threads. The cause is most likely
    # the innermost one on the training thread.
    peak_row = max(
        (row for row in rows if MEMORY_PEAK in row.totals),
        key=lambda row: (row.total_of(MEMORY_PEAK), row.on_training_thread, len(row.path)),
        default=None,
    )
    all_steps = [placed.process.steps for placed in windows]
    used = intervals.concatenate([each.process.step_values(STEP_MEMORY) for each in windows])
    measured = np.flatnonzero(used != NONE)
    is_last = intervals.concatenate([steps.is_last for steps in all_steps])[measured] == 1
    window_of = np.repeat(np.arange(len(windows)), list(map(len, all_steps)))[measured]
    step_of = intervals.concatenate([np.arange(len(steps)) for steps in all_steps])[measured]

    def net_bytes(first: int, last: int) -> dict[int, int]:
        placed = windows[window_of[first]]
        process = placed.process
        values, step = process.range_values(MEMORY_NET), process.step_of_ranges()
        counts = (values != NONE) & (step >= step_of[first]) & (step <= step_of[last])
        counts &= (process.ranges.thread == process.training_thread) & ~process.encloses_step
        indexes, position = np.unique(placed.row_of_range[counts], return_inverse=True)
        totals = intervals.sum_by_group(position, values[counts], len(indexes))
        return dict(zip(indexes.tolist(), totals.tolist(), strict=True))

    numbers = intervals.concatenate([steps.number for steps in all_steps])[measured]
    breaks = (np.diff(measured) != 1) | (np.diff(window_of) != 0) | is_last[:-1]
    begins_run = np.r_[True, breaks][: len(measured)]
    kind = windows[0].process.notes.memory
    return Memory(kind, peak_row, numbers, used[measured], begins_run, net_bytes)
