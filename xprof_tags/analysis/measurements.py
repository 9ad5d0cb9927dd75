"""Finds the measurements that belong to ranges and steps."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis.model import NONE, Measurements, Process, Quantity, Ranges, Steps

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask


def of_ranges(process: Process, quantity: Quantity, ranges: Ranges, is_eligible: Mask) -> Ints:
    """Return each range's value, or NONE. They are sorted by thread and start, parents first."""
    values = np.full(len(ranges), NONE)
    if (table := process.measurements.get(quantity)) is not None:
        for thread in np.unique(table.thread).tolist():
            selected = is_eligible & (ranges.thread == thread)
            of_thread = table
            if not (is_of_thread := table.thread == thread).all():
                of_thread = Measurements(*(column[is_of_thread] for column in table))
            values[selected] = _look_up(of_thread, quantity, ranges.start[selected])
    return values


def of_steps(process: Process, quantity: Quantity, steps: Steps) -> Ints:
    """Return each step's value, or NONE. The steps are sorted."""
    table = process.measurements.get(quantity)
    return np.full(len(steps), NONE) if table is None else _look_up(table, quantity, steps.start)


def _look_up(table: Measurements, quantity: Quantity, starts: Ints) -> Ints:
    """Return the value for each of the sorted `starts`, or NONE.

    On a coarse clock, a parent and its child can have the same start. The parent then has the
    larger device time and peak. It also ends last, so that its net memory is written last.
    """
    by_line = quantity is Quantity.MEMORY_NET
    order = np.lexsort((-np.arange(len(table.start)) if by_line else -table.value, table.start))
    first, last = (np.searchsorted(table.start[order], starts, side) for side in ("left", "right"))
    first_tied = np.searchsorted(starts, starts, "left")
    position = first + np.arange(len(starts)) - first_tied
    is_found = position < last
    if quantity is not Quantity.MEMORY_PEAK:  # With a value missing, nothing says whose it is.
        is_found &= last - first >= np.searchsorted(starts, starts, "right") - first_tied
    values: Ints = np.r_[table.value[order], NONE][np.where(is_found, position, -1)]
    return values
