"""`cudaProfilerStart` and `cudaProfilerStop`, as the current profiler's `start()` and `stop()`.

Stored pickles refer to these two functions; don't rename them.
"""

from __future__ import annotations

from xprof_tags._runtime.router import ROUTER

ROUTER.script_starts_cuda_profiler = True


def start() -> None:
    ROUTER.start(ROUTER.current_window())


def stop() -> None:
    ROUTER.stop(ROUTER.current_window())
