"""Hides a wrapper that the library has put on a user's class or object.

cloudpickle, which Ray, Dask and joblib use, stores a script's classes with all their functions.
What it stores for a disguised wrapper only calls the original, and loads without this library.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from types import FunctionType, SimpleNamespace
from typing import Any

from xprof_tags._base import pickling

Function = Callable[..., Any]
#: What a traceback shows for a wrapper.
FILE_NAME = "<wrapper>"
_numbers = itertools.count()


def as_function(wrapper: Function, original: Function) -> Function:
    """A function that calls `wrapper`, and looks like `original` to pickles and to compilers."""
    disguised = _Target(wrapper, original)

    def call(*args: Any, **kwargs: Any) -> Any:
        return disguised.function(*args, **kwargs)

    def iterate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from disguised.function(*args, **kwargs))

    async def wait(*args: Any, **kwargs: Any) -> Any:
        return await disguised.function(*args, **kwargs)

    is_generator = inspect.isgeneratorfunction(original)
    chosen = wait if inspect.iscoroutinefunction(original) else iterate if is_generator else call
    name = getattr(original, "__qualname__", chosen.__name__)
    chosen.__code__ = chosen.__code__.replace(co_filename=FILE_NAME, co_name=name)
    function: Any = functools.update_wrapper(with_globals_of(original, chosen), original)
    with suppress(ValueError):  # `getfullargspec` reads this, and doesn't follow `__wrapped__`.
        function.__signature__ = inspect.signature(original)
    return function  # type: ignore[no-any-return]


def with_globals_of(original: Function, wrapper: Any) -> Function:
    """A copy of `wrapper`, which must use no global name, with the globals of `original`.

    TorchScript reads the original's source, but looks its names up in the wrapper's globals.
    """
    namespace = original.__globals__ if type(original) is FunctionType else wrapper.__globals__
    return FunctionType(wrapper.__code__, namespace, closure=wrapper.__closure__)


class _Target:
    def __init__(self, wrapper: Function, original: Function) -> None:
        self.function = wrapper
        self._original = original
        self._key = f"_wrapper {next(_numbers)} of {getattr(original, '__qualname__', '')}"

    def __reduce__(self) -> tuple[Any, ...]:
        # Loading a class in the process that stored it overwrites the class's methods. They must
        # find the wrapper again there, by means that any process has.
        setattr(sys, self._key, self)
        return getattr, (sys, self._key, SimpleNamespace(function=self._original))


class AsObject:
    """Calls `wrapper`, and is copied and pickled as `original`, which may be bound to an object."""

    def __init__(
        self, wrapper: Function, original: Function, method_of: tuple[object, str] | None = None
    ) -> None:
        self._wrapper = wrapper
        self.__wrapped__ = original
        #: An object and a name in its class. A decorated method's own name may be another.
        self._method_of = method_of

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._wrapper(*args, **kwargs)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self) if pickling.is_for_cloudpickle() else self.__wrapped__.__class__

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        if self._method_of is not None:
            return getattr, self._method_of
        return pickling.reduce_to(self.__wrapped__)
