"""Finds the training thread's tags under which the backward pass is shown.

On a GPU, PyTorch runs the backward pass on a thread for each device while the training thread
waits. On a CPU the same ranges are on the training thread, and nest there by themselves.
"""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from xprof_tags.analysis.model import Ints, Names, Process, Ranges

#: The ranges of `annotate_layers(backward=True)`, and autograd's own.
_BACKWARD_NAME = re.compile(r"\.backward\Z|\Aautograd::engine::")


def move(process: Process, names: Names) -> Process:
    """Return the process, or a copy in which autograd's ranges have new parents."""
    ranges = process.ranges
    training_thread = process.training_thread
    is_root = (process.parent < 0) & (ranges.thread != training_thread)
    if training_thread is None or not is_root.any():
        return process

    def autograd_threads(table: Ranges) -> Ints:
        table = table.take(table.thread != training_thread)
        used = np.unique(table.name).tolist()
        matching = [index for index in used if _BACKWARD_NAME.search(names[index])]
        return np.unique(table.thread[np.isin(table.name, matching)])

    threads = np.r_[autograd_threads(ranges), autograd_threads(process.operators)]
    roots = np.flatnonzero(is_root & np.isin(ranges.thread, threads))
    parents = process.innermost_open_range(
        np.full(len(roots), training_thread), ranges.start[roots]
    )
    # The parent has to contain the range, and may not be a start/end range.
    unresolved = np.flatnonzero(parents >= 0)
    while len(unresolved):
        candidates = parents[unresolved]
        ends_too_early = ranges.end[candidates] < ranges.end[roots[unresolved]]
        unresolved = unresolved[ends_too_early | (ranges.is_async[candidates] == 1)]
        parents[unresolved] = process.parent[parents[unresolved]]
        unresolved = unresolved[parents[unresolved] >= 0]
    if not (parents >= 0).any():
        return process
    parent_range = process.parent.copy()
    parent_range[roots] = parents
    root_of_range = np.where(process.parent < 0, np.arange(len(ranges)), process.parent)
    while ((higher := root_of_range[root_of_range]) != root_of_range).any():
        root_of_range = higher
    return replace(process, shown_parent=parent_range, is_moved=parent_range[root_of_range] >= 0)
