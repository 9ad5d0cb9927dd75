"""Tags a Module's layers with hooks, since much code asks `type(layer) == nn.Linear`."""

from __future__ import annotations

import sys
from typing import Any

from torch import fx, jit, nn
from torch.nn.utils import parametrize

from xprof_tags import _compilers, _layer_calls
from xprof_tags._functions import Label
from xprof_tags._layers import Tagger
from xprof_tags._stack import thread
from xprof_tags_torch import backward as backward_pass

# A ScriptModule takes no hooks. One hook anywhere in a TransformerEncoderLayer turns off its
# fast path, and so changes its results.
_WITHOUT_HOOKS = (jit.ScriptModule, nn.TransformerEncoderLayer)


def owns_its_class(layer: Any) -> bool:
    is_module = isinstance(layer, nn.Module)
    return is_module and (isinstance(layer, fx.GraphModule) or parametrize.is_parametrized(layer))


class HookTagger(Tagger):
    def __init__(self, backward: bool) -> None:
        super().__init__(backward and not backward_pass.WORKS)
        if backward and backward_pass.WORKS:
            self.kind = backward_pass.WatchedCall

    def add(self, layer: Any, label: Label, ancestors: tuple[object, ...]) -> None:
        # KeyboardInterrupt skips closing hooks, so the model itself is wrapped: its range's end
        # closes what is left inside.
        unhooked = any(isinstance(each, _WITHOUT_HOOKS) for each in (*ancestors, layer))
        if (unhooked or not ancestors) and not owns_its_class(layer):
            super().add(layer, label, ancestors)
        else:
            vars(layer)[_layer_calls.HOOKED] = (label, self.kind)
            layer.register_forward_pre_hook(before_forward, prepend=True)
            layer.register_forward_hook(after_forward, always_call=True)

    def remove(self, layer: Any) -> None:
        super().remove(layer)
        vars(layer).pop(_layer_calls.HOOKED, None)
        # Not through their handles: a copy of a tagged model has the hooks, but no handles.
        for hooks in (layer._forward_pre_hooks, layer._forward_hooks):
            for key in [k for k, hook in hooks.items() if hook in (before_forward, after_forward)]:
                del hooks[key]
                layer._forward_hooks_always_called.pop(key, None)


def before_forward(layer: Any, args: object) -> None:
    """Pickles name this function."""
    if not _compilers.compiling():
        _layer_calls.enter(layer, _layer_calls.HOOKED)


def after_forward(layer: Any, args: object, output: object) -> None:
    """Pickles name this function."""
    if not _compilers.compiling():
        for owner, *_ in reversed(thread.stack):
            if isinstance(owner, _layer_calls.LayerCall) and owner.layer is layer:
                if owner.attribute == _layer_calls.HOOKED:
                    owner.leave(output, failed=output is None and sys.exc_info()[0] is not None)
                return
