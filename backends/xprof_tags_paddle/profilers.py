"""`paddle.profiler`, and Paddle's operator events as NVTX ranges."""

from __future__ import annotations

import gc
from collections.abc import Callable

import paddle
from paddle import profiler
from paddle.base import core

from xprof_tags._fallbacks import Unavailable
from xprof_tags.recorders.framework import ahead_of


class PaddleProfiler:
    def __init__(self, make_way: Callable[[], None]) -> None:
        targets = [profiler.ProfilerTarget.CPU]
        targets += [profiler.ProfilerTarget.GPU] * paddle.get_device().startswith("gpu")
        # Paddle allows one Profiler to be alive, running or not.
        if any(type(each) is profiler.Profiler for each in gc.get_referrers(profiler.Profiler)):
            gc.collect()
        if any(type(each) is profiler.Profiler for each in gc.get_referrers(profiler.Profiler)):
            raise Unavailable("another of Paddle's profilers is running, or still referred to")
        # With no `on_trace_ready`, it would make ./profiler_log.
        self._profiler = profiler.Profiler(targets=targets, on_trace_ready=lambda _: None)
        self._profiler.start()
        self._unwatch = ahead_of(profiler.Profiler, "__init__", make_way)

    def begin(self, name: str) -> Callable[[], object]:
        event = profiler.RecordEvent(name)
        event.begin()
        end: Callable[[], object] = event.end
        return end

    def stop(self, path: str) -> None:
        self._unwatch()
        try:
            self._profiler.stop()
            self._profiler.export(path)
        finally:
            del self._profiler


def operator_ranges() -> Callable[[], None]:
    core.nvprof_enable_record_event()
    turn_off: Callable[[], None] = core.nvprof_disable_record_event
    return turn_off
