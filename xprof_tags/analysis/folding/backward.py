"""Finds the training thread's tags under which the backward pass is shown.

On a GPU, PyTorch runs the backward pass on a thread for each device while the training thread
waits. On a CPU the same ranges are on the training thread, and nest there by themselves.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.model import Ranges
from xprof_tags.analysis.rows import NestedTimeline

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask

#: The ranges of `annotate_layers(backward=True)`, and autograd's own.
_BACKWARD_NAME = re.compile(r"\.backward\Z|\Aautograd::engine::")


class Fold(NamedTuple):
    #: For each range, the index of its parent range, which may be on another thread, or -1.
    parent_range: Ints
    #: Which ranges have come under a range of the training thread.
    is_folded: Mask


def find(nested: NestedTimeline) -> Fold | None:
    """Return the ranges' new parents, or None if no range gets one."""
    timeline, ranges = nested.timeline, nested.timeline.ranges
    training_thread = timeline.training_thread
    is_root = (nested.parent_range < 0) & (ranges.thread != training_thread)
    if training_thread is None or not is_root.any():
        return None

    def autograd_threads(table: Ranges) -> Ints:
        table = table.take(table.thread != training_thread)
        used = np.unique(table.name).tolist()
        matching = [index for index in used if _BACKWARD_NAME.search(timeline.names[index])]
        return np.unique(table.thread[np.isin(table.name, matching)])

    threads = np.r_[autograd_threads(ranges), autograd_threads(timeline.operators)]
    roots = np.flatnonzero(is_root & np.isin(ranges.thread, threads))
    parents = nested.innermost_open_range(np.full(len(roots), training_thread), ranges.start[roots])
    # The parent has to contain the range, and may not be a start/end range.
    unresolved = np.flatnonzero(parents >= 0)
    while len(unresolved):
        candidates = parents[unresolved]
        ends_too_early = ranges.end[candidates] < ranges.end[roots[unresolved]]
        unresolved = unresolved[ends_too_early | (ranges.is_async[candidates] == 1)]
        parents[unresolved] = nested.parent_range[parents[unresolved]]
        unresolved = unresolved[parents[unresolved] >= 0]
    if not (parents >= 0).any():
        return None
    parent_range = nested.parent_range.copy()
    parent_range[roots] = parents
    root_of_range = np.where(nested.parent_range < 0, np.arange(len(ranges)), nested.parent_range)
    while ((higher := root_of_range[root_of_range]) != root_of_range).any():
        root_of_range = higher
    return Fold(parent_range, parent_range[root_of_range] >= 0)
