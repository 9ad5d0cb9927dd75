"""The PyTorch backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.cuda import nvtx, profiler
from torch.utils.data._utils import fetch

from xprof_tags.backend import (
    Backend,
    CompilerWatch,
    DeviceTimer,
    FrameworkProfiler,
    LayerHooks,
    LoopHooks,
    Unavailable,
)
from xprof_tags_torch import device, profilers
from xprof_tags_torch.layer_hooks import ModuleHooks
from xprof_tags_torch.loop_hooks import TorchLoopHooks
from xprof_tags_torch.recompiles import DynamoWatch


def _unwrapped(name: str, binding: str) -> Callable[..., Any]:
    """The C binding that a function of `torch.cuda.nvtx` only calls, unless that was patched."""
    function: Callable[..., Any] = getattr(nvtx, name)
    if getattr(function, "__globals__", None) is not vars(nvtx):
        return function
    return getattr(getattr(nvtx, "_nvtx", None), binding, function)


class TorchBackend(Backend):
    """Emits through `torch.cuda.nvtx` and `torch.cuda.profiler`.

    Example:
        >>> prof = xprof_tags.Profiler(backend="torch")  # doctest: +SKIP
    """

    name = "torch"
    profiler_is_thread_local = True

    def __init__(self) -> None:
        # A method that called torch's function would add a Python call to every range.
        self.range_pop = _unwrapped("range_pop", "rangePop")  # type: ignore[method-assign]

    def has_hooks(self) -> bool:
        return bool(torch.version.cuda or torch.version.hip)

    def range_push(self, name: str, color: int | None) -> None:
        nvtx.range_push(name)  # `nvtx.range` would treat the name as a format string.

    def prepare_push(self, color: int | None) -> Callable[[str], object]:
        return _unwrapped("range_push", "rangePushA")

    def range_start(self, name: str, color: int | None) -> object:
        return nvtx.range_start(name)

    def range_end(self, handle: object) -> None:
        nvtx.range_end(handle)

    def mark(self, name: str, color: int | None) -> None:
        nvtx.mark(name)

    def profiler_start(self) -> None:
        with device.one_in_use():
            profiler.start()

    def profiler_stop(self) -> None:
        with device.one_in_use():
            profiler.stop()

    def synchronize(self) -> None:
        if not device.is_capturing():  # A wait would break the capture of a CUDA graph.
            for index in device.with_context():
                torch.cuda.synchronize(index)
        for accelerator in device.other_accelerators():
            accelerator.synchronize()

    def queues_work(self) -> bool:
        return bool(device.with_context() or device.other_accelerators())

    def has_device_context(self) -> bool:
        return device.current_has_context()

    def device_timer(self, *, initialize: bool = False) -> DeviceTimer | None:
        if initialize and torch.cuda.is_available():
            torch.empty(1, device="cuda")
        return device.EventTimer() if device.with_context() else None

    def graph_capture_functions(self) -> Sequence[tuple[type, str, str]]:
        return [(torch.cuda.CUDAGraph, "capture_begin", "capture_end")]

    def memory_reader(self) -> Callable[[], tuple[int, int]] | None:
        return device.read_memory if device.with_context() else None

    def rank(self) -> int | None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return int(torch.distributed.get_rank())
        return None

    def world_size(self) -> int | None:
        return None if self.rank() is None else int(torch.distributed.get_world_size())

    def children(self, layer: Any) -> Mapping[str, object] | None:
        return dict(layer.named_children()) if isinstance(layer, torch.nn.Module) else None

    def layer_hooks(self) -> LayerHooks:
        return ModuleHooks()

    def loop_hooks(self) -> LoopHooks:
        return TorchLoopHooks()

    def batch_functions(self) -> Sequence[tuple[object, str]]:
        return [(fetch, "fetch")]

    def watch_compiler(self) -> CompilerWatch:
        return DynamoWatch()

    def start_framework_profiler(self, *, with_gpu: bool) -> FrameworkProfiler:
        return profilers.TorchProfiler(with_gpu)

    def start_operator_ranges(self) -> Callable[[], None]:
        if not self.has_hooks():
            raise Unavailable("operator ranges need a CUDA build of torch")
        return profilers.start_operator_ranges()

    def profiler_entry_points(self) -> Sequence[tuple[object, str]]:
        return profilers.ENTRY_POINTS
