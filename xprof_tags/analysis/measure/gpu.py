"""The GPUs' figures that are independent of the tags."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from xprof_tags.analysis.measure.attribution import TOP_COUNT
from xprof_tags.analysis.measure.rows import TopEntry
from xprof_tags.analysis.model import NONE, Activity, Names, Process, intervals, kernel_names

ACTIVITIES = (Activity.COMPUTE, Activity.COMMUNICATION, Activity.COPY, Activity.IDLE)


@dataclass
class Gpu:
    kernel_count: int
    #: The kernels' summed durations, by what they do. The Tensor Cores' are a part of compute.
    compute_ns: int
    communication_ns: int
    tensor_core_ns: int
    top_kernels: list[TopEntry]
    #: The time that the steps took on the GPUs, by what the GPUs did, summed over them.
    breakdown: dict[Activity, int]
    #: Whether the trace has a defect that leaves the breakdown unknown.
    is_faulty: bool

    @property
    def span_ns(self) -> int:
        return sum(self.breakdown.values())

    def share(self, activities: Activity) -> float | None:
        part_ns = sum(ns for activity, ns in self.breakdown.items() if activity in activities)
        return part_ns / self.span_ns if self.span_ns else None

    @property
    def busy_share(self) -> float | None:
        return self.share(Activity.COMPUTE | Activity.COMMUNICATION)

    @property
    def tensor_core_share(self) -> float | None:
        return self.tensor_core_ns / self.compute_ns if self.compute_ns else None


def measure(processes: list[Process], names: Names) -> Gpu:
    calls, total_ns = np.zeros(len(names), np.int64), np.zeros(len(names), np.int64)
    for process in processes:
        kernels = process.kernels.take(process.kernels.name != NONE)
        calls += np.bincount(kernels.name, minlength=len(names))
        total_ns += intervals.sum_by_group(kernels.name, kernels.end - kernels.start, len(names))
    longest_first = sorted(np.flatnonzero(calls).tolist(), key=lambda index: -total_ns[index])
    communication_ns = tensor_core_ns = 0
    for index in longest_first:
        if kernel_names.COMMUNICATION.search(names[index]):
            communication_ns += int(total_ns[index])
        elif kernel_names.uses_tensor_cores(names[index]):
            tensor_core_ns += int(total_ns[index])
    return Gpu(
        int(calls.sum()),
        int(total_ns.sum()) - communication_ns,
        communication_ns,
        tensor_core_ns,
        [TopEntry(names[i], int(calls[i]), int(total_ns[i])) for i in longest_first[:TOP_COUNT]],
        _breakdown(processes),
        any(process.has_faulty_kernels for process in processes),
    )


def _breakdown(processes: list[Process]) -> dict[Activity, int]:
    parts = dict.fromkeys(ACTIVITIES, 0)
    for process in processes:
        if (work := process.gpu_work) is None:
            continue
        start, end = process.measured_intervals()
        # With neither steps nor tags, the interval is that of the work, which was launched earlier.
        launched_from = (
            start if len(process.steps) + len(process.ranges) else np.full_like(start, NONE)
        )
        for activity in ACTIVITIES:
            first = start if activity is Activity.IDLE else launched_from
            before, after = np.split(work.time_before(np.r_[first, end], activity), 2)
            parts[activity] += int((after - before).sum())
    return parts
