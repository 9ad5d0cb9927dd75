"""Wraps functions, coroutines and generators in a range."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, NamedTuple

from xprof_tags import _compilers
from xprof_tags._ranges import Color

if TYPE_CHECKING:
    from xprof_tags._router import Router

Function = Callable[..., Any]


class Label(NamedTuple):
    """A range to be looked up at each call. Pickles name this class."""

    router: Router
    name: str
    color: int | None


def wrap(function: Function, label: Label) -> Function:
    """`function` in one range, with its signature, its kind and its attributes."""
    inner = unwrap(function)
    if inspect.iscoroutinefunction(inner):
        make = _coroutine
    elif inspect.isasyncgenfunction(inner):
        make = _async_generator
    elif inspect.isgeneratorfunction(inner):
        make = _generator
    else:
        make = _plain
    wrapper = with_own_code(make(inner, *label), label.name)
    functools.update_wrapper(wrapper, function)
    wrapper.__wrapped__ = inner  # type: ignore[attr-defined]
    return wrapper


def unwrap(function: Any) -> Any:
    """`function` without our range, if it has one."""
    if type(function) is MethodType and (inner := unwrap(function.__func__)) != function.__func__:
        return MethodType(inner, function.__self__)
    is_ours = type(function) is FunctionType and function.__globals__ is globals()
    return vars(function).get("__wrapped__", function) if is_ours else function


def with_own_code(wrapper: Function, name: str) -> Function:
    """Dynamo keeps its cache on the code object, and what it knows of shapes under the code's
    name. The ninth function to share one would hit the recompile limit."""
    wrapper.__code__ = wrapper.__code__.replace(co_name=f"range {name}")
    return wrapper


def wrap_method(kind: type, method: str, label: Label) -> Any:
    """A class attribute that can take the place of `method`."""
    found = next(vars(base)[method] for base in kind.__mro__ if method in vars(base))
    if isinstance(found, staticmethod | classmethod):
        return type(found)(wrap(found.__func__, label))
    if type(found) is FunctionType and (method != "__iter__" or inspect.isgeneratorfunction(found)):
        return wrap(found, label)

    def call(self: object, *args: Any, **kwargs: Any) -> Any:
        bound = found.__get__(self, type(self)) if hasattr(type(found), "__get__") else found
        return bound(*args, **kwargs)

    def iterate(self: object) -> Generator[Any, Any, None]:
        yield from call(self)

    # The work of an iterable is in its items, unless it is its own iterator.
    is_iterable = method == "__iter__" and not hasattr(kind, "__next__")
    return wrap(iterate if is_iterable else call, label)


def _plain(function: Function, router: Router, name: str, color: Color) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _compilers.compiling() or router.idle:
            return function(*args, **kwargs)
        with router.source.range(name, color):
            return function(*args, **kwargs)

    return wrapper


def _coroutine(function: Function, router: Router, name: str, color: Color) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        handle = router.source.range(name, color).start()
        try:
            return await function(*args, **kwargs)
        finally:
            if handle is not None:
                handle.end()

    return wrapper


def _generator(function: Function, router: Router, name: str, color: Color) -> Function:
    """A range for each resumption, so that the consumer's time isn't counted."""

    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        if _compilers.compiling():
            return (yield from function(*args, **kwargs))
        generator = function(*args, **kwargs)
        resume, value = generator.send, None
        while True:
            try:
                with router.source.range(name, color):
                    item = [resume(value)]
            except StopIteration as stop:
                return stop.value
            try:  # The item leaves its list, so that a batch isn't kept alive here.
                resume, value = generator.send, (yield item.pop())
            except GeneratorExit:
                generator.close()
                raise
            except BaseException as error:
                resume, value = generator.throw, error

    return wrapper


def _async_generator(function: Function, router: Router, name: str, color: Color) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        resume, value = generator.asend, None
        while True:
            handle = router.source.range(name, color).start()
            try:
                item = [await resume(value)]
            except StopAsyncIteration:
                return
            finally:
                if handle is not None:
                    handle.end()
            try:
                resume, value = generator.asend, (yield item.pop())
            except GeneratorExit:
                await generator.aclose()
                raise
            except BaseException as error:
                resume, value = generator.athrow, error

    return wrapper
