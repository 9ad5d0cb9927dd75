"""Gives each instant on a process's GPUs to one kernel or copy, or to idleness."""

from __future__ import annotations

from enum import Flag

import numpy as np

from xprof_tags.analysis.model import intervals, kernel_names
from xprof_tags.analysis.model.events import NONE, Ints, Kernels, Mask
from xprof_tags.analysis.model.names import Names


class Activity(Flag):
    """What a GPU does at an instant. Where work overlaps, the first of these counts."""

    COMPUTE = 1
    COMMUNICATION = 2
    COPY = 4
    IDLE = 8
    WORK = COMPUTE | COMMUNICATION | COPY
    ALL = WORK | IDLE


class GpuWork:
    """Turns times on the host into times on the GPUs.

    Work counts at the moment of its launch, however much later it runs, and idleness counts when
    it happens. The device time of any stretch on the host is then the difference between
    `time_before` at its two ends, so the times of adjacent stretches add up.
    """

    def __init__(self, kernels: Kernels, copies: Kernels, names: Names, *, has_steps: bool) -> None:
        devices = np.unique(kernels.device)
        self.gpu_count = len(devices)
        copies = copies.take(np.isin(copies.device, devices))
        work = kernels.followed_by(copies)
        activity = np.r_[
            _kernel_activities(kernels, names), np.full(len(copies), Activity.COPY.value)
        ]
        own_ns = np.zeros(len(work), np.int64)
        #: For each GPU, the intervals in which it did anything.
        self._busy = [_divide(work, activity, work.device == each, own_ns) for each in devices]
        self._origin = int(work.start.min())
        has_launch = work.launch != NONE
        #: The fraction of the work whose launch is in the trace, so that its tag can be known.
        self.launched_share = int(own_ns[has_launch].sum()) / max(int(own_ns.sum()), 1)
        if has_steps and self.launched_share >= 0.5:
            # This work was launched before the capture began, by a step that is not in it.
            own_ns[~has_launch & (work.start < work.start[has_launch].min())] = 0
        order = np.argsort(work.host_time, kind="stable")
        self._host_time, self._thread = work.host_time[order], work.thread[order]
        self._activity, self._own_ns = activity[order], own_ns[order]
        self.launching_threads: list[int] = np.unique(work.thread[has_launch]).tolist()

    def time_before(
        self,
        times: Ints,
        activities: Activity,
        *,
        thread: int | None = None,
        launched_only: bool = False,
    ) -> Ints:
        """For each host time, return the GPUs' summed time in these activities up to then.

        `thread` selects the work that one thread launched, and `launched_only` leaves out the work
        whose launch is unknown.
        """
        selected = (self._activity & activities.value) != 0
        if thread is not None:
            selected &= self._thread == thread
        elif launched_only:
            selected &= self._thread != NONE
        cumulative_ns = np.r_[0, np.cumsum(self._own_ns[selected])]
        total: Ints = cumulative_ns[np.searchsorted(self._host_time[selected], times)]
        if Activity.IDLE in activities:
            for start, end in self._busy:
                total += times - self._origin - intervals.disjoint_time_before(start, end, times)
        return total


def _kernel_activities(kernels: Kernels, names: Names) -> Ints:
    name = np.where(kernels.name == NONE, len(names), kernels.name)  # A CUDA graph is compute.
    activity_of_name = np.full(len(names) + 1, Activity.COMPUTE.value)
    for index in np.flatnonzero(np.bincount(name)[: len(names)]).tolist():
        if kernel_names.COMMUNICATION.search(names[index]):
            activity_of_name[index] = Activity.COMMUNICATION.value
    return activity_of_name[name]


def _divide(work: Kernels, activity: Ints, on_device: Mask, own_ns: Ints) -> tuple[Ints, Ints]:
    """Fill in the time that belongs to each event on one GPU, and return its busy intervals."""
    busy_start = busy_end = np.zeros(0, np.int64)
    for each in (Activity.COMPUTE, Activity.COMMUNICATION, Activity.COPY):
        events = np.flatnonzero(on_device & (activity == each.value))
        if not len(events):
            continue
        events = events[np.argsort(work.start[events], kind="stable")]
        start, end = work.start[events], work.end[events]
        # Among events of one activity, an instant goes to the one that started first.
        own_start = np.clip(np.r_[start[0], np.maximum.accumulate(end)[:-1]], start, end)
        hidden_ns = intervals.disjoint_time_before(busy_start, busy_end, end)
        hidden_ns -= intervals.disjoint_time_before(busy_start, busy_end, own_start)
        own_ns[events] = end - own_start - hidden_ns
        busy_start, busy_end = intervals.merge(np.r_[busy_start, start], np.r_[busy_end, end])
    return busy_start, busy_end
