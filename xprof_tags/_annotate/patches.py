"""A set of wrappers that are taken off together, for automatic tagging and for the trainers."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from typing import Any

from xprof_tags._annotate import class_patches
from xprof_tags._annotate.functions import Function as Function
from xprof_tags._base import log, patching

#: The set that last wrapped each method of a trainer, by the object's id and the method's name.
_wrapped_by: weakref.WeakValueDictionary[tuple[int, str], Patches] = weakref.WeakValueDictionary()


class Patches:
    """A copy or a pickle of a wrapped object gets the plain methods."""

    def __init__(self) -> None:
        self._undo: dict[tuple[int, str], Callable[[], None]] = {}

    def add(
        self,
        places: Iterable[tuple[object, str]],
        wrap: Callable[[Function], Function],
        only_if: Callable[[object], bool] | None = None,
    ) -> None:
        """Replace each of these functions with `wrap(function)`, unless that has been done."""
        for owner, name in places:
            if (id(owner), name) not in self._undo:
                self._undo[id(owner), name] = class_patches.install(owner, name, wrap, only_if)

    def replace(self, owner: object, name: str, replacement: object) -> None:
        if (id(owner), name) not in self._undo:
            self._undo[id(owner), name] = patching.replace(owner, name, replacement)

    def wrap(self, owner: object, name: str, handler: Function) -> None:
        """Have `handler(method, *args, **kwargs)` called in place of a trainer's `owner.name`."""
        key = (id(owner), name)
        leftover = _wrapped_by.get(key, self)
        if leftover is not self and not isinstance(owner, type) and key in leftover._undo:
            leftover.remove()  # It is from a run that ended in an exception.

        def make_wrapper(method: Function) -> Function:
            def call_handler(*args: Any, **kwargs: Any) -> Any:
                if key not in self._undo:  # Someone else's wrapper, or variable, still has it.
                    return method(*args, **kwargs)
                return handler(method, *args, **kwargs)

            return call_handler

        try:
            self.add([(owner, name)], make_wrapper)
            _wrapped_by[key] = self
        except (AttributeError, TypeError):
            log.warn_once(
                f"trainer method {name}",
                f"This trainer's {type(owner).__name__} has no method {name} that can be wrapped, "
                "so a tag will be missing. docs/reference/trainers.md lists the tested versions.",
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
        while self._undo:
            self._undo.popitem()[1]()
