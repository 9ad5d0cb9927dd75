"""Annotates callables that can't be changed in place."""

from __future__ import annotations

import functools
import sys
from inspect import isbuiltin
from types import FunctionType, MethodType
from typing import Any

from xprof_tags import _functions
from xprof_tags._functions import Function, Label


class _Wrapper:
    """Stands in for a callable: in `isinstance`, for its attributes and in a pickle."""

    _target: Function
    _label: Label

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Dynamo knows a built-in by its identity, and would refuse a second one.
        return type(self) if isbuiltin(self._target) else self._target.__class__

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # It would copy the callable alone.
            raise AttributeError(name)
        return getattr(self._target, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and isinstance(self._target, FunctionType)
        return MethodType(self, instance) if binds else self  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: object) -> str | tuple[Any, ...]:
        if _is_importable(self):
            return str(self.__qualname__)
        return stand_in, (self._target, self._label)

    def __repr__(self) -> str:
        return f"<annotated {self._target!r}>"


def is_wrapper(obj: object) -> bool:
    return issubclass(type(obj), _Wrapper)


def wrap_callable(function: Any, label: Label, replace: bool, picklable: bool = False) -> Any:
    if is_wrapper(function):
        return stand_in(function._target, label) if replace else function
    if not replace and _functions.unwrap(function) is not function:
        return function
    # A function is pickled by its name. That works for a decorator's result, which takes the
    # name over, but not while the name leads to the function inside.
    if type(function) is FunctionType and not (picklable or _is_importable(function)):
        return _functions.wrap(function, label)
    return stand_in(function, label)


def stand_in(function: Function, label: Label) -> Any:
    """Pickles name this function."""
    wrapper = _functions.wrap(function, label)

    def __call__(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(*args, **kwargs)

    namespace = {
        "__call__": _functions.with_own_code(__call__, label.name),
        "_target": staticmethod(function),
        "__doc__": getattr(function, "__doc__", None),
        "__module__": getattr(function, "__module__", None),
        "__annotations__": getattr(function, "__annotations__", {}),
        "_label": label,
    }
    result = type("annotated", (_Wrapper,), namespace)()
    # On the instance, where Paddle's SOT expects to be able to delete them for a moment.
    result.__wrapped__ = function
    if hasattr(function, "__signature__"):
        result.__signature__ = function.__signature__
    return result


def _is_importable(obj: Any) -> bool:
    try:
        module = sys.modules[obj.__module__]
        return functools.reduce(getattr, obj.__qualname__.split("."), module) is obj
    except Exception:
        return False
