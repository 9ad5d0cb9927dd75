"""Keeps the library's CUDA calls out of the program's captures of CUDA graphs.

A wait or an event call breaks a capture even from another thread, and CUDA can only tell a thread
of its own captures. So the framework's functions that begin and end one are wrapped.
"""

from __future__ import annotations

import functools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

#: The longest that a capture waits for a call of the library's, or the other way round.
_MAX_WAIT_S = 10.0

#: The thread that is capturing each graph, by the graph's id.
_capturing: dict[int, int] = {}
#: The threads that are inside a `Guard`. Each side notes itself before it looks at the other, so
#: at least one of them sees the other, with no lock.
_guarded: list[int] = []
_watched: set[type] = set()


class Guard:
    """`with Guard() as is_safe`: if that is true, no capture begins before the block ends."""

    __slots__ = ()

    def __enter__(self) -> bool:
        _guarded.append(threading.get_ident())
        return not _capturing

    def __exit__(self, *error: object) -> None:
        _guarded.remove(threading.get_ident())


@contextmanager
def between_captures() -> Iterator[None]:
    """For a call that can't be left out: first give other threads time to finish their captures."""
    deadline = time.monotonic() + _MAX_WAIT_S
    while True:
        with Guard():
            if not _has_others(_capturing.copy().values()) or time.monotonic() > deadline:
                yield
                return
        time.sleep(0.001)


def watch(graph_class: type, begin_name: str, end_name: str) -> None:
    """Follow the captures of this class from now on."""
    if graph_class not in _watched:
        _watched.add(graph_class)
        setattr(graph_class, end_name, _wrap_end(getattr(graph_class, end_name)))
        setattr(graph_class, begin_name, _wrap_begin(getattr(graph_class, begin_name)))


def _wrap_begin(begin: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(begin)
    def begin_capture(graph: object, *args: Any, **kwargs: Any) -> Any:
        _capturing[id(graph)] = threading.get_ident()
        try:
            deadline = time.monotonic() + _MAX_WAIT_S
            while _has_others(_guarded) and time.monotonic() < deadline:
                time.sleep(0.001)
            return begin(graph, *args, **kwargs)
        except BaseException:
            _capturing.pop(id(graph), None)
            raise

    return begin_capture


def _wrap_end(end: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(end)
    def end_capture(graph: object, *args: Any, **kwargs: Any) -> Any:
        try:
            return end(graph, *args, **kwargs)
        finally:
            _capturing.pop(id(graph), None)

    return end_capture


def _has_others(threads: Iterable[int]) -> bool:
    return bool(set(threads) - {threading.get_ident()})


def _forget_other_threads() -> None:
    _capturing.clear()
    _guarded[:] = [each for each in _guarded if each == threading.get_ident()]


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
