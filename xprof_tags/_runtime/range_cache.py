"""Ranges are cached by name and colour, so that a `with` block needn't make an object."""

from __future__ import annotations

from typing import Any, TypeVar

from xprof_tags._base.stack import OWNER, thread
from xprof_tags._runtime.ranges import Color, Range

T = TypeVar("T")

#: The most entries in one cache.
CACHE_LIMIT = 4096
#: Begins the key of a range that has a colour, so that no name which is a tuple can equal it.
COLORED = object()


def key_for(name: object, color: Color) -> object:
    """None for a range that isn't to be cached: names other than strings may change."""
    if type(name) is not str:
        return None
    if color is None:
        return name
    return (COLORED, name, color) if type(color) in (int, str) else None


def store(cache: dict[Any, T], key: object, value: T) -> None:
    if key is not None:
        if len(cache) >= CACHE_LIMIT:
            cache.clear()
        cache[key] = value


def evict_open_ranges(cache: dict[Any, Range]) -> None:
    """Drop the ranges that are open on this thread, so that the cache doesn't keep them alive."""
    for entry in thread.stack:
        if isinstance(entry[OWNER], Range):
            _, name, color = entry[OWNER].origin
            cache.pop(key_for(name, color), None)
