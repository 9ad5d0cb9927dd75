"""What the replacements for several libraries' NVTX calls share."""

from __future__ import annotations

import functools
import itertools
from typing import Any, TypeVar, cast

import xprof_tags
from xprof_tags import colors
from xprof_tags._annotate import functions, wrappers
from xprof_tags._annotate.sources import Color
from xprof_tags._base import compile_guard, log, names
from xprof_tags._base.stack import thread
from xprof_tags._routing.router import ROUTER

T = TypeVar("T")

#: The handles of the recorded start/end ranges that are open, by the ints that the callers hold.
_handles: dict[int, object] = {}
_ids = itertools.count(1)


def push(name: object) -> int:
    """Open a range on this thread, and return its depth, counted from 0 as in NVTX."""
    if compile_guard.compiling():
        return 0
    xprof_tags.range_push(name)
    return len(thread.stack) - 1


def pop() -> int:
    """Close the newest pushed range, and return its depth. With none open, that is -1."""
    if compile_guard.compiling():
        return 0
    open_before = len(thread.stack)
    xprof_tags.range_pop()
    return len(thread.stack) if len(thread.stack) < open_before else -1


def start(name: object, color: Color = None) -> int:
    """Open a range that may overlap others, and return an int for `end`."""
    if compile_guard.compiling():
        return 0
    range_id = next(_ids)
    if (handle := xprof_tags.range_start(name, color)) is not None:
        _handles[range_id] = handle
    return range_id


def end(range_id: Any) -> None:
    """Close a range from `start`. An id that is unknown, or was ended before, is ignored."""
    if compile_guard.compiling():
        return
    try:
        handle = _handles.pop(int(range_id), None)
    except (TypeError, ValueError):
        handle = range_id  # `range_end` warns of what isn't a handle.
    xprof_tags.range_end(handle)


class NullInCompiledCode:
    """The base of a range class. In compiled code, calling the class gives the compiler's own null.

    With any other context manager, a graph break inside the block would send the whole function
    back to eager mode.
    """

    def __new__(cls, *args: object, **kwargs: object) -> Any:
        if compile_guard.compiling():
            return compile_guard.null_range(args[0] if args else None)
        return object.__new__(cls)


def decorate(obj: T, name: object, color: Color = None) -> T:
    """Put a range around each call of `obj`. Unlike `annotate`, this nests, and never raises."""
    if compile_guard.compiling():
        return obj
    target: Any = obj
    if functions.unwrap(target) is not target or wrappers.is_wrapper(target):
        # `annotate` would replace the range that the function has. It can't see one in a partial.
        hidden = functools.partial(target)
        label = functions.Label(ROUTER, names.text(name), colors._parse(color))
        return cast(T, functools.update_wrapper(functions.wrap(hidden, label), target))
    try:
        # Calling a class makes an instance, and that is what the originals time.
        methods = "__init__" if isinstance(obj, type) else None
        return xprof_tags.annotate(obj, name, color=color, methods=methods)
    except TypeError:
        log.warn_once(
            "compat decorator",
            f"A range can't decorate a {type(obj).__name__}, so it has none. Put the range's "
            "decorator directly above the `def`.",
        )
        return obj
