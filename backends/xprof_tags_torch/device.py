"""The GPUs that a torch process uses. Nothing here creates a CUDA context."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

_STREAM_CACHE_LIMIT = 256


def with_context() -> list[int]:
    """The devices on which this process has a context."""
    if not torch.cuda.is_initialized():
        return []
    devices = range(torch.cuda.device_count())
    return [device for device in devices if torch._C._cuda_hasPrimaryContext(device)]


def current_has_context() -> bool:
    if not torch.cuda.is_initialized():
        return False
    return bool(torch._C._cuda_hasPrimaryContext(torch.cuda.current_device()))


def one_in_use() -> AbstractContextManager[object]:
    """Make a GPU that has a context the current one, for a call that would create one otherwise.

    GPU 0 stays current in a program that only says `.to("cuda:1")`.
    """
    if current_has_context() or not (devices := with_context()):
        return nullcontext()
    switch: AbstractContextManager[object] = torch.cuda.device(devices[0])
    return switch


def is_capturing() -> bool:
    """Whether this thread's stream is capturing a graph. Asking needs a context."""
    return current_has_context() and bool(torch.cuda.is_current_stream_capturing())


def other_accelerators() -> list[Any]:
    """The modules of the accelerators besides CUDA that this process uses."""
    modules = []
    if hasattr(torch, "xpu") and torch.xpu.is_initialized():
        modules.append(torch.xpu)
    if torch.backends.mps.is_available() and torch.mps.current_allocated_memory():
        modules.append(torch.mps)
    return modules


def _allocator_stats(device: int) -> Any:
    # `memory_allocated` flattens this whole dictionary first, which takes five times as long.
    return torch.cuda.memory_stats_as_nested_dict(device)


def read_memory() -> tuple[int, int]:
    allocated = [_allocator_stats(device)["allocated_bytes"]["all"] for device in with_context()]
    return sum(each["current"] for each in allocated), sum(each["peak"] for each in allocated)


class EventTimer:
    def __init__(self) -> None:
        self._streams: dict[tuple[int, int], Any] = {}
        self.update_devices()

    def update_devices(self) -> None:
        self._with_context = self._in_use = with_context()
        if len(self._in_use) > 1:  # A stray context has no tensors.
            reserved = {d: _allocator_stats(d)["reserved_bytes"]["all"] for d in self._in_use}
            self._in_use = [d for d in self._in_use if reserved[d]["current"]] or self._in_use

    def is_capturing(self) -> bool:
        has_context = torch._C._cuda_getDevice() in self._with_context
        return has_context and bool(torch.cuda.is_current_stream_capturing())

    def current_stream(self) -> tuple[int, Any] | None:
        device = torch._C._cuda_getDevice()
        if device not in self._in_use:
            # A new thread starts on GPU 0, and so does a program that only says `.to("cuda:1")`.
            if len(self._in_use) != 1:
                return None
            device = self._in_use[0]
        # Making a Stream object takes ten times as long as recording an event on it.
        key = (device, torch._C._cuda_getCurrentRawStream(device))
        if (stream := self._streams.get(key)) is None:
            if len(self._streams) >= _STREAM_CACHE_LIMIT:
                self._streams.clear()
            stream = self._streams[key] = torch.cuda.current_stream(device)
        return device, stream

    def new_event(self, device: int) -> Any:
        return torch.cuda.Event(enable_timing=True)  # Its first record puts it on a device.

    def record(self, event: Any, stream: Any) -> None:
        event.record(stream)

    def elapsed_ns(self, start: Any, end: Any) -> int | None:
        return round(start.elapsed_time(end) * 1e6) if end.query() else None
