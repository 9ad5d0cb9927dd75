"""The PaddlePaddle backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import paddle
from paddle.base import core
from paddle.base.dygraph.base import in_to_static_mode

from xprof_tags.backend import Backend, FrameworkProfiler, Unavailable
from xprof_tags_paddle import profilers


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
        if paddle.get_device() != "cpu":
            paddle.device.synchronize()

    def is_tracing(self) -> bool:
        # Static mode alone doesn't count: a script that calls `enable_static()` is in that mode
        # for its whole training loop.
        return bool(in_to_static_mode())

    def children(self, layer: Any) -> Mapping[str, object] | None:
        return dict(layer.named_children()) if isinstance(layer, paddle.nn.Layer) else None

    def start_framework_profiler(self) -> FrameworkProfiler:
        return profilers.PaddleProfiler()

    def start_operator_ranges(self) -> Callable[[], None]:
        if not self.has_hooks():
            raise Unavailable("operator ranges need a CUDA build of paddle")
        return profilers.start_operator_ranges()

    def profiler_entry_points(self) -> Sequence[tuple[object, str]]:
        return profilers.ENTRY_POINTS
