"""What records a window besides an NVTX tool. This is internal: users choose with `record`."""

from __future__ import annotations

import sys

from xprof_tags._base import environment, log
from xprof_tags._settings.config import Settings
from xprof_tags.recorders.base import Combined, Recorder, RecorderContext, warn_of_failure
from xprof_tags.recorders.measurements import MakeMeter
from xprof_tags.recorders.watchers import Watcher

#: Recorders start in this order and close in the opposite one, so that the time which the slow
#: ones take stays out of the others' ranges.
_ORDER = ("framework", "operators", "trace", "cprofile")


def start(settings: Settings, context: RecorderContext) -> Recorder | None:
    """Start the recorders that `settings` ask for, as one. Those that fail are left out."""
    needs_trace = settings.memory or settings.device_time or context.subscriptions
    if settings.record is None:
        wanted = {"trace"} if needs_trace or not environment.tool_attached() else set()
    else:
        wanted = set(settings.record)
        if needs_trace and wanted and "trace" not in wanted:
            log.warn_once(
                "needs trace",
                "`memory`, `device_time` and `on_metrics` need the built-in trace, which `record` "
                "leaves out. Add trace to `record`.",
            )
    if settings.operators:
        wanted.add("operators")
    if context.worker_clock is not None:
        wanted &= {"trace"}
    started = []
    for name in _ORDER:
        if name in wanted:
            try:
                started.append(_make(name, settings, context))
            except Exception as error:
                warn_of_failure(name, context, error)
    if len(started) > 1:
        return Combined(started)
    return started[0] if started else None


def _make(name: str, settings: Settings, context: RecorderContext) -> Recorder:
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
    from xprof_tags.recorders.device_time import DeviceTimeMeter
    from xprof_tags.recorders.memory import MemoryMeter
    from xprof_tags.recorders.trace import TraceRecorder

    meters: list[MakeMeter] = [MemoryMeter] if settings.memory else []
    # Under a tool, its kernel trace gives the device times, and our events would show in it.
    is_timed = (
        not environment.tool_attached() if settings.device_time is None else settings.device_time
    )
    if is_timed and context.worker_clock is None:
        meters.append(DeviceTimeMeter)
    if context.worker_clock is not None:
        return TraceRecorder(context, meters)
    from xprof_tags.recorders.pauses import CollectionWatcher, CompilerWatcher

    watchers: list[type[Watcher]] = [CompilerWatcher, CollectionWatcher]
    if settings.lines and sys.platform == "linux":
        from xprof_tags.recorders.lines import LineWatcher

        watchers.insert(0, LineWatcher)
    return TraceRecorder(context, meters, watchers)
