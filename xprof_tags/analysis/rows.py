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
    from xprof_tags.analysis.model import Ints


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
    #: The time of the kernels that its own thread launched inside it.
    gpu_ns: int = 0
    #: The time of the kernels that other threads launched while the training thread was in it.
    gpu_other_thread_ns: int = 0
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
    #: For each range, the index of its parent range, or -1.
    parent_range: Ints

    def step_times(self, row: int) -> Ints:
        """Return the row's time in each of this timeline's steps."""
        ranges, steps = self.timeline.ranges.take(self.ranges_of(row)), self.timeline.steps
        return intervals.time_in_bins(ranges.start, ranges.end, steps.start, steps.end)

    def ranges_of(self, row: int) -> Ints:
        """Return the indexes of the row's ranges."""
        order, sorted_rows = self.sorted_by_row
        first, last = np.searchsorted(sorted_rows, [row, row + 1])
        return order[first:last]

    @cached_property
    def sorted_by_row(self) -> tuple[Ints, Ints]:
        """The ranges' indexes sorted by row, and their rows in the same order."""
        order = intervals.sort_order(self.row_of_range)
        return order, self.row_of_range[order]
