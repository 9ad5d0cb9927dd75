"""Measures the time in a window that is in no step, such as that of an evaluation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from xprof_tags.analysis.measure import tags
from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.series import StepSeries
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import Ints, Mask, Place, intervals


@dataclass
class Outside:
    """A rank's time outside steps. `total_ns` is its rows' `outside_ns` and `untagged_ns`."""

    #: On the clock of the rank's `times`.
    total_ns: float
    untagged_ns: float
    #: The untagged host time after windows' last steps. It may be an exit or an idle notebook, and
    #: so is no part of the total.
    after_last_ns: int
    #: All of the host time, with that.
    host_ns: int
    #: Which steps are the last of a window.
    is_last: Mask
    #: Returns a row's host time next to each step or, for None, the untagged time there.
    of: Callable[[Row | None], Ints]
    #: The time of all steps and of all time outside them, in all passes.
    whole_ns: float = 0

    def share(self, part_ns: float) -> float:
        return part_ns / max(self.whole_ns, 1)


def measure(
    rows: list[Row], windows: list[Placed], host: StepSeries, device: StepSeries | None
) -> Outside:
    """Also sets the rows' `outside_ns`."""
    all_steps = [placed.process.steps for placed in windows]
    is_last = intervals.concatenate([steps.is_last for steps in all_steps]) == 1
    host_ns = sum(int((each.gap_end - each.lead_start).sum()) for each in all_steps) - int(
        host.step_ns.sum()
    )
    outside_rows = [row for row in rows if row.place is Place.OUTSIDE_STEPS]
    for placed in windows if outside_rows else ():
        steps = placed.process.steps
        edges = np.column_stack([steps.lead_start, steps.start, steps.end, steps.gap_end]).ravel()
        open_ns = tags.time_open(placed, edges[::2], edges[1::2], len(rows))
        for row in outside_rows:
            row.outside_ns += int(open_ns[row.index])

    of = partial(_next_to_each_step, windows)
    after_last_ns = sum(
        int(_time_around(each, None, each.process.steps.is_last == 1)[1].sum()) for each in windows
    )
    total_ns: float = host_ns - after_last_ns
    untagged_ns: float = int(of(None).sum()) if total_ns else 0
    steps_ns = (device or host).mean_ns * len(host.numbers) if host.has_steps else 0
    if device is not None:
        # On the host, this time may be a wait for the steps' work. Over a whole window, though,
        # the device's clock and the host's advance alike.
        for row in outside_rows:
            if row.device_ns is not None:
                row.outside_ns *= row.device_ns / max(row.total_ns, 1)
        tagged_ns = sum(row.outside_ns for row in outside_rows if row.parent is None)
        left_ns = host.step_ns.sum() + total_ns - steps_ns - tagged_ns
        untagged_ns = float(np.clip(left_ns, 0, untagged_ns))
        total_ns = tagged_ns + untagged_ns
    return Outside(total_ns, untagged_ns, after_last_ns, host_ns, is_last, of, steps_ns + total_ns)


def _next_to_each_step(windows: list[Placed], row: Row | None) -> Ints:
    times = []
    for placed in windows:
        before_ns, after_ns = _time_around(placed, row, slice(None))
        counts = True if row else placed.process.steps.is_last == 0
        times.append(before_ns + after_ns * counts)
    return intervals.concatenate(times)


def _time_around(placed: Placed, row: Row | None, selected: Mask | slice) -> list[Ints]:
    """Return a row's time, or the untagged time, before and after each of the selected steps."""
    ranges, steps = placed.process.ranges, placed.process.steps.take(selected)
    calls = placed.ranges_of(row.index) if row else np.flatnonzero(placed.process.outermost_tags())
    before = partial(
        intervals.disjoint_time_before, *intervals.merge(ranges.start[calls], ranges.end[calls])
    )
    return [
        before(end) - before(start) if row else end - start - (before(end) - before(start))
        for start, end in ((steps.lead_start, steps.start), (steps.end, steps.gap_end))
    ]
