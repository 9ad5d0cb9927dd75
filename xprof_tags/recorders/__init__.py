"""What records a window besides an NVTX tool. This is internal: users choose with `record`."""

from __future__ import annotations

from xprof_tags._base import environment
from xprof_tags._settings.config import Settings
from xprof_tags.recorders.base import Combined, Recorder, RecorderContext, warn_of_failure

#: Recorders start in this order and close in the opposite one, so that the time which the slow
#: ones take stays out of the others' ranges.
_ORDER = ("framework", "operators", "trace", "cprofile")


def start(settings: Settings, context: RecorderContext) -> Recorder | None:
    """Start the recorders that `settings` ask for, as one. Those that fail are left out."""
    if settings.record is not None:
        wanted = set(settings.record)
    else:
        wanted = set() if environment.tool_attached() else {"trace"}
    if settings.operators:
        wanted.add("operators")
    if context.worker_clock is not None:
        wanted &= {"trace"}
    started = []
    for name in _ORDER:
        if name in wanted:
            try:
                started.append(_make(name, context))
            except Exception as error:
                warn_of_failure(name, context, error)
    if len(started) > 1:
        return Combined(started)
    return started[0] if started else None


def _make(name: str, context: RecorderContext) -> Recorder:
    # Each is imported only when it is used, which keeps `import xprof_tags` fast.
    if name == "framework":
        from xprof_tags.recorders.framework import FrameworkRecorder

        return FrameworkRecorder(context)
    if name == "operators":
        from xprof_tags.recorders.operators import OperatorRanges

        return OperatorRanges(context)
    if name == "cprofile":
        from xprof_tags.recorders.cprofile import CProfileRecorder

        return CProfileRecorder(context)
    from xprof_tags.recorders.trace import TraceRecorder

    return TraceRecorder(context)
