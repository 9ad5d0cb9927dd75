"""`cudaProfilerStart` and `cudaProfilerStop`, as the current profiler's `start()` and `stop()`.

Stored pickles refer to these two functions; don't rename them.
"""

from __future__ import annotations

from xprof_tags._base import compile_guard
from xprof_tags._runtime.router import ROUTER

ROUTER.script_starts_cuda_profiler = True


def start() -> None:
    if not compile_guard.compiling():
        ROUTER.start(ROUTER.current_window())


def stop() -> None:
    if not compile_guard.compiling():
        ROUTER.stop(ROUTER.current_window())
