"""Wraps functions, coroutines and generators in a range."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from xprof_tags._base import compile_guard
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._runtime.ranges import Color
from xprof_tags._runtime.router import Router

Function = Callable[..., Any]


@stored_in_pickles
class Label(NamedTuple):
    """What an annotated object needs in order to look up its range at each call."""

    router: Router
    name: str
    color: int | None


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
    return wrapper


def unwrap(function: Any) -> Any:
    """Return `function` without the range that `wrap` gave it, if it has one."""
    if type(function) is MethodType and (inner := unwrap(function.__func__)) != function.__func__:
        return MethodType(inner, function.__self__)
    is_our_wrapper = type(function) is FunctionType and function.__globals__ is globals()
    return vars(function).get("__wrapped__", function) if is_our_wrapper else function


def with_own_code(wrapper: Function, name: str) -> Function:
    """Give a wrapper its own code object.

    Dynamo keeps its cache on the code object, and what it knows of shapes under the code's name.
    The ninth function to share one would hit the recompile limit.
    """
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"range {name}")
    return wrapper


def wrap_method(cls: type, method: str, label: Label) -> Any:
    """Return a class attribute that can take the place of `method`."""
    found = next(vars(base)[method] for base in cls.__mro__ if method in vars(base))
    if isinstance(found, staticmethod | classmethod):
        return type(found)(wrap(found.__func__, label))
    if type(found) is FunctionType and (method != "__iter__" or inspect.isgeneratorfunction(found)):
        return wrap(found, label)

    def call(self: object, *args: Any, **kwargs: Any) -> Any:
        bound = found.__get__(self, type(self)) if hasattr(type(found), "__get__") else found
        return bound(*args, **kwargs)

    def iterate(self: object) -> Generator[Any, Any, None]:
        yield from call(self)

    # An iterable does its work as it produces items, so those are timed, and not `__iter__`.
    is_iterable = method == "__iter__" and not hasattr(cls, "__next__")
    return wrap(iterate if is_iterable else call, label)


def _wrap_plain(function: Function, router: Router, name: str, color: Color) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if compile_guard.compiling() or not router.may_record[0]:
            return function(*args, **kwargs)
        with router.range(name, color):
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: Function, router: Router, name: str, color: Color) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        handle = router.range(name, color).start()
        try:
            return await function(*args, **kwargs)
        finally:
            if handle is not None:
                handle.end()

    return wrapper


def _wrap_generator(function: Function, router: Router, name: str, color: Color) -> Function:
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


def _wrap_async_generator(function: Function, router: Router, name: str, color: Color) -> Function:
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
