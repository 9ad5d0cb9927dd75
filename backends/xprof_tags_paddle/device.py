"""The GPUs that a Paddle process uses. None of this has been run on a GPU yet."""

from __future__ import annotations

import threading
from typing import Any

import paddle
from paddle.base import core

#: In Paddle 2.6, `Event.elapsed_time` always returns 0.
HAS_EVENT_TIMES = not paddle.__version__.startswith("2.")


def in_use() -> list[int]:
    """The GPUs on which Paddle has ever reserved memory. Asking creates no context."""
    if not paddle.is_compiled_with_cuda():
        return []
    devices = range(core.get_cuda_device_count())
    return [device for device in devices if core.device_memory_stat_peak_value("Reserved", device)]


def current() -> int | None:
    """The GPU that `paddle.set_device` has chosen, if Paddle uses it already."""
    kind, _, number = paddle.get_device().partition(":")
    return int(number) if kind == "gpu" and int(number) in in_use() else None


def read_memory() -> tuple[int, int]:
    devices = in_use()
    return (
        sum(core.device_memory_stat_current_value("Allocated", device) for device in devices),
        sum(core.device_memory_stat_peak_value("Allocated", device) for device in devices),
    )


class EventTimer:
    def __init__(self) -> None:
        self.update_devices()

    def update_devices(self) -> None:
        self._device, self._thread = current(), threading.get_ident()

    def is_capturing(self) -> bool:
        return bool(core.is_cuda_graph_capturing())

    def current_stream(self) -> tuple[int, Any] | None:
        # Paddle makes events on the chosen device only, which may have changed within the step.
        if self._device is None or paddle.get_device() != f"gpu:{self._device}":
            return None
        # It makes them on the thread's own CUDA device, and another thread's is GPU 0.
        if self._device != 0 and threading.get_ident() != self._thread:
            return None
        return self._device, paddle.device.current_stream()

    def new_event(self, device: int) -> Any:
        return paddle.device.Event(enable_timing=True)

    def record(self, event: Any, stream: Any) -> None:
        event.record(stream)

    def elapsed_ns(self, start: Any, end: Any) -> int | None:
        # `elapsed_time` waits, unless the event has finished.
        return round(start.elapsed_time(end) * 1e6) if end.query() else None
