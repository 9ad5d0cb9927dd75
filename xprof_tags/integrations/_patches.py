"""Wraps methods of a trainer's objects, where its events can't show what is running.

An event reaches the callbacks one after another, so the time between two events includes other
callbacks' work. A wrapper around the method that does the work has no such error.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from xprof_tags._base import log, patching

Function = Callable[..., Any]


def callers_variables() -> Iterator[dict[str, Any]]:
    """The local variables of each running function, innermost first.

    Some trainers don't pass their callbacks the objects that have to be wrapped.
    """
    frame = sys._getframe(1).f_back
    while frame is not None:
        yield frame.f_locals
        frame = frame.f_back


class _Wrapper:
    """Takes a method's place on one object, and calls `handler(method, *args, **kwargs)`."""

    def __init__(self, owner: object, name: str, handler: Function, patches: Patches) -> None:
        self.__wrapped__: Function = getattr(owner, name)
        self._owner, self._name = owner, name
        self._is_from_class = name not in vars(owner)
        self._handler = handler
        self._patches = patches

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._patches.were_removed:  # Someone else's wrapper, or variable, still refers to us.
            return self.__wrapped__(*args, **kwargs)
        return self._handler(self.__wrapped__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":
            raise AttributeError(name)
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy or a pickle of the object, as for a loader's worker, gets the plain method.
        if self._is_from_class:  # A decorated method can't always be pickled by its own name.
            return getattr, (self._owner, self._name)
        return functools.partial, (self.__wrapped__,)


class Patches:
    """The wrappers of one training run. They go on instances, so other trainers are untouched."""

    def __init__(self) -> None:
        self.were_removed = False
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: object, name: str, handler: Function) -> None:
        """Have `handler(method, *args, **kwargs)` called in place of `owner.name`."""
        leftover = getattr(owner, name, None)
        if isinstance(leftover, _Wrapper) and leftover._patches is not self:
            leftover._patches.remove()  # They are from a run that ended in an exception.
        try:
            self._undo.append(patching.replace(owner, name, _Wrapper(owner, name, handler, self)))
        except (AttributeError, TypeError):
            log.warn_once(
                f"trainer method {name}",
                f"This trainer's {type(owner).__name__} has no method {name} that can be wrapped, "
                "so a tag will be missing. docs/trainers.md lists the versions that were tested.",
            )

    def around(
        self, owner: object, name: str, make_context: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        """Run each call of `owner.name` in a `with make_context()` block."""

        def call_in_context(method: Function, /, *args: Any, **kwargs: Any) -> Any:
            with make_context():
                return method(*args, **kwargs)

        self.wrap(owner, name, call_in_context)

    def before(self, owner: object, name: str, action: Callable[[], None]) -> None:
        """Call `action` before each call of `owner.name`."""

        def act_and_call(method: Function, /, *args: Any, **kwargs: Any) -> Any:
            action()
            return method(*args, **kwargs)

        self.wrap(owner, name, act_and_call)

    def remove(self) -> None:
        """Put the methods back."""
        self.were_removed = True
        while self._undo:
            self._undo.pop()()
