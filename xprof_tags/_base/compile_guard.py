"""The guard that keeps annotations out of compiled graphs.

Dynamo (`torch.compile`) and Paddle's SOT simulate our bytecode, and compile it again whenever a
value that it read has changed. So every annotation calls `compiling()` before it reads any state.

The function `compiling` is such a value too. It must have its final form before the first
compilation, whatever the order of imports, so an import hook replaces it as a compiler is imported.
The guards can't live in the backends, because a profiler that is off imports no backend.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from types import FrameType
from typing import Any

Guard = Callable[[], bool]
_DYNAMO, _PADDLE = "torch._dynamo", "paddle.jit"
_SOT_UTILITIES = "paddle.jit.sot.utils"
_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
#: `bool()` returns False, and costs no Python frame.
_never: Guard = bool

#: Whether a compiler is tracing the caller.
compiling: Guard = _never


def _plain_null_range(name: object) -> Any:
    # It must be exactly this class. With any other, a graph break inside the block makes Dynamo
    # run the whole function eagerly. Reading `name` would make Dynamo recompile for each name.
    return nullcontext()


#: What `range(name)` returns while a compiler is tracing.
null_range = _plain_null_range


class _NullDecorator(nullcontext[None]):
    def __call__(self, function: object) -> object:
        return function


def _make_dynamo_guard() -> Guard:
    guard: Guard = sys.modules["torch.compiler"].is_dynamo_compiling
    return guard


def _make_paddle_guard() -> Guard:
    global null_range
    base, core = sys.modules["paddle.base.dygraph.base"], sys.modules["paddle.base.core"]
    # Paddle 2.6 has no such function, and its SOT crashes on `bool()`, so `_never` won't do.
    is_simulating = getattr(base, "in_sot_simulation_mode", lambda: False)
    is_converting = base.in_to_static_mode
    # Where SOT gives up on a frame, it would go on to translate ours, and crash on some.
    core.eval_frame_skip_file_prefix((_PACKAGE_FOLDER,))

    def guard() -> bool:
        if is_simulating() or is_converting():
            return True
        return _SOT_UTILITIES in sys.modules and _is_called_by_sot()

    def null_range_for_both_compilers(name: object) -> Any:
        if _guards[_DYNAMO]() or not is_converting():
            return nullcontext()
        # Paddle converts a function's source and applies its decorators again. It first tries
        # `@range("x")` as `range(function, "x")`, and calls whatever that returns.
        return name if callable(name) else _NullDecorator()

    null_range = null_range_for_both_compilers
    return guard


#: SOT's `StepInfoManager`, a singleton that is slow to look up. None until SOT is imported.
_sot_steps: Any = None


def _is_called_by_sot() -> bool:
    """SOT runs small pieces of a function eagerly. A push in such a piece would miss its pop."""
    global _sot_steps
    if _sot_steps is None:
        manager = getattr(sys.modules[_SOT_UTILITIES], "StepInfoManager", None)
        if manager is None:
            return False
        _sot_steps = manager()
    if getattr(_sot_steps, "current_code", None) is None:  # SOT isn't running on any thread.
        return False
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_globals.get("__name__") != "paddle.jit.sot.translate":
        frame = frame.f_back
    return frame is not None


#: The compilers that haven't been imported yet: each one's module, and what makes its guard.
_not_imported = {_DYNAMO: _make_dynamo_guard, _PADDLE: _make_paddle_guard}
_guards: dict[str, Guard] = dict.fromkeys(_not_imported, lambda: False)


def _install_guard(module: str) -> None:
    global compiling
    # These errors mean that the framework isn't imported, or is too old to have a compiler.
    with suppress(KeyError, AttributeError):
        _guards[module] = _not_imported[module]()
        del _not_imported[module]
        dynamo, paddle = _guards.values()
        # Dynamo's guard comes first, because Dynamo can't simulate Paddle's.
        compiling = _guards[module] if _not_imported else lambda: dynamo() or paddle()


class _ImportWatcher:
    """An import hook that finds no module. It only notices that a compiler is being imported."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _not_imported:
            _install_guard(name)


sys.meta_path.insert(0, _ImportWatcher())
for _module in list(_not_imported):
    _install_guard(_module)
