"""What the GPUs did as a whole."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from xprof_tags.analysis import intervals
from xprof_tags.analysis.attribution import TOP
from xprof_tags.analysis.model import NONE, Names
from xprof_tags.analysis.timeline import Timeline

COMMUNICATION = re.compile(r"nccl|rccl|nvshmem|all_?(reduce|gather)|reduce_?scatter", re.I)
#: The tile shapes and instructions that cuBLAS, cuDNN and CUTLASS put in such kernels' names.
_TENSOR_CORE = re.compile(r"[hsi](884|1688|8816|16816|16832)|[hiwgx]mma|tensorop|nvjet|flash_")
_PLAIN_CORE = re.compile(r"ffma|simt")


def busy_share(timelines: list[Timeline]) -> float | None:
    """The part of the steps for which a GPU had work, as a mean over the GPUs."""
    busy = whole = 0
    for timeline in timelines:
        kernels, (start, end) = timeline.kernels, timeline.span()
        for device in np.unique(kernels.device):
            own = kernels.take(kernels.device == device)
            busy += int(intervals.overlap(*intervals.merge(own.start, own.end), start, end).sum())
            whole += int((end - start).sum())
    return busy / whole if whole else None


def figures(timelines: list[Timeline], names: Names) -> dict[str, Any]:
    calls, time = np.zeros(len(names), np.int64), np.zeros(len(names), np.int64)
    for timeline in timelines:
        kernels = timeline.kernels.take(timeline.kernels.name != NONE)
        calls += np.bincount(kernels.name, minlength=len(names))
        time += intervals.sums(kernels.name, kernels.end - kernels.start, len(names))
    used = sorted(np.flatnonzero(calls).tolist(), key=lambda index: -time[index])
    communication = tensor_core = 0
    for index in used:
        if COMMUNICATION.search(names[index]):
            communication += int(time[index])
        elif _TENSOR_CORE.search(names[index]) and not _PLAIN_CORE.search(names[index]):
            tensor_core += int(time[index])
    compute = int(time.sum()) - communication
    return {
        "kernels": int(calls.sum()),
        "kernel_ns": int(time.sum()),
        "compute_ns": compute,
        "communication_ns": communication,
        "busy_share": busy_share(timelines),
        "tensor_core_share_estimate": tensor_core / compute if compute else None,
        "top_kernels": [
            {"name": names[i], "calls": int(calls[i]), "total_ns": int(time[i])} for i in used[:TOP]
        ],
    }
