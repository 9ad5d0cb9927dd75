"""`cudaProfilerStart` and `cudaProfilerStop`, as the current profiler's `start()` and `stop()`."""

from __future__ import annotations

from xprof_tags._router import ROUTER

ROUTER.starts_cuda_by_hand = True


def start() -> None:
    """Open the window, and start the CUDA profiler."""
    if (window := ROUTER.current_window()).on:
        ROUTER.lead()
        window.start()


def stop() -> None:
    """Close the window, and stop the CUDA profiler."""
    if (window := ROUTER.current_window()).on:
        window.stop()
