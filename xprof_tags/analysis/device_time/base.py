"""What the two sources of device time have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, Protocol

from xprof_tags.analysis.gpu_work import Activity

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints, Mask


class RowTotals(NamedTuple):
    """One process's device time for each row."""

    total_ns: Ints
    #: The part that lies in the measured steps.
    in_steps_ns: Ints
    #: Which rows have any device time.
    is_measured: Mask
    #: Which rows lack it for a call in a measured step, so that their sums would be too low.
    is_incomplete: Mask


class DeviceTimes(Protocol):
    """One process's device times. Without steps, all its tagged time counts as one step."""

    #: Which of the process's steps were measured.
    covered: Mask
    #: Whether times are missing after the first one that was measured.
    has_gaps: bool

    def step_times(self, row: int | None, activities: Activity) -> Ints:
        """Return a row's time in each measured step or, for None, the steps' own times."""

    def untagged_ns(self) -> Ints:
        """Return each measured step's time outside all of the training thread's ranges."""

    def row_totals(self, row_count: int) -> RowTotals: ...
