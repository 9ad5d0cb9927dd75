"""Chooses the few steps that wait for a device which has no timing events, as on MXNet.

Those steps show how much work each range queues, and the report works out the other steps' device
times from that. A wait ends the overlap of host and device for two steps, so it has to be rare.
"""

from __future__ import annotations

from xprof_tags._base import environment
from xprof_tags._settings.config import Settings
from xprof_tags.backend import Backend

#: They are counted from a window's first step. The steps before the first may be a warm-up.
FIRST_STEP, _SECOND_STEP, _THEN_EVERY = 3, 20, 100


def is_due(steps_so_far: int) -> bool:
    """Whether the step that begins now waits at the edges of its ranges."""
    is_round = steps_so_far > 0 and steps_so_far % _THEN_EVERY == 0
    return is_round or steps_so_far in (FIRST_STEP, _SECOND_STEP)


def are_needed(settings: Settings, backend: Backend) -> bool:
    """Whether nothing else would time the work that the framework queues."""
    has_trace = settings.record is None or "trace" in settings.record
    if settings.sync or settings.device_time is False or not has_trace:
        return False
    # A tool's kernels give the device times, if it can tell which range launched each.
    if environment.tool_attached() and not (settings.device_time or backend.has_engine):
        return False
    try:
        return backend.queues_work() and backend.device_timer() is None
    except Exception:
        return False
