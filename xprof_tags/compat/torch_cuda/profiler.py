"""Replaces `torch.cuda.profiler`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from xprof_tags._base import compile_guard
from xprof_tags.compat import _capture

__all__ = ["profile", "start", "stop"]


def start() -> None:
    """Open the current profiler's window, and start the CUDA profiler.

    Example:
        >>> start()
        >>> stop()
    """
    _capture.start()


def stop() -> None:
    """Close the current profiler's window, and stop the CUDA profiler.

    Example:
        >>> start()
        >>> stop()
    """
    _capture.stop()


def profile() -> Any:
    """Call `start()` before a block or a function, and `stop()` after it, also if it raises.

    Returns:
        A context manager that is also a decorator.

    Example:
        >>> with profile():
        ...     pass
    """
    if compile_guard.compiling():
        return compile_guard.null_range(None)
    return _started()


@contextmanager
def _started() -> Iterator[None]:
    start()
    try:
        yield
    finally:
        stop()
