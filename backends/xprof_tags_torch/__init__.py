"""The PyTorch backend."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import MethodType
from typing import TYPE_CHECKING, Any

import torch
from torch.cuda import nvtx, profiler

from xprof_tags._fallbacks import Unavailable
from xprof_tags.backend import Backend

if TYPE_CHECKING:
    from xprof_tags._layers import Tagger
    from xprof_tags.recorders.framework import NativeProfiler


class TorchBackend(Backend):
    name = "torch"

    def __init__(self) -> None:
        self.range_pop = nvtx.range_pop  # type: ignore[method-assign]

    def has_hooks(self) -> bool:
        return bool(torch.version.cuda or torch.version.hip)

    def range_push(self, name: str, color: int | None) -> None:
        nvtx.range_push(name)  # not `nvtx.range`, which takes a name for a format string

    def _bind(self, hook: str, name: str, color: int | None) -> Callable[[], Any]:
        # Our two frames around torch's would add a quarter to a range's cost under nsys.
        return MethodType(getattr(nvtx, hook), name)

    def range_start(self, name: str, color: int | None) -> object:
        return nvtx.range_start(name)

    def range_end(self, handle: object) -> None:
        nvtx.range_end(handle)

    def mark(self, name: str, color: int | None) -> None:
        nvtx.mark(name)

    def profiler_start(self) -> None:
        profiler.start()

    def profiler_stop(self) -> None:
        profiler.stop()

    def synchronize(self) -> None:
        # Waiting must neither create a context nor spoil the capture of a CUDA graph.
        if torch.cuda.is_initialized() and not torch.cuda.is_current_stream_capturing():
            torch.cuda.synchronize()

    def rank(self) -> int | None:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return int(torch.distributed.get_rank())
        return None

    def children(self, layer: Any) -> Mapping[str, object] | None:
        return dict(layer.named_children()) if isinstance(layer, torch.nn.Module) else None

    def _owns_its_class(self, layer: Any) -> bool:
        from xprof_tags_torch.layers import owns_its_class

        return owns_its_class(layer)

    def _tagger(self, backward: bool) -> Tagger:
        from xprof_tags_torch.layers import HookTagger

        return HookTagger(backward)

    def _profiler(self, make_way: Callable[[], None]) -> NativeProfiler:
        from xprof_tags_torch.profilers import TorchProfiler

        return TorchProfiler(make_way)

    def _operator_ranges(self, make_way: Callable[[], None]) -> Callable[[], None]:
        from xprof_tags_torch.profilers import operator_ranges

        if not self.has_hooks():
            raise Unavailable("operator ranges need a CUDA build of torch")
        return operator_ranges(make_way)
