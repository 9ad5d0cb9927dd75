"""What the built-in trace can measure about a range or a step, besides its time on the host.

A metric that is declared here is read, summed for each tag, shown on the page and with `--all`, and
written to the JSON, the CSV and the Perfetto export.
"""

from __future__ import annotations

from typing import Literal, NamedTuple

import numpy as np

from xprof_tags.analysis.model.events import NONE, Ints, Mask, Ranges, Steps


class Metric(NamedTuple):
    #: Its key in a trace, the JSON and the CSV. A time's ends in `_ns`, and a size's in `_bytes`.
    key: str
    of_step: bool = False
    #: How the values of a tag's calls become one. With None, they have a stage of their own.
    total: Literal["sum", "max"] | None = None
    #: The heading of its column, which shows a sum for each call.
    heading: str = ""
    is_signed: bool = False
    #: For work that the script has counted, its unit. The values are in `PARTS_OF_A_UNIT`.
    unit: str | None = None

    @property
    def is_memory(self) -> bool:
        return self.key.endswith("_bytes")


METRICS = [
    DEVICE_TIME := Metric("device_ns"),
    MEMORY_NET := Metric("memory_net_bytes", total="sum", heading="left per call", is_signed=True),
    MEMORY_PEAK := Metric("memory_peak_bytes", total="max", heading="new peak"),
    STEP_DEVICE_TIME := Metric("device_ns", of_step=True),
    STEP_MEMORY := Metric("memory_bytes", of_step=True),
    # The training thread's time on a CPU, and the time for which it waited for one.
    STEP_CPU_TIME := Metric("cpu_ns", of_step=True),
    STEP_RUN_QUEUE_WAIT := Metric("run_queue_ns", of_step=True),
    # How long a fixed piece of work took after it.
    STEP_PROBE := Metric("probe_ns", of_step=True),
    # The processes that it started through `multiprocessing`.
    STEP_NEW_PROCESSES := Metric("new_processes", of_step=True),
    # How often the steps' numbers had started again.
    STEP_RESTARTS := Metric("restarts", of_step=True),
    # The samples in the batches that its loader gave.
    STEP_BATCH_SAMPLES := Metric("batch_samples", of_step=True),
]
PARTS_OF_A_UNIT = 1000


def of_work(unit: str) -> Metric:
    return Metric("work", of_step=True, unit=unit)


def of_tags() -> list[Metric]:
    return [metric for metric in METRICS if metric.total]


class Measurements(NamedTuple):
    """The values of one metric, each for the range or step with that thread and start."""

    #: It is 0 for steps, which their starts identify.
    thread: Ints
    start: Ints
    value: Ints


def of_ranges(
    table: Measurements | None, metric: Metric, ranges: Ranges, is_eligible: Mask
) -> Ints:
    """Return each range's value, or NONE. They are sorted by thread and start, parents first."""
    values = np.full(len(ranges), NONE)
    if table is not None:
        for thread in np.unique(table.thread).tolist():
            selected = is_eligible & (ranges.thread == thread)
            of_thread = table
            if not (is_of_thread := table.thread == thread).all():
                of_thread = Measurements(*(column[is_of_thread] for column in table))
            values[selected] = _look_up(of_thread, metric, ranges.start[selected])
    return values


def of_steps(table: Measurements | None, metric: Metric, steps: Steps) -> Ints:
    """Return each step's value, or NONE. The steps are sorted."""
    return np.full(len(steps), NONE) if table is None else _look_up(table, metric, steps.start)


def _look_up(table: Measurements, metric: Metric, starts: Ints) -> Ints:
    """Return the value for each of the sorted `starts`, or NONE.

    On a coarse clock, a parent and its child can have the same start. The parent then has the
    larger device time and peak. It also ends last, so that its net memory is written last.
    """
    by_line = metric.is_signed
    order = np.lexsort((-np.arange(len(table.start)) if by_line else -table.value, table.start))
    first, last = (np.searchsorted(table.start[order], starts, side) for side in ("left", "right"))
    first_tied = np.searchsorted(starts, starts, "left")
    position = first + np.arange(len(starts)) - first_tied
    is_found = position < last
    if metric.total != "max":  # With a value missing, nothing says whose it is.
        is_found &= last - first >= np.searchsorted(starts, starts, "right") - first_tied
    values: Ints = np.r_[table.value[order], NONE][np.where(is_found, position, -1)]
    return values
