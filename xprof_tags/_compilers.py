"""The guard that keeps annotations out of compiled graphs.

Dynamo and Paddle's SOT simulate our bytecode, and compile again whenever a value that it read
has changed. So each annotation asks `compiling()` before it reads any state. `compiling` is
such a value too: it must be the compiler's own function before the first compilation, whatever
the order of imports. A finder that finds nothing tells us when a compiler is being imported.
"""

from __future__ import annotations

import sys
from collections.abc import Callable

from xprof_tags._registry import COMPILERS

compiling: Callable[[], bool] = bool
_guards: list[Callable[[], bool]] = []


def _any_compiling() -> bool:
    for guard in _guards:  # noqa: SIM110 (SOT can't simulate a generator expression)
        if guard():
            return True
    return False


def _adopt(compiler: str) -> None:
    global compiling
    module, function = COMPILERS[compiler]
    guard = getattr(sys.modules.get(module), function, None)
    if guard is not None and guard not in _guards:
        _guards.append(guard)
        compiling = guard if len(_guards) == 1 else _any_compiling


class _ImportWatcher:
    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in COMPILERS:
            _adopt(name)


sys.meta_path.insert(0, _ImportWatcher())
for _compiler in COMPILERS:
    _adopt(_compiler)
