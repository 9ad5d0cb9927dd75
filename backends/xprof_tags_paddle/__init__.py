"""The PaddlePaddle backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import paddle
from paddle.base import core
from paddle.base.dygraph.base import in_to_static_mode

from xprof_tags.backend import Backend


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
