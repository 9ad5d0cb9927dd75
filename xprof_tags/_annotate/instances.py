"""Annotates instances without changing them.

An instance keeps its class, its attributes and its hooks, because tools such as quantization and
TorchScript go by those. Its annotations are only noted in `table`. Once profiling is on, the
methods in question are wrapped on their classes, and look the instance up at each call.
"""

from __future__ import annotations

import copyreg
import os
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from xprof_tags._annotate import layer_calls, methods, table
from xprof_tags._annotate.functions import Label
from xprof_tags._annotate.table import LayerTag
from xprof_tags._base import log, pickling
from xprof_tags._runtime.windows import WINDOWS

#: The ids of the instances whose methods have yet to be wrapped.
_waiting: set[int] = set()
#: Wrappers stay once they are on, as taking them off would make compilers compile again.
_has_been_on = False
#: For each class that has our reducer, the ids of its annotated instances, if it is a local class.
_followed: dict[type, set[int]] = {}


def annotate(obj: object, labels: Mapping[str, Label], replace: bool = True) -> None:
    """Give each method its label. One that has a range already keeps it, unless `replace`."""
    entry = table.of(obj)
    entry.methods = {**entry.methods, **labels} if replace else {**labels, **entry.methods}
    _note_change(obj)
    # The program may keep such a method, as a loader's `collate_fn`, before profiling is on.
    if not hasattr(type(obj), "forward") and not all(map(methods.is_special, labels)):
        _wrap_or_warn(obj, entry)


def tag_layer(layer: object, tag: LayerTag | None) -> None:
    table.of(layer).layer_tag = tag
    _note_change(layer)


def _note_change(obj: object) -> None:
    _follow_copies(obj)
    _waiting.add(id(obj))
    if _has_been_on:
        _wrap_waiting()


def wrap_if_profiling() -> None:
    """With no profiler yet, the environment decides."""
    if _waiting and WINDOWS.is_or_would_be_on():
        _wrap_waiting()


def _wrap_waiting() -> None:
    global _has_been_on
    _has_been_on = True
    for key in list(_waiting):
        _waiting.discard(key)
        if (entry := table.by_id.get(key)) and (obj := entry.instance()) is not None:
            _wrap_or_warn(obj, entry)


def _wrap_or_warn(obj: object, entry: table.Annotations) -> None:
    try:
        _wrap(obj, entry)
    except Exception as error:
        log.warn_once(
            f"annotate {type(obj).__name__}",
            f"The methods of a {type(obj).__name__} can't be wrapped ({log.cause(error)}), so it "
            "has no range. Annotate a function that calls it instead.",
        )


def _wrap(obj: object, entry: table.Annotations) -> None:
    # A layer that has tags of both kinds must have them from the same wrapper.
    is_layer = hasattr(type(obj), "forward") or layer_calls.is_wrapped(type(obj))
    if entry.layer_tag or (is_layer and "__call__" in entry.methods):
        layer_calls.wrap_classes(type(obj), on_replica=_inherit)
        is_layer = True
    for name, label in entry.methods.items():
        if not (is_layer and name == "__call__"):
            methods.wrap(obj, name, label)


def _follow_copies(obj: object) -> None:
    """Have `copy` and `multiprocessing` pass the annotations on. Other pickles don't get them."""
    cls: Any = type(obj)
    # A reducer isn't told the protocol, which a class's own `__reduce_ex__` may go by.
    if hasattr(cls, "__deepcopy__") or cls.__reduce_ex__ is not object.__reduce_ex__:
        return
    if cls not in _followed:
        _add_reducer(cls)
    if "<locals>" in cls.__qualname__ and id(obj) not in _followed[cls]:
        _followed[cls].add(id(obj))
        with suppress(TypeError):
            weakref.finalize(obj, _release_class, cls, id(obj))


def _release_class(cls: type, instance_id: int) -> None:
    """A reducer would keep alive a function's own class, and all that the class refers to."""
    _followed[cls].discard(instance_id)
    if not _followed[cls]:
        del _followed[cls]
        copyreg.dispatch_table.pop(cls, None)


def _add_reducer(cls: type) -> None:
    _followed[cls] = set()
    reduce_plainly = copyreg.dispatch_table.get(cls, lambda obj: obj.__reduce_ex__(2))

    def reduce(obj: Any) -> Any:
        value, entry = reduce_plainly(obj), table.by_id.get(id(obj))
        if entry is None or isinstance(value, str) or not pickling.stays_in_program():
            return value
        return _remake, (entry.methods, entry.layer_tag, value[0], *value[1]), *value[2:]

    copyreg.pickle(cls, reduce)


def _remake(
    labels: dict[str, Label], tag: LayerTag | None, make: Callable[..., object], *arguments: object
) -> object:
    obj = make(*arguments)
    # The object has no attributes yet. If a method is one of them, it will bring its own range.
    if _has_been_on or WINDOWS.is_or_would_be_on() or not hasattr(type(obj), "forward"):
        labels = {name: label for name, label in labels.items() if hasattr(type(obj), name)}
    table.of(obj).layer_tag = tag
    annotate(obj, labels)
    wrap_if_profiling()
    return obj


def _inherit(replica: object, original: table.Annotations) -> None:
    entry = table.of(replica)
    entry.methods, entry.layer_tag = original.methods, original.layer_tag
    entry.wrappers = dict(original.wrappers)


if hasattr(os, "register_at_fork"):  # The parent may turn profiling on later.
    os.register_at_fork(after_in_child=wrap_if_profiling)
