"""The ranges around one call of a layer. A layer keeps its tags among its attributes."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from xprof_tags._annotate.functions import Label
from xprof_tags._base import compile_guard, log, stack
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._base.stack import OWNER, thread
from xprof_tags._runtime import closing
from xprof_tags._settings import registry
from xprof_tags.backend import BackwardWatch, LayerHooks

# The attributes, which pickles store too. Each holds a label, and `LayerCall` or a subclass.
FROM_ANNOTATE = "_xprof_tags"
FROM_ANNOTATE_LAYERS = "_xprof_tags_layer"
WITH_HOOKS = "_xprof_tags_hooks"  # from either, on a layer that has hooks and not a subclass


@stored_in_pickles
class LayerCall(stack.HookOwner):
    """The owner of the range around one call of a layer."""

    def __init__(self, layer: object, label: Label, attribute: str) -> None:
        self.layer = layer
        self.attribute = attribute

    def leave(self, output: object, error: BaseException | None) -> None:
        closing.close_if_open(self, error)


@stored_in_pickles
class LayerCallWithBackward(LayerCall):
    """A layer call that also has the backend find its part of the backward pass."""

    def __init__(self, layer: object, label: Label, attribute: str) -> None:
        super().__init__(layer, label, attribute)
        owners = (entry[OWNER] for entry in reversed(thread.stack))
        outer = next((each.watch for each in owners if isinstance(each, type(self))), None)
        self.watch: BackwardWatch | None = None
        try:
            self.watch = _hooks_for(layer).watch_backward(_BackwardRange(label), outer)
        except Exception as error:
            _warn_of_no_backward(error)

    def leave(self, output: object, error: BaseException | None) -> None:
        super().leave(output, error)
        try:
            if self.watch is not None:
                self.watch.finish(output)
        except Exception as failure:
            _warn_of_no_backward(failure)


def _warn_of_no_backward(error: Exception) -> None:
    log.warn_once(
        "backward",
        f"A layer's graph can't be hooked ({log.cause(error)}), so it has no backward range. "
        "Pass backward=False to annotate_layers().",
    )


class _BackwardRange(stack.HookOwner):
    def __init__(self, label: Label) -> None:
        self._label = label

    def open(self) -> None:
        router, name, color = self._label
        if router.ensure_session() is not None:
            router.range(f"{name}.backward", color).push(self)

    def close(self) -> None:
        closing.close_if_open(self)


_hooks_by_class: weakref.WeakKeyDictionary[type, LayerHooks] = weakref.WeakKeyDictionary()


def remember_hooks(layer: object, hooks: LayerHooks) -> None:
    _hooks_by_class[type(layer)] = hooks


def _hooks_for(layer: object) -> LayerHooks:
    """A layer that was unpickled may be of a class that this process hasn't tagged."""
    if type(layer) not in _hooks_by_class:
        for backend in registry.backends_in_use():
            if backend.children(layer) is not None and (hooks := backend.layer_hooks()):
                remember_hooks(layer, hooks)
    return _hooks_by_class[type(layer)]


def enter(layer: Any, *attributes: str) -> list[LayerCall]:
    """Open a range for each of these tags that the layer has, but only one for each name."""
    own = vars(layer)
    attribute_by_name = {own[key][0].name: key for key in attributes if key in own}
    calls = []
    for attribute in attribute_by_name.values():
        label, call_class = own[attribute]
        if label.router.ensure_session() is not None:
            calls.append(call := call_class(layer, label, attribute))
            label.router.range(label.name, label.color).push(call)
    return calls


@stored_in_pickles
def before_forward(layer: Any, inputs: object) -> None:
    """The hook that opens a layer's range."""
    if not compile_guard.compiling():
        enter(layer, WITH_HOOKS)


@stored_in_pickles
def after_forward(layer: Any, inputs: object, output: object) -> None:
    """The hook that closes it."""
    if not compile_guard.compiling():
        for owner, *_ in reversed(thread.stack):
            if isinstance(owner, LayerCall) and owner.layer is layer:
                if owner.attribute == WITH_HOOKS:
                    owner.leave(output, sys.exc_info()[1] if output is None else None)
                return
