"""Tags a Module's layers with hooks, because much code asks `type(layer) == nn.Linear`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from torch import fx, jit, nn
from torch.nn.utils import parametrize

from xprof_tags.backend import BackwardRange, BackwardWatch, LayerHooks
from xprof_tags_torch import backward_ranges

# A ScriptModule takes no hooks. One hook anywhere in a TransformerEncoderLayer turns off its
# fast path, and so changes its results.
_WITHOUT_HOOKS = (jit.ScriptModule, nn.TransformerEncoderLayer)


class ModuleHooks(LayerHooks):
    supports_backward = backward_ranges.IS_SUPPORTED

    def can_hook(self, layer: Any, ancestors: Sequence[object]) -> bool:
        return not any(isinstance(each, _WITHOUT_HOOKS) for each in (*ancestors, layer))

    def must_hook(self, layer: Any) -> bool:
        if not isinstance(layer, nn.Module):
            return False
        return isinstance(layer, fx.GraphModule) or bool(parametrize.is_parametrized(layer))

    def add(self, layer: Any, before: Callable[..., None], after: Callable[..., None]) -> None:
        layer.register_forward_pre_hook(before, prepend=True)
        layer.register_forward_hook(after, always_call=True)

    def remove(self, layer: Any, before: Callable[..., None], after: Callable[..., None]) -> None:
        # The hooks' handles aren't used, because a copy of a tagged model has none.
        for hooks in (layer._forward_pre_hooks, layer._forward_hooks):
            for key in [key for key, hook in hooks.items() if hook in (before, after)]:
                del hooks[key]
                layer._forward_hooks_always_called.pop(key, None)

    def watch_backward(self, backward_range: BackwardRange, outer: Any) -> BackwardWatch:
        return backward_ranges.ForwardCall(backward_range, outer)
