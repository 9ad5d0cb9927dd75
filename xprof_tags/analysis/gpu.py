"""Computes the overall GPU statistics, which are independent of the tags."""

from __future__ import annotations

from typing import Any

import numpy as np

from xprof_tags.analysis import intervals, kernel_names
from xprof_tags.analysis.attribution import TOP_COUNT
from xprof_tags.analysis.gpu_work import Activity
from xprof_tags.analysis.model import NONE, Names
from xprof_tags.analysis.timeline import Timeline

BREAKDOWN_KEYS = {
    Activity.COMPUTE: "compute_ns",
    Activity.COMMUNICATION: "exposed_communication_ns",
    Activity.COPY: "copy_ns",
    Activity.IDLE: "idle_ns",
}


def breakdown(timelines: list[Timeline]) -> dict[str, int]:
    """Split the time that the steps took on the GPUs by what the GPUs did, summed over them."""
    parts = dict.fromkeys(BREAKDOWN_KEYS.values(), 0)
    for timeline in timelines:
        work = timeline.gpu_work
        if work is None:
            continue
        start, end = timeline.measured_intervals()
        launched_from = start
        if not len(timeline.steps) and not len(timeline.ranges) and len(start):
            # The interval is that of the kernels, and the first was launched before it.
            launched_from = np.minimum(start, timeline.kernels.host_time.min())
        for activity, key in BREAKDOWN_KEYS.items():
            first = start if activity is Activity.IDLE else launched_from
            before, after = np.split(work.time_before(np.r_[first, end], activity), 2)
            parts[key] += int((after - before).sum())
    return {"span_ns": sum(parts.values()), **parts}


def statistics(timelines: list[Timeline], names: Names) -> dict[str, Any]:
    """Return the report's `gpu` entry for these timelines."""
    calls, total_ns = np.zeros(len(names), np.int64), np.zeros(len(names), np.int64)
    for timeline in timelines:
        kernels = timeline.kernels.take(timeline.kernels.name != NONE)
        calls += np.bincount(kernels.name, minlength=len(names))
        total_ns += intervals.sum_by_group(kernels.name, kernels.end - kernels.start, len(names))
    longest_first = sorted(np.flatnonzero(calls).tolist(), key=lambda index: -total_ns[index])
    communication_ns = tensor_core_ns = 0
    for index in longest_first:
        if kernel_names.COMMUNICATION.search(names[index]):
            communication_ns += int(total_ns[index])
        elif kernel_names.uses_tensor_cores(names[index]):
            tensor_core_ns += int(total_ns[index])
    compute_ns = int(total_ns.sum()) - communication_ns
    parts = breakdown(timelines)
    busy_ns = parts["compute_ns"] + parts["exposed_communication_ns"]
    return {
        "kernels": int(calls.sum()),
        "kernel_ns": int(total_ns.sum()),
        "compute_ns": compute_ns,
        "communication_ns": communication_ns,
        "busy_share": busy_ns / parts["span_ns"] if parts["span_ns"] else None,
        "breakdown": parts,
        "tensor_core_share_estimate": tensor_core_ns / compute_ns if compute_ns else None,
        "top_kernels": [
            {"name": names[index], "calls": int(calls[index]), "total_ns": int(total_ns[index])}
            for index in longest_first[:TOP_COUNT]
        ],
    }
