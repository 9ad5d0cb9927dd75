"""The MXNet backend."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import FrameType
from typing import Any

import mxnet

from xprof_tags import colors
from xprof_tags.backend import Backend, FrameworkProfiler, LoopHooks
from xprof_tags_mxnet import profilers
from xprof_tags_mxnet.loop_hooks import MXNetLoopHooks

_VERSION_2 = not mxnet.__version__.startswith("1.")
if _VERSION_2:
    import mxnet.cuda  # `import mxnet` doesn't import it.


def _cuda() -> Any:
    if not _VERSION_2:
        raise ImportError(f"MXNet {mxnet.__version__} has no mxnet.cuda, which came with 2.0")
    return mxnet.cuda


class MXNetBackend(Backend):
    """Emits through `mxnet.cuda`, which came with MXNet 2.

    Example:
        >>> prof = xprof_tags.Profiler(backend="mxnet")  # doctest: +SKIP
    """

    name = "mxnet"
    has_color = True
    has_engine = True
    default_color = colors.ORANGE
    # The engine raises a failed operator's error once, in whichever call waits for it first.
    deferred_errors = (mxnet.base.MXNetError,)

    def has_hooks(self) -> bool:
        return _VERSION_2 and mxnet.runtime.Features().is_enabled("CUDA")

    def range_push(self, name: str, color: int | None) -> None:
        _cuda().nvtx.range_push(name, color)  # MXNet adds the alpha itself.

    def prepare_push(self, color: int | None) -> Callable[[str], object]:
        return partial(_cuda().nvtx.range_push, color=color)

    def range_pop(self) -> None:
        _cuda().nvtx.range_pop()

    def profiler_start(self) -> None:
        _cuda().cuda_profiler_start()

    def profiler_stop(self) -> None:
        _cuda().cuda_profiler_stop()

    def synchronize(self) -> None:
        mxnet.nd.waitall()

    def queues_work(self) -> bool:
        return os.environ.get("MXNET_ENGINE_TYPE") != "NaiveEngine"  # on a CPU too

    def has_device_context(self) -> None:
        return None  # MXNet has no call for it. Overriding this says to ask the driver.

    def is_tracing(self) -> bool:
        if _VERSION_2:
            return bool(mxnet._deferred_compute.is_deferred_compute())
        # MXNet 1 has no flag for it: only the call stack shows that a block is being traced.
        tracer = mxnet.gluon.HybridBlock._get_graph.__code__
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code is not tracer:
            frame = frame.f_back
        return frame is not None

    def children(self, layer: Any) -> Mapping[str, object] | None:
        if not isinstance(layer, mxnet.gluon.Block):
            return None
        # MXNet 2 holds weak references to them.
        return {name: child() if _VERSION_2 else child for name, child in layer._children.items()}

    def loop_hooks(self) -> LoopHooks:
        return MXNetLoopHooks(self)

    def batch_functions(self) -> Sequence[tuple[object, str]]:
        names = ("same_process_iter", "_worker_fn", "_thread_worker_fn")
        return [(mxnet.gluon.data.dataloader, name) for name in names]

    def start_framework_profiler(self, *, with_gpu: bool) -> FrameworkProfiler:
        return profilers.MXNetProfiler()  # It uses no CUPTI.

    def profiler_entry_points(self) -> Sequence[tuple[object, str]]:
        return profilers.ENTRY_POINTS
