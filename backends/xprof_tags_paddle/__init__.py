"""The PaddlePaddle backend."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import paddle
from paddle.base import core
from paddle.base.dygraph.base import in_to_static_mode
from paddle.device.cuda.graphs import CUDAGraph
from paddle.io.dataloader import fetcher

from xprof_tags.backend import (
    Backend,
    CompilerWatch,
    DeviceTimer,
    FrameworkProfiler,
    LoopHooks,
    Unavailable,
)
from xprof_tags_paddle import device, profilers
from xprof_tags_paddle.loop_hooks import PaddleLoopHooks
from xprof_tags_paddle.recompiles import ToStaticWatch


class PaddleBackend(Backend):
    """Emits through `paddle.base.core`. Paddle 2.6 has no `paddle.cuda`, and 3's only wraps `core`.

    Example:
        >>> prof = xprof_tags.Profiler(backend="paddle")  # doctest: +SKIP
    """

    name = "paddle"

    def __init__(self) -> None:
        if self.has_hooks():  # A method that called this would add a Python call to every range.
            self.range_pop = core.nvprof_nvtx_pop  # type: ignore[method-assign]

    def has_hooks(self) -> bool:
        return hasattr(core, "nvprof_nvtx_push")

    def range_push(self, name: str, color: int | None) -> None:
        core.nvprof_nvtx_push(name)  # Paddle draws every range in green.

    def prepare_push(self, color: int | None) -> Callable[[str], object]:
        push: Callable[[str], object] = core.nvprof_nvtx_push
        return push

    def range_pop(self) -> None:
        core.nvprof_nvtx_pop()

    def profiler_start(self) -> None:
        core.nvprof_start()

    def profiler_stop(self) -> None:
        core.nvprof_stop()

    def synchronize(self) -> None:
        kind = paddle.get_device().partition(":")[0]
        if kind not in ("cpu", "gpu"):
            paddle.device.synchronize()
        elif (gpus := device.in_use()) and not core.is_cuda_graph_capturing():
            for gpu in gpus:
                paddle.device.synchronize(f"gpu:{gpu}")

    def wait_for_stream(self) -> None:
        if device.current() is None:
            self.synchronize()
        elif not core.is_cuda_graph_capturing():
            paddle.device.current_stream().synchronize()

    def queues_work(self) -> bool:
        return bool(device.in_use()) or paddle.get_device().partition(":")[0] not in ("cpu", "gpu")

    def has_device_context(self) -> bool:
        return device.current() is not None

    def device_timer(self, *, initialize: bool = False) -> DeviceTimer | None:
        if initialize:
            paddle.zeros([1])
        is_possible = device.HAS_EVENT_TIMES and device.current() is not None
        return device.EventTimer() if is_possible else None

    def graph_capture_functions(self) -> Sequence[tuple[type, str, str]]:
        return [(CUDAGraph, "capture_begin", "capture_end")]

    def memory_reader(self) -> Callable[[], tuple[int, int]] | None:
        return device.read_memory if device.in_use() else None

    def is_tracing(self) -> bool:
        # Static mode alone doesn't count: a script that calls `enable_static()` is in that mode
        # for its whole training loop.
        return bool(in_to_static_mode())

    def rank(self) -> int | None:
        # A cluster may set RANK to the node's number, for the launcher that then starts the ranks.
        return _number("PADDLE_TRAINER_ID")

    def world_size(self) -> int | None:
        return _number("PADDLE_TRAINERS_NUM")

    def children(self, layer: Any) -> Mapping[str, object] | None:
        return dict(layer.named_children()) if isinstance(layer, paddle.nn.Layer) else None

    def loop_hooks(self) -> LoopHooks:
        return PaddleLoopHooks()

    def batch_functions(self) -> Sequence[tuple[object, str]]:
        return [(fetcher, "fetch")]

    def watch_compiler(self) -> CompilerWatch:
        return ToStaticWatch()

    def start_framework_profiler(self, *, with_gpu: bool) -> FrameworkProfiler:
        return profilers.PaddleProfiler(with_gpu)

    def start_operator_ranges(self) -> Callable[[], None]:
        if not self.has_hooks():
            raise Unavailable("operator ranges need a CUDA build of paddle")
        return profilers.start_operator_ranges()

    def profiler_entry_points(self) -> Sequence[tuple[object, str]]:
        return profilers.ENTRY_POINTS


def _number(variable: str) -> int | None:
    value = os.environ.get(variable, "").strip()
    return int(value) if value.isdecimal() else None
