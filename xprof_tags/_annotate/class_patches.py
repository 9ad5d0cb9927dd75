"""Wraps a method of a framework's class, or of a user's, so that no pickle shows the wrapper."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any

from xprof_tags._annotate import functions
from xprof_tags._annotate.functions import Function
from xprof_tags._base import disguises, patching
from xprof_tags._settings import registry


def install(
    owner: Any,
    name: str,
    wrap: Callable[[Function], Function],
    only_if: Callable[[object], bool] | None = None,
) -> Callable[[], None]:
    """Replace `owner.name` with `wrap(original)`. Returns what undoes that.

    With `only_if`, a framework's class goes on showing the original, as does any instance for
    which that is false. It is for a compiler that would translate the wrapper, and for code that
    knows the original by its identity.
    """
    original, found = getattr(owner, name), vars(owner).get(name)
    is_method = isinstance(owner, type) and found is not None
    inner = functions.calling(found) if is_method else original
    wrapper: Any = wrap(inner)
    if not isinstance(owner, type | ModuleType) and type(original) is not FunctionType:
        wrapper = disguises.AsObject(wrapper, original, (owner, name) if found is None else None)
    elif (place := _place_in_framework(owner, name)) is None:
        wrapper = disguises.as_function(wrapper, inner)
    else:  # A pickle only holds the name, so this saves a call.
        functools.update_wrapper(wrapper, original)
        wrapper.__module__, wrapper.__qualname__ = place
        if only_if is not None:
            wrapper = _Conditional(found or original, wrapper, only_if)
    return patching.replace(owner, name, wrapper)


def _place_in_framework(owner: Any, name: str) -> tuple[str, str] | None:
    """The module and the qualified name of `owner.name`, unless it is the user's."""
    if isinstance(owner, ModuleType):
        return owner.__name__, name
    frameworks = set().union(*registry.backend_modules().values())
    if isinstance(owner, type) and owner.__module__.partition(".")[0] in frameworks:
        return owner.__module__, f"{owner.__qualname__}.{name}"
    return None


class _Conditional:
    """A method that is the wrapper for some instances, and what was there before for all else."""

    def __init__(self, before: Any, wrapper: Function, only_if: Callable[[object], bool]) -> None:
        self._before = before
        self._wrapper = wrapper
        self._only_if = only_if

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is not None and self._only_if(instance):
            return MethodType(self._wrapper, instance)
        return self._before.__get__(instance, owner)
