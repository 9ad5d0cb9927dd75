"""The PaddlePaddle backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import paddle
from paddle.base import core
from paddle.base.dygraph.base import in_to_static_mode

from xprof_tags._fallbacks import Unavailable
from xprof_tags.backend import Backend

if TYPE_CHECKING:
    from xprof_tags.recorders.framework import NativeProfiler


class PaddleBackend(Backend):
    """Calls `core` directly: Paddle 2.6 has no `paddle.cuda`, and in 3 that only wraps `core`."""

    name = "paddle"

    def has_hooks(self) -> bool:
        return hasattr(core, "nvprof_nvtx_push")

    def range_push(self, name: str, color: int | None) -> None:
        core.nvprof_nvtx_push(name)  # always green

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
        # Not `not in_dynamic_mode()`: a script that calls `enable_static()` is in that state
        # for its whole training loop.
        return bool(in_to_static_mode())

    def children(self, layer: Any) -> Mapping[str, object] | None:
        return dict(layer.named_children()) if isinstance(layer, paddle.nn.Layer) else None

    def _profiler(self, make_way: Callable[[], None]) -> NativeProfiler:
        from xprof_tags_paddle.profilers import PaddleProfiler

        return PaddleProfiler(make_way)

    def _operator_ranges(self, make_way: Callable[[], None]) -> Callable[[], None]:
        from xprof_tags_paddle.profilers import operator_ranges

        if not self.has_hooks():
            raise Unavailable("operator ranges need a CUDA build of paddle")
        return operator_ranges()
