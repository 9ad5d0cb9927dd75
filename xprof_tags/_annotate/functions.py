"""Wraps functions, coroutines and generators in a range."""

from __future__ import annotations

import functools
import inspect
import sys
import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import FunctionType, MethodDescriptorType, MethodType
from typing import Any, NamedTuple

from xprof_tags._annotate.sources import Color, RangeSource
from xprof_tags._base import compile_guard, disguises
from xprof_tags._base.pickling import stored_in_pickles

Function = Callable[..., Any]


@stored_in_pickles
class Label(NamedTuple):
    """What an annotated object needs in order to look up its range at each call."""

    router: RangeSource
    name: str
    color: int | None


#: The functions that `wrap` and `wrap_bound` have made.
labels: weakref.WeakKeyDictionary[Function, Label] = weakref.WeakKeyDictionary()


def wrap(function: Function, label: Label) -> Function:
    """Put `function` in one range. The result keeps its signature, its kind and its attributes."""
    inner = unwrap(function)
    if inspect.iscoroutinefunction(inner):
        make_wrapper = _wrap_coroutine
    elif inspect.isasyncgenfunction(inner):
        make_wrapper = _wrap_async_generator
    elif inspect.isgeneratorfunction(inner):
        make_wrapper = _wrap_generator
    else:
        make_wrapper = _wrap_plain
    wrapper = with_own_code(make_wrapper(inner, *label), label.name)
    functools.update_wrapper(wrapper, function)
    wrapper.__wrapped__ = inner  # type: ignore[attr-defined]
    labels[wrapper] = label
    return wrapper


def wrap_bound(method: MethodType, label: Label) -> MethodType:
    """The result is a real method, which is pickled as the plain one."""
    inner = unwrap(method.__func__)
    function = disguises.as_function(wrap(inner, label), inner)
    labels[function] = label
    return MethodType(function, method.__self__)


def unwrap(function: Any) -> Any:
    """Return `function` without the range that `wrap` gave it, if it has one."""
    if type(function) is MethodType and (inner := unwrap(function.__func__)) != function.__func__:
        return MethodType(inner, function.__self__)
    is_our_wrapper = type(function) is FunctionType and function in labels
    return vars(function).get("__wrapped__", function) if is_our_wrapper else function


def with_own_code(wrapper: Function, name: str) -> Function:
    """Give a wrapper its own code object.

    Dynamo keeps its cache on the code object, and what it knows of shapes under the code's name.
    The ninth function to share one would hit the recompile limit.
    """
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"range {name}")
    return wrapper


def wrap_method(cls: type, name: str, method: Function, label: Label) -> Function:
    """Put a range around `method`, which is called `name` and takes an instance of `cls`."""

    def iterate(self: object) -> Generator[Any, Any, None]:
        yield from method(self)

    # An iterable does its work as it produces items, so those are timed, and not `__iter__`.
    is_iterable = name == "__iter__" and not hasattr(cls, "__next__")
    needs_generator = is_iterable and not inspect.isgeneratorfunction(method)
    return wrap(iterate if needs_generator else method, label)


def wrap_on_class(cls: Any, name: str, label: Label) -> Any:
    """Return a class attribute that can take the place of the method `name`."""
    found = next(vars(base)[name] for base in cls.__mro__ if name in vars(base))
    if isinstance(found, staticmethod | classmethod):
        return type(found)(wrap(found.__func__, label))

    def call_inherited(self: object, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(super(cls, self), name)(*args, **kwargs)

    # A layer's `__call__` is looked up each time, as torch.fx and this library replace it.
    if name == "__call__" and name not in vars(cls) and hasattr(cls, "forward"):
        return wrap(call_inherited, label)
    return wrap_method(cls, name, calling(found), label)


def calling(attribute: Any) -> Function:
    """A function that takes an instance first, and calls this attribute of its class."""

    def call(self: object, /, *args: Any, **kwargs: Any) -> Any:
        binds = hasattr(type(attribute), "__get__")
        return (attribute.__get__(self, type(self)) if binds else attribute)(*args, **kwargs)

    return attribute if type(attribute) in (FunctionType, MethodDescriptorType) else call


def _wrap_plain(function: Function, router: RangeSource, name: str, color: Color) -> Function:
    guard = compile_guard

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if guard.compiling() or not router.paths.may_record[0]:
            return function(*args, **kwargs)
        with router.range(name, color):
            return function(*args, **kwargs)

    return disguises.with_globals_of(function, wrapper)


def _wrap_coroutine(function: Function, router: RangeSource, name: str, color: Color) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        handle = router.range(name, color).start()
        try:
            return await function(*args, **kwargs)
        finally:
            if handle is not None:
                handle.end()

    return wrapper


def _wrap_generator(function: Function, router: RangeSource, name: str, color: Color) -> Function:
    """Each resumption gets its own range, so that the consumer's time isn't counted."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if compile_guard.compiling():
            return (yield from function(*args, **kwargs))
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        while True:
            try:
                with router.range(name, color):
                    item = [resume(value)]
            except StopIteration as stop:
                return stop.value
            try:  # The item is popped from a list, so that no local variable keeps a batch alive.
                resume, value = generator.send, (yield item.pop())
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as error:
                resume, value = generator.throw, error

    return wrapper


def _wrap_async_generator(
    function: Function, router: RangeSource, name: str, color: Color
) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        resumption = _start_unknown_to_event_loop(generator)
        while True:
            handle = router.range(name, color).start()
            try:
                item = [await resumption]
            except StopAsyncIteration:
                return
            finally:
                if handle is not None:
                    handle.end()
            try:
                resumption = generator.asend((yield item.pop()))
            except GeneratorExit:
                await generator.aclose()
                raise
            except BaseException as error:
                resumption = generator.athrow(error)

    return wrapper


def _start_unknown_to_event_loop(generator: AsyncGenerator[Any, Any]) -> Awaitable[Any]:
    """Make the first `asend` without the loop's hooks, so that only our wrapper closes `generator`.

    At shutdown, a loop closes all the generators that it knows at once. The second close of this
    one would raise, as it would be running already.
    """
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
