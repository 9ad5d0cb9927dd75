"""Sets apart the ranges that are no part of a step.

A range around whole steps, such as an epoch, is no parent of the tags in those steps. Otherwise a
window that opened in the middle of an epoch would show each tag twice.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xprof_tags.analysis.model import Place, Process, intervals


def sort_out(process: Process) -> Process:
    """Return the process, or a copy in which each outermost range has its `Place`."""
    ranges, steps = process.ranges, process.steps
    if process.worker or not len(steps):
        return process
    parents = process.parent if process.shown_parent is None else process.shown_parent
    is_around = process.around_steps()
    if is_around.any():
        parents = np.where(np.r_[is_around, False][parents], -1, parents)
    tops = np.flatnonzero(parents < 0)
    middle = ranges.take(tops).middle
    # After the last known gap comes a step that the trace doesn't have whole.
    is_outside = ~intervals.contain(steps.start, steps.end + 1, middle)
    is_outside &= middle <= steps.gap_end[-1]
    is_outside &= ~process.encloses_step[tops]
    is_before = is_outside.copy()
    is_before[is_outside] = ~intervals.contain(
        steps.lead_start, steps.gap_end + 1, middle[is_outside]
    )
    of_tops = np.select(
        [ranges.thread[tops] != process.training_thread, is_around[tops], is_before, is_outside],
        [Place.OTHER_THREADS, Place.AROUND_STEPS, Place.BEFORE_STEPS, Place.OUTSIDE_STEPS],
    )
    if not of_tops.any():
        return process
    place = np.zeros(len(ranges), np.int64)
    place[tops] = of_tops
    return replace(process, shown_parent=parents, place=place)
