"""Wraps functions, coroutines and generators in a range."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from xprof_tags import _compilers, _names
from xprof_tags._ranges import Color

if TYPE_CHECKING:
    from xprof_tags._router import Router

T = TypeVar("T")
Function = Callable[..., Any]


def wrap(function: T, router: Router, name: object, color: Color) -> T:
    """`function` in a range, with its signature, its kind and its attributes."""
    if not callable(function):
        raise TypeError(f"A range can't decorate a {type(function).__name__}: it isn't callable.")
    if name is None:
        name = getattr(function, "__qualname__", type(function).__name__)
    if inspect.iscoroutinefunction(function):
        make = _coroutine
    elif inspect.isasyncgenfunction(function):
        make = _async_generator
    elif inspect.isgeneratorfunction(function):
        make = _generator
    else:
        make = _plain
    wrapper = make(function, router, _names.text(name), color)
    # Dynamo keeps its cache on the code object: the ninth function to share one would hit the
    # recompile limit.
    wrapper.__code__ = wrapper.__code__.replace()
    return cast(T, functools.update_wrapper(wrapper, function))


def _plain(function: Function, router: Router, name: str, color: Color) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if _compilers.compiling() or router.source.idle:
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
