"""Migrates the annotated objects in pickles of release 0.1.0 as they are loaded.

Such an object is made by `rebuild`. A layer has its tags among its attributes, and an inner layer
of a torch model has the two hooks below.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from xprof_tags._annotate import instances
from xprof_tags._annotate.functions import Label
from xprof_tags._annotate.table import LayerTag
from xprof_tags._base import compile_guard


class LayerCall:
    """Beside a label, this says that the layer has a forward range."""


class LayerCallWithBackward:
    """Beside a label, this says that the layer has a backward range too."""


def rebuild(
    plan: tuple[tuple[str, Label | None], ...], make: Callable[..., Any], *arguments: object
) -> object:
    """`plan` gives each method's label, or None for a layer's `__call__`."""
    obj = make(*arguments)
    instances.annotate(obj, {method: label for method, label in plan if label})
    instances.wrap_if_profiling()

    def set_state(state: Any) -> None:
        del vars(obj)["__setstate__"]
        if hasattr(obj, "__setstate__"):
            obj.__setstate__(state)
        else:
            attributes, slots = state if isinstance(state, tuple) else (state, {})
            vars(obj).update(attributes)
            for name, value in slots.items():
                setattr(obj, name, value)
        _migrate_layer(obj)

    if ("__call__", None) in plan:
        vars(obj)["__setstate__"] = set_state  # The unpickler calls this next.
    return obj


def before_forward(layer: object, inputs: object) -> None:
    """This only runs if the layer was stored without its model."""
    if not compile_guard.compiling():
        _migrate_layer(layer)


def after_forward(layer: object, inputs: object, output: object) -> None:
    """It is removed along with `before_forward`."""


def _migrate_layer(layer: object) -> None:
    own = vars(layer)
    if stored := own.pop("_xprof_tags", None):
        instances.annotate(layer, {"__call__": stored[0]})
    for key in ("_xprof_tags_layer", "_xprof_tags_hooks"):
        if stored := own.pop(key, None):
            instances.tag_layer(layer, LayerTag(stored[0], stored[1] is LayerCallWithBackward))
    for hooks in (own.get("_forward_pre_hooks", {}), own.get("_forward_hooks", {})):
        for key in [key for key, hook in hooks.items() if hook in (before_forward, after_forward)]:
            del hooks[key]
            own.get("_forward_hooks_always_called", {}).pop(key, None)
    for child in own.get("_modules", {}).values():
        if child is not None:
            _migrate_layer(child)
    instances.wrap_if_profiling()
