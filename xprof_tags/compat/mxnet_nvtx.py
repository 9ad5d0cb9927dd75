"""Replaces `mxnet.cuda.nvtx`, and the profiler calls in `mxnet.cuda`."""

from __future__ import annotations

import xprof_tags
from xprof_tags import range_pop
from xprof_tags._annotate.sources import Color
from xprof_tags._routing.ranges import Range
from xprof_tags.colors import (
    BLUE,
    BLUE1,
    CYAN,
    GREEN,
    GREEN1,
    MAGENTA,
    ORANGE,
    RED,
    RED1,
    VIOLET,
    YELLOW,
)
from xprof_tags.compat import _capture

__all__ = [
    "BLUE",
    "BLUE1",
    "CYAN",
    "GREEN",
    "GREEN1",
    "MAGENTA",
    "ORANGE",
    "RED",
    "RED1",
    "VIOLET",
    "YELLOW",
    "cuda_profiler_start",
    "cuda_profiler_stop",
    "range",
    "range_pop",
    "range_push",
]


def range_push(name: object, color: Color = ORANGE) -> None:
    """Open a range on this thread, until `range_pop()`.

    Args:
        name: Any object.
        color: One of this module's colours, or any that `xprof_tags.range` takes.

    Example:
        >>> range_push("forward", BLUE)
        >>> range_pop()
    """
    xprof_tags.range_push(name, color)


def range(name: object, color: Color = ORANGE) -> Range:
    """Make a range, for `with` or as a decorator.

    Args:
        name: Any object.
        color: One of this module's colours, or any that `xprof_tags.range` takes.

    Returns:
        The range, as from `xprof_tags.range`.

    Example:
        >>> with range("forward", BLUE):
        ...     pass
    """
    return xprof_tags.range(name, color)


def cuda_profiler_start() -> None:
    """Open the current profiler's window, and start the CUDA profiler.

    Example:
        >>> cuda_profiler_start()
        >>> cuda_profiler_stop()
    """
    _capture.start()


def cuda_profiler_stop() -> None:
    """Close the current profiler's window, and stop the CUDA profiler.

    Example:
        >>> cuda_profiler_start()
        >>> cuda_profiler_stop()
    """
    _capture.stop()
