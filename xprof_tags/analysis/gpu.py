"""Computes the overall GPU statistics, which are independent of the tags."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.attribution import TOP_COUNT
from xprof_tags.analysis.model import NONE, Names
from xprof_tags.analysis.timeline import Timeline

COMMUNICATION = re.compile(r"nccl|rccl|nvshmem|all_?(reduce|gather)|reduce_?scatter", re.I)
#: The tile shapes and instructions that cuBLAS, cuDNN and CUTLASS put in the names of kernels
#: that use Tensor Cores.
_TENSOR_CORE = re.compile(r"[hsi](884|1688|8816|16816|16832)|[hiwgx]mma|tensorop|nvjet|flash_")
#: A kernel with one of these in its name uses ordinary CUDA cores, even if it matches the above.
_CUDA_CORE = re.compile(r"ffma|simt")


def busy_share(timelines: list[Timeline]) -> float | None:
    """Return the fraction of the steps' time in which a GPU had work, averaged over the GPUs."""
    busy_ns = measured_ns = 0
    for timeline in timelines:
        kernels = timeline.kernels
        start, end = timeline.measured_intervals()
        for device in np.unique(kernels.device):
            on_device = kernels.take(kernels.device == device)
            busy_start, busy_end = intervals.merge(on_device.start, on_device.end)
            busy_ns += int(intervals.time_in_bins(busy_start, busy_end, start, end).sum())
            measured_ns += int((end - start).sum())
    return busy_ns / measured_ns if measured_ns else None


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
        if COMMUNICATION.search(names[index]):
            communication_ns += int(total_ns[index])
        elif _TENSOR_CORE.search(names[index]) and not _CUDA_CORE.search(names[index]):
            tensor_core_ns += int(total_ns[index])
    compute_ns = int(total_ns.sum()) - communication_ns
    return {
        "kernels": int(calls.sum()),
        "kernel_ns": int(total_ns.sum()),
        "compute_ns": compute_ns,
        "communication_ns": communication_ns,
        "busy_share": busy_share(timelines),
        "tensor_core_share_estimate": tensor_core_ns / compute_ns if compute_ns else None,
        "top_kernels": [
            {"name": names[index], "calls": int(calls[index]), "total_ns": int(total_ns[index])}
            for index in longest_first[:TOP_COUNT]
        ],
    }
