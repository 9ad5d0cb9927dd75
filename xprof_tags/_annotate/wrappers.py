"""Annotates callables that can't be changed in place."""

from __future__ import annotations

import functools
import sys
from inspect import isbuiltin
from types import FunctionType, MethodType
from typing import Any

from xprof_tags._annotate import functions
from xprof_tags._annotate.functions import Function, Label
from xprof_tags._base import pickling
from xprof_tags._base.pickling import stored_in_pickles


class _Wrapper:
    """Stands in for a callable: in `isinstance`, for its attributes and in a pickle."""

    _target: Function
    _label: Label

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # Dynamo knows a built-in by its identity, and would refuse a second one.
        if isbuiltin(self._target) or (pickling.is_for_cloudpickle() and not _is_importable(self)):
            return type(self)
        return self._target.__class__

    def __getattr__(self, name: str) -> Any:
        if name == "__deepcopy__":  # The target's would copy it without the range.
            raise AttributeError(name)
        return getattr(self._target, name)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        binds = instance is not None and _binds_as_method(self._target, instance)
        return MethodType(self, instance) if binds else self  # type: ignore[arg-type]

    def __reduce_ex__(self, protocol: object) -> str | tuple[Any, ...]:
        if _is_importable(self):
            return str(self.__qualname__)
        if pickling.stays_in_program():
            return stand_in, (self._target, self._label)
        return pickling.reduce_to(self._target)

    def __repr__(self) -> str:
        return f"<annotated {self._target!r}>"


def _binds_as_method(function: Function, instance: object) -> bool:
    """Functions do, and so do some wrappers around them, such as `functools.lru_cache`'s."""
    if isinstance(function, FunctionType):
        return True
    bind = getattr(type(function), "__get__", None)
    bound = bind and bind(function, instance, type(instance))
    return isinstance(bound, MethodType) and bound.__self__ is instance


def is_wrapper(obj: object) -> bool:
    return issubclass(type(obj), _Wrapper)


def wrap_callable(function: Any, label: Label, replace: bool, picklable: bool = False) -> Any:
    """Annotate a callable. One that has a range already keeps it, unless `replace` is true."""
    if is_wrapper(function):
        return stand_in(function._target, label) if replace else function
    if not replace and functions.unwrap(function) is not function:
        return function
    if type(function) is MethodType and type(function.__func__) is FunctionType:
        _keep_ranges_of_methods_in_children()
        return functions.wrap_bound(function, label)
    # A function is pickled by its name. A decorator's result takes over that name, so a plain
    # function will do. If the name still leads to the original, only a stand-in can be pickled.
    if type(function) is FunctionType and not (picklable or _is_importable(function)):
        return functions.wrap(function, label)
    return stand_in(function, label)


@functools.cache
def _keep_ranges_of_methods_in_children() -> None:
    """`multiprocessing` would send a bound method by its name alone."""
    from multiprocessing.reduction import ForkingPickler

    def reduce(method: MethodType) -> Any:
        if (plain := functions.unwrap(method)) is method:
            return getattr, (method.__self__, method.__func__.__name__)
        return functions.wrap_bound, (plain, functions.labels[method.__func__])

    ForkingPickler.register(MethodType, reduce)


@stored_in_pickles
def stand_in(function: Function, label: Label) -> Any:
    """Return an object that calls `function` in a range, and otherwise behaves like it."""
    wrapper = functions.wrap(function, label)

    def __call__(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return wrapper(*args, **kwargs)

    namespace = {
        "__call__": functions.with_own_code(__call__, label.name),
        "_target": staticmethod(function),
        "__doc__": getattr(function, "__doc__", None),
        "__module__": getattr(function, "__module__", None),
        "__annotations__": getattr(function, "__annotations__", {}),
        "_label": label,
    }
    result = type("annotated", (_Wrapper,), namespace)()
    # These go on the instance, because Paddle's SOT deletes them from there for a moment.
    result.__wrapped__ = function
    if hasattr(function, "__signature__"):
        result.__signature__ = function.__signature__
    return result


def _is_importable(obj: Any) -> bool:
    """Whether `obj`'s module and qualified name lead back to it."""
    try:
        module = sys.modules[obj.__module__]
        return functools.reduce(getattr, obj.__qualname__.split("."), module) is obj
    except Exception:
        return False
