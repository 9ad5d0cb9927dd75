"""The range around one call of a layer. A layer keeps its tags among its attributes."""

from __future__ import annotations

from typing import Any

from xprof_tags import _stack
from xprof_tags._functions import Label

# The attributes, which pickles hold too. Each is a label and a kind of `LayerCall`.
OWN = "_xprof_tags"  # from `annotate`
TAGGED = "_xprof_tags_layer"  # from `annotate_layers`
HOOKED = "_xprof_tags_hooks"  # the same, on a layer that has hooks in place of a subclass


class LayerCall(_stack.Loose):
    """Pickles name this class."""

    def __init__(self, layer: object, label: Label, attribute: str) -> None:
        self.layer = layer
        self.attribute = attribute

    def leave(self, output: object, failed: bool) -> None:
        _stack.release(self, unwinding=failed)


def enter(layer: Any, *attributes: str) -> list[LayerCall]:
    """Open a range for each of the layer's tags, but only one for a name."""
    own = vars(layer)
    calls = []
    for attribute in {own[key][0].name: key for key in attributes if key in own}.values():
        label, kind = own[attribute]
        if (session := label.router.source.wake()) is not None:
            calls.append(call := kind(layer, label, attribute))
            session.range(label.name, label.color).begin(call)
    return calls
