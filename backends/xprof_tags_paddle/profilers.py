"""`paddle.profiler`, and Paddle's operator events as NVTX ranges."""

from __future__ import annotations

import ctypes
from collections.abc import Callable

from paddle import profiler
from paddle.base import core, libpaddle

from xprof_tags.backend import Unavailable

ENTRY_POINTS = ((profiler.Profiler, "__init__"),)
_OPERATOR_RANGES_FLAG = "_ZN3phi14ProfilerHelper20g_enable_nvprof_hookE"


class PaddleProfiler:
    def __init__(self, with_gpu: bool) -> None:
        self._uses_gpu = with_gpu
        targets = [profiler.ProfilerTarget.CPU]
        if self._uses_gpu:
            targets.append(profiler.ProfilerTarget.GPU)
        # With no `on_trace_ready`, it would make the folder ./profiler_log.
        self._profiler = profiler.Profiler(targets=targets, on_trace_ready=lambda _: None)
        # Paddle lets one native profiler exist at a time, running or not. A second is None.
        if self._profiler.profiler is None:
            raise Unavailable("another of Paddle's profilers is running, or hasn't been deleted")
        try:
            self._profiler.start()
        except BaseException:
            del self._profiler
            raise

    def begin_range(self, name: str) -> Callable[[], object]:
        event = profiler.RecordEvent(name)
        event.begin()
        end: Callable[[], object] = event.end
        return end

    def stop(self, path: str | None) -> None:
        try:
            self._profiler.stop()
            if path is not None:
                self._profiler.export(path)
        finally:
            del self._profiler  # Until then, no other profiler can be made.

    def stop_in_forked_child(self) -> None:
        if self._uses_gpu:
            # Stopping would call CUDA, which a forked child must not. This stops Python's events.
            profiler.utils._is_profiler_used = False
        else:
            self.stop(None)


def start_operator_ranges() -> Callable[[], None]:
    """Set the flag that `nvprof_enable_record_event` sets.

    That call first waits for every visible GPU, and so creates a context on each.
    """
    try:
        ctypes.c_bool.in_dll(ctypes.CDLL(libpaddle.__file__), _OPERATOR_RANGES_FLAG).value = True
    except ValueError:  # This release doesn't export the flag.
        if core.get_cuda_device_count() > 1:
            raise Unavailable(
                "this Paddle would create a context on every visible GPU. Leave each process one, "
                "with CUDA_VISIBLE_DEVICES"
            ) from None
        core.nvprof_enable_record_event()
    turn_off: Callable[[], None] = core.nvprof_disable_record_event
    return turn_off
