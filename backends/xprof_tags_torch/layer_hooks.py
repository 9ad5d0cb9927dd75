"""What tagging a Module takes, beyond wrapping its `__call__`."""

from __future__ import annotations

from typing import Any

from torch import nn

from xprof_tags.backend import BackwardRange, BackwardWatch, LayerHooks
from xprof_tags_torch import backward_ranges


class ModuleHooks(LayerHooks):
    supports_backward = backward_ranges.IS_SUPPORTED
    replica_methods = ((nn.Module, "_replicate_for_data_parallel"),)

    def watch_backward(self, backward_range: BackwardRange, outer: Any) -> BackwardWatch:
        return backward_ranges.ForwardCall(backward_range, outer)
