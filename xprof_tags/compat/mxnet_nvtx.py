"""In place of `mxnet.cuda.nvtx`, and of the profiler calls in `mxnet.cuda`."""

from __future__ import annotations

import xprof_tags
from xprof_tags import range_pop
from xprof_tags._ranges import Color, Range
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
from xprof_tags.compat._capture import start as cuda_profiler_start
from xprof_tags.compat._capture import stop as cuda_profiler_stop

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
    xprof_tags.range_push(name, color)


def range(name: object, color: Color = ORANGE) -> Range:
    return xprof_tags.range(name, color)
