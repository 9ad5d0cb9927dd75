"""Chooses the step at which all ranks begin to record."""

from __future__ import annotations

import math
from collections.abc import Sequence

from xprof_tags._runtime.capture import protocol
from xprof_tags._runtime.capture.protocol import Request
from xprof_tags.cli.capture.processes import Process

_SHORTEST_STEP_S = 1e-7
_FAR_OFF_S = 60.0


def choose_starts(processes: Sequence[Process], lead_s: float) -> dict[str, int | None]:
    """A request's `starts`: a step that no process is expected to reach within `lead_s`."""
    statuses = [each.status for each in processes]
    if len(statuses) == 1:  # It has nobody to agree with.
        return {statuses[0].process_id: None}
    # Ranks with epochs of different lengths give the same step different positions. If all are in
    # the same epoch, their step numbers show by how much.
    in_same_epoch = len({status.restarts for status in statuses}) == 1
    offsets = [status.position - status.step if in_same_epoch else 0 for status in statuses]
    start = max(
        _position_after(each, lead_s) - offset
        for each, offset in zip(processes, offsets, strict=True)
    )
    return {
        status.process_id: start + offset for status, offset in zip(statuses, offsets, strict=True)
    }


def time_to_start_s(request: Request, process: Process) -> float:
    """How long the process needs to reach its start, at its latest speed."""
    status = process.status
    if (start := request.starts.get(status.process_id)) is None:
        return 0.0
    return max(start - status.position, 0) / status.stride * (status.step_s or 0)


def is_far_off(request: Request, processes: Sequence[Process]) -> bool:
    """Whether the start is far away for all, as when a resumed job was skipping its batches."""
    return all(time_to_start_s(request, each) > each.allowance_s(_FAR_OFF_S) for each in processes)


def _position_after(process: Process, lead_s: float) -> int:
    """The position of the first step that is expected to begin after `lead_s` from now."""
    status = process.status
    step_s = max(status.step_s or lead_s, _SHORTEST_STEP_S)
    # A process that had made more steps than this would have written a new status.
    since_status_s = min(process.age_s, protocol.LOOK_INTERVAL_S + step_s)
    return status.position + math.ceil((since_status_s + lead_s) / step_s) * status.stride
