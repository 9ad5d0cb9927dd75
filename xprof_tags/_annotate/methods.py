"""Puts a range around a method of one instance."""

from __future__ import annotations

import functools
import inspect
import weakref
from types import FunctionType, MethodDescriptorType, WrapperDescriptorType
from typing import Any, cast

from xprof_tags._annotate import functions, table, wrappers
from xprof_tags._annotate.functions import Function, Label
from xprof_tags._base import compile_guard, disguises, pickling

_HEAP_TYPE, _IMMUTABLE_TYPE = 1 << 9, 1 << 8
_dispatchers: weakref.WeakSet[Function] = weakref.WeakSet()


def is_mutable(cls: type) -> bool:
    return cls.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) == _HEAP_TYPE


def can_wrap(obj: object, name: str) -> bool:
    if _is_on_class(obj, name):
        return is_mutable(type(obj))
    is_property = inspect.isdatadescriptor(_class_attribute(type(obj), name))
    return hasattr(obj, "__dict__") and not (is_special(name) or is_property)


def wrap(obj: Any, name: str, label: Label) -> None:
    entry = table.of(obj)
    # A learning-rate scheduler gives an optimizer a `step` attribute, which goes on calling the
    # function that the class had at that time. That may be our dispatcher.
    if name in entry.wrappers or _is_on_class(obj, name):
        original = _dispatch_on_class(type(obj), name)
        entry.wrappers[name] = original, functions.wrap_method(type(obj), name, original, label)
    else:
        method = getattr(obj, name)
        vars(obj)[name] = wrappers.wrap_callable(method, label, replace=True, picklable=True)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def _is_on_class(obj: object, name: str) -> bool:
    """Whether a call goes to a function of the class, with `obj` as its first argument."""
    if name in getattr(obj, "__dict__", ()) and not is_special(name):
        return False
    found = _class_attribute(type(obj), name)
    if isinstance(found, staticmethod | classmethod) or not hasattr(type(found), "__get__"):
        return False
    return callable(getattr(type(obj), name))  # A property isn't.


def _class_attribute(cls: type, name: str) -> object:
    return next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)


def _dispatch_on_class(cls: type, name: str) -> Function:
    """Make sure that the class has a dispatcher for this method, and return the original."""
    owner = next(base for base in cls.__mro__ if name in vars(base))
    found = vars(owner)[name]
    if isinstance(found, _DescriptorDispatcher):
        return found.original
    if not isinstance(found, FunctionType | MethodDescriptorType | WrapperDescriptorType):
        setattr(
            owner if is_mutable(owner) else cls, name, found := _DescriptorDispatcher(name, found)
        )
        return found.original
    # Others may have put their wrappers over ours.
    original: Function = found
    ours = inspect.unwrap(original, stop=_is_dispatcher)
    if _is_dispatcher(ours):
        return cast(Function, ours.__wrapped__)

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        if compile_guard.compiling() or not args or (entry := table.by_id.get(id(args[0]))) is None:
            return original(*args, **kwargs)
        # An override may call this one through `super()`, and then has the range already.
        wrapped, wrapper = entry.wrappers.get(name, (None, original))
        return (wrapper if wrapped is original else original)(*args, **kwargs)

    dispatcher = disguises.as_function(dispatch, original)
    _dispatchers.add(dispatcher)
    setattr(owner if is_mutable(owner) else cls, name, dispatcher)
    return original


def _is_dispatcher(function: object) -> bool:
    return inspect.isfunction(function) and function in _dispatchers


class _DescriptorDispatcher:
    """For a method that binds in its own way, such as a cached or a dispatching one."""

    def __init__(self, name: str, descriptor: Any) -> None:
        self._name, self._descriptor = name, descriptor
        self.original = functions.calling(descriptor)

    def __get__(self, obj: object, owner: type | None = None) -> Any:
        bound, entry = self._descriptor.__get__(obj, owner), table.by_id.get(id(obj))
        wrapped, wrapper = (entry.wrappers if entry else {}).get(self._name, (None, bound))
        if wrapped is not self.original or compile_guard.compiling():
            return bound
        return disguises.AsObject(functools.partial(wrapper, obj), bound)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickling.reduce_to(self._descriptor)
