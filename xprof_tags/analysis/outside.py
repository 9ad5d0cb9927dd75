"""Measures the time in a window that is in no step, such as that of an evaluation.

It counts from each window's first step on, so that a job's start-up is no part of it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.rows import Row

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask


def total_ns(rank: Rank) -> int:
    timelines = [trainer.timeline for trainer in rank.trainers]
    return sum(int((each.gap_end - each.steps.end).sum()) for each in timelines)


def after_each_step(rank: Rank, row: Row | None) -> Ints:
    """Return a row's host time in the gap after each step or, for None, the untagged time there."""
    times = []
    for trainer in rank.trainers:
        timeline, ranges = trainer.timeline, trainer.timeline.ranges
        if row is None:
            calls = np.flatnonzero(trainer.outermost_tags())
        else:
            calls = trainer.ranges_of(row.index)
        tagged = intervals.merge(ranges.start[calls], ranges.end[calls])
        start, end = timeline.steps.end, timeline.gap_end
        tagged_ns = intervals.time_in_bins(*tagged, start, end)
        times.append(end - start - tagged_ns if row is None else tagged_ns)
    return intervals.concatenate(times)


def ends_a_window(rank: Rank) -> Mask:
    """Return which steps are a window's last. What follows may be an exit, or an idle notebook."""
    timelines = [trainer.timeline for trainer in rank.trainers]
    return np.concatenate([np.zeros(0, bool), *(each.ends_a_window() for each in timelines)])
