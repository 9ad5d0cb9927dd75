"""The annotations of instances. They are kept here, so that the instances stay as they were."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xprof_tags._annotate.functions import Function, Label


class LayerTag(NamedTuple):
    label: Label
    with_backward: bool


@dataclass
class Annotations:
    """What one instance has."""

    instance: Callable[[], Any]
    #: From `annotate`, by the method's name.
    methods: dict[str, Label] = field(default_factory=dict)
    #: From `annotate_layers`.
    layer_tag: LayerTag | None = None
    #: For each method that is dispatched on its class, the original and the original in its range.
    wrappers: dict[str, tuple[Function, Function]] = field(default_factory=dict)


by_id: dict[int, Annotations] = {}
#: The instances that allow no weak reference, such as those with `__slots__`.
_kept_alive: dict[int, object] = {}


def of(obj: object) -> Annotations:
    """The instance's entry, which lasts as long as the instance. It is made if there is none."""
    key = id(obj)
    if key not in by_id:
        remove = by_id.pop  # At exit, the module's globals may be gone before the instance.
        try:
            by_id[key] = Annotations(weakref.ref(obj, lambda _: remove(key, None)))
        except TypeError:
            _release_unused()
            _kept_alive[key] = obj
            by_id[key] = Annotations(lambda: _kept_alive.get(key))
    return by_id[key]


def _release_unused() -> None:
    for key in list(_kept_alive):
        if sys.getrefcount(_kept_alive.get(key)) <= 2:  # the dictionary's and the argument's
            by_id.pop(key, None)
            _kept_alive.pop(key, None)
