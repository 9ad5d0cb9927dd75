"""Times the translations that `to_static` repeats. All these names are private."""

from __future__ import annotations

import functools
import inspect
import sys
import time
from collections.abc import Callable
from types import CodeType
from typing import Any

import paddle
from paddle.jit.dy2static.program_translator import ProgramCache

from xprof_tags.backend import Recompile

_SOT_CACHE = "paddle.jit.sot.opcode_translator.executor.executor_cache"
#: Gives the function's code and the reason, or None if this is its first translation.
Describe = Callable[[Any, Any], tuple[CodeType, str] | None]


class ToStaticWatch:
    def __init__(self) -> None:
        self._found: list[Recompile] = []
        self._wrapped: list[tuple[type, str, object, object]] = []
        self._wrap(ProgramCache, "_build_once", _describe_program)
        self._watches_sot = False
        self._watch_sot()

    def _watch_sot(self) -> None:
        """Paddle imports it for the first translation."""
        get_cache = getattr(sys.modules.get(_SOT_CACHE), "OpcodeExecutorCache", None)
        if get_cache is not None and not self._watches_sot:
            self._watches_sot = True
            self._wrap(type(get_cache()), "translate", _describe_frame)

    def _wrap(self, owner: type, name: str, describe: Describe) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def translate(cache: Any, *args: Any, **kwargs: Any) -> Any:
            try:
                described = self._wrapped and describe(cache, *args[:1] or kwargs.values())
            except Exception:  # Another release may keep these things elsewhere.
                described = None
            start = time.time_ns()
            result = original(cache, *args, **kwargs)
            if described:
                code, reason = described
                place = code.co_name, code.co_filename, code.co_firstlineno
                recompile = Recompile(start, time.time_ns() - start, *place, reason)
                if code.co_filename.startswith(tuple(paddle.__path__)):
                    recompile = recompile._replace(function="a layer", file=None, line=None)
                self._found.append(recompile)
            return result

        setattr(owner, name, translate)
        self._wrapped.append((owner, name, original, translate))

    def take(self) -> list[Recompile]:
        self._watch_sot()
        found, self._found = self._found, []
        return found

    def stop(self) -> None:
        while self._wrapped:
            owner, name, original, wrapper = self._wrapped.pop()
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)


def _describe_program(cache: Any, key: Any) -> tuple[CodeType, str] | None:
    if not cache._caches:
        return None
    inputs = paddle.utils.flatten([key.input_args_with_spec, key.input_kwargs_with_spec])
    return inspect.unwrap(key.function_spec.dygraph_function).__code__, _reason(inputs)


def _describe_frame(cache: Any, frame: Any) -> tuple[CodeType, str] | None:
    if frame.f_code not in cache.cache:
        return None
    return frame.f_code, _reason(list(frame.f_locals.values()))


def _reason(inputs: list[Any]) -> str:
    tensors = (paddle.Tensor, paddle.static.InputSpec)
    shapes = [str(list(each.shape)) for each in inputs if isinstance(each, tensors)]
    return "no earlier program fits its arguments" + (
        f", whose shapes are {', '.join(shapes[:4])}" if shapes else ""
    )
