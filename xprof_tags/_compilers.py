"""The guard that keeps annotations out of compiled graphs.

Dynamo and Paddle's SOT simulate our bytecode, and compile again whenever a value that it read
has changed. So each annotation asks `compiling()` before it reads any state. `compiling` is
such a value too: it must be in place before the first compilation, whatever the order of
imports. A finder that finds nothing tells us when a compiler is being imported.

The guards can't live in the backends, because a profiler that is off imports none.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from types import FrameType
from typing import Any

_DYNAMO, _PADDLE = "torch._dynamo", "paddle.jit"
Guard = Callable[[], bool]
compiling: Guard = bool


def _plain_null(name: object) -> Any:
    # Exactly this class: with any other, a graph break in the block makes Dynamo send the whole
    # function back to eager mode. Looking at `name` would make it compile again for each.
    return nullcontext()


#: Makes what `range(name)` gives while compiling.
null = _plain_null


class _NullDecorator(nullcontext[None]):
    def __call__(self, function: object) -> object:
        return function


def _dynamo() -> Guard:
    guard: Guard = sys.modules["torch.compiler"].is_dynamo_compiling
    return guard


def _to_static() -> Guard:
    global null
    base, core = sys.modules["paddle.base.dygraph.base"], sys.modules["paddle.base.core"]
    simulating = getattr(base, "in_sot_simulation_mode", bool)
    converting = base.in_to_static_mode
    # Where SOT gives up on a frame, it would go on to translate ours, and crash on some.
    core.eval_frame_skip_file_prefix((os.path.dirname(__file__) + os.sep,))

    def guard() -> bool:
        return bool(simulating() or converting() or _called_by_sot())

    def null_for_either(name: object) -> Any:
        if _guards[_DYNAMO]() or not converting():
            return nullcontext()
        # Paddle converts a function's source and applies its decorators again. It tries
        # `@range("x")` as `range(function, "x")` first, and calls whatever that gives.
        return name if callable(name) else _NullDecorator()

    null = null_for_either
    return guard


def _called_by_sot() -> bool:
    """SOT runs small pieces of a function as they are. A push in one would miss its pop."""
    manager = getattr(sys.modules.get("paddle.jit.sot.utils"), "StepInfoManager", None)
    if manager is None or getattr(manager(), "current_code", None) is None:  # on any thread
        return False
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "paddle.jit.sot.translate":
        frame = frame.f_back
    return frame is not None


#: For the module of each compiler, what makes its guard.
_waiting = {_DYNAMO: _dynamo, _PADDLE: _to_static}
_guards: dict[str, Guard] = dict.fromkeys(_waiting, bool)


def _adopt(module: str) -> None:
    global compiling
    with suppress(KeyError, AttributeError):  # not imported yet, or too old to have a compiler
        _guards[module] = _waiting[module]()
        del _waiting[module]
        first, second = _guards.values()  # Dynamo's first, as it can't simulate Paddle's
        compiling = _guards[module] if _waiting else lambda: first() or second()


class _ImportWatcher:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _waiting:
            _adopt(name)


sys.meta_path.insert(0, _ImportWatcher())
for _module in list(_waiting):
    _adopt(_module)
