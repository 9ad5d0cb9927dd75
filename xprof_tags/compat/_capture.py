"""`cudaProfilerStart` and `cudaProfilerStop`, as the current profiler's `start()` and `stop()`.

Stored pickles refer to these two functions; don't rename them.
"""

from __future__ import annotations

from xprof_tags._base import compile_guard
from xprof_tags._routing.router import ROUTER
from xprof_tags._runtime.windows import WINDOWS


def start() -> None:
    if not compile_guard.compiling():
        WINDOWS.start(WINDOWS.current_or_default())
        ROUTER.follow_window()


def stop() -> None:
    if not compile_guard.compiling():
        WINDOWS.stop(WINDOWS.current_or_default())
        ROUTER.follow_window()
