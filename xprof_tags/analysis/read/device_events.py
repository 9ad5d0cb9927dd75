"""What all readers of device events share."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from xprof_tags.analysis.model import NONE, Ints, Mask, Process, Trace
from xprof_tags.analysis.model.text import pluralize

#: A GPU's clock may be a little behind the host's, but never by this much.
_MAX_CLOCK_ERROR_NS = 1_000_000_000
_MAX_KINDS_NAMED = 3
_CALLS = re.compile(r"(Launch\w*Kernel)|(BeginCapture)|(EndCapture)")
_LAUNCHES_KERNEL, _BEGINS_CAPTURE, _ENDS_CAPTURE = 1, 2, 3


@lru_cache(1024)
def kind_of_call(name: str) -> int:
    """Classify a call to the device's runtime, for `lost_launches`."""
    return (match.lastindex or 0) if (match := _CALLS.search(name)) else 0


def lost_launches(times: Ints, kinds: Ints, has_work: Mask) -> Ints:
    """Return the times of the launches that lack a kernel. One in a graph's capture runs none."""
    lost = times[(kinds == _LAUNCHES_KERNEL) & ~has_work]
    begun, ended = (
        np.searchsorted(np.sort(times[kinds == kind]), lost)
        for kind in (_BEGINS_CAPTURE, _ENDS_CAPTURE)
    )
    outside_captures: Ints = lost[begun <= ended]
    return outside_captures


def drop_bad_times(process: Process, epoch_offset: int, trace: Trace) -> None:
    """Drop work that is stamped long before its launch. CUPTI writes 0 for a time that it lost."""
    dropped_count = 0
    for table in ("kernels", "copies"):
        work = getattr(process, table)
        if not len(work):
            continue
        is_zero = work.start == epoch_offset
        earliest_other = epoch_offset if is_zero.all() else work.start[~is_zero].min()
        expected = np.where(is_zero & (work.launch == NONE), earliest_other, work.host_time)
        is_bad = work.start < expected - _MAX_CLOCK_ERROR_NS
        if is_bad.any():
            dropped_count += int(is_bad.sum())
            setattr(process, table, work.take(~is_bad))
    if dropped_count:
        process.update_span()
        dropped = pluralize(dropped_count, "device event")
        trace.warnings.append(
            f"{process.path}: The report leaves out {dropped} with an impossible start time."
        )


def warn_of_unread(path: str, counts: Mapping[str, int], trace: Trace) -> None:
    """Warn of the device events that a reader passed over, given their count by kind."""
    if counts:
        kinds = sorted(counts, key=lambda kind: -counts[kind])[:_MAX_KINDS_NAMED]
        trace.warnings.append(
            f"{path}: The report leaves out {pluralize(sum(counts.values()), 'device event')} of "
            f"a kind that it does not read ({', '.join(kinds)}), so the device did more work than "
            "it shows."
        )
