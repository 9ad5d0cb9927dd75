"""A row of the report, and the link from a timeline's ranges to their rows."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.timeline import Timeline
from xprof_tags.analysis.tree import RowKey

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask


class TopEntry(NamedTuple):
    """The totals of one kernel or operator under a tag."""

    name: str
    calls: int
    total_ns: int


@dataclass
class Row:
    """The statistics of one path on one rank. The median, p95 and std are over single calls."""

    index: int
    key: RowKey
    count: int
    total_ns: int
    self_ns: int
    median_ns: float
    p95_ns: float
    std_ns: float
    color: int | None
    #: The fraction of the steps' time in which it was open. Without steps, of the tagged span.
    share: float | None = None
    #: Whether it is an outermost range inside the training thread's steps.
    is_phase: bool = False
    parent: int | None = None
    #: Whether any of its calls ran on the training thread.
    on_training_thread: bool = False
    #: Whether any of its calls were start/end ranges, during which the thread does other things.
    is_async: bool = False
    #: The time of the kernels and CUDA graphs that its own thread launched inside it.
    gpu_ns: int = 0
    #: The time of the kernels that other threads launched while the training thread was in it.
    gpu_other_thread_ns: int = 0
    #: Its time on the GPU's clock, and the share of the steps' device time that this is.
    device_ns: int | None = None
    device_share: float | None = None
    #: What its calls left allocated, and the highest new peak that was reached inside one.
    memory_net_bytes: int | None = None
    memory_peak_bytes: int | None = None
    #: What one of the measured calls left allocated, on average.
    memory_mean_bytes: float | None = None
    #: The kernels and the operators that took longest under it, including under its children.
    kernels: list[TopEntry] = field(default_factory=list)
    operators: list[TopEntry] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.key.path[-1]


@dataclass
class NestedTimeline:
    """A timeline whose ranges have been placed in the call tree."""

    timeline: Timeline
    #: For each range, the index of its row.
    row_of_range: Ints
    #: For each range, the index of its parent range on the same thread, or -1.
    parent_range: Ints
    #: Which ranges of other threads have their rows under the training thread's, if any do.
    is_folded: Mask | None = None

    def outermost_tags(self) -> Mask:
        """Return which of the training thread's ranges have no parent, or one around steps."""
        timeline = self.timeline
        is_outermost: Mask = np.r_[timeline.encloses_step, True][self.parent_range]
        is_outermost &= timeline.ranges.thread == timeline.training_thread
        return is_outermost & ~timeline.encloses_step

    def ranges_of(self, row: int) -> Ints:
        """Return the indexes of the row's ranges."""
        order, sorted_rows = self.sorted_by_row
        first, last = np.searchsorted(sorted_rows, [row, row + 1])
        return order[first:last]

    def innermost_open_range(self, threads: Ints, times: Ints) -> Ints:
        """For each thread and time, return the index of the innermost open range, or -1."""
        ranges = self.timeline.ranges
        # Begin with the last range that had started on the thread.
        candidate = np.full(len(times), -1)
        for thread in np.unique(threads).tolist():
            first = np.searchsorted(ranges.thread, thread, "left")
            last = np.searchsorted(ranges.thread, thread, "right")
            started = np.searchsorted(ranges.start[first:last], times[threads == thread], "right")
            candidate[threads == thread] = np.where(started > 0, first + started - 1, -1)
        # Wherever that range had already ended, try its parent.
        unresolved = np.flatnonzero(candidate >= 0)
        while len(unresolved):
            unresolved = unresolved[ranges.end[candidate[unresolved]] <= times[unresolved]]
            candidate[unresolved] = self.parent_range[candidate[unresolved]]
            unresolved = unresolved[candidate[unresolved] >= 0]
        return candidate

    @cached_property
    def sorted_by_row(self) -> tuple[Ints, Ints]:
        """The ranges' indexes sorted by row, and their rows in the same order."""
        order = intervals.sort_order(self.row_of_range)
        return order, self.row_of_range[order]
