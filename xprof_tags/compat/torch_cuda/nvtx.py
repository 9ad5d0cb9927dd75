"""Replaces `torch.cuda.nvtx`.

In compiled code, `range_push` and `range_pop` return 0. If your code spells out `torch.cuda.nvtx`,
import `torch_cuda` from `xprof_tags.compat` and write `torch_cuda.nvtx`.
"""

from __future__ import annotations

from typing import Any, TypeVar

import xprof_tags
from xprof_tags._base import compile_guard
from xprof_tags._routing.router import ROUTER
from xprof_tags._runtime import closing
from xprof_tags.compat import _ranges

__all__ = ["mark", "range", "range_end", "range_pop", "range_push", "range_start"]

T = TypeVar("T")


def range_push(msg: object) -> int:
    """Open a range on this thread, until `range_pop()`.

    Args:
        msg: The range's name.

    Returns:
        The range's depth, counted from 0.

    Example:
        >>> range_push("forward"), range_pop()
        (0, 0)
    """
    return _ranges.push(msg)


def range_pop() -> int:
    """Close the newest range that `range_push` opened on this thread.

    Returns:
        That range's depth, counted from 0, or -1 if none was open.

    Example:
        >>> range_push("forward"), range_pop()
        (0, 0)
    """
    return _ranges.pop()


def range_start(msg: object) -> int:
    """Open a range that may overlap others, and may end on another thread.

    Args:
        msg: The range's name.

    Returns:
        The id for `range_end`.

    Example:
        >>> range_end(range_start("upload"))
    """
    return _ranges.start(msg)


def range_end(range_id: int) -> None:
    """Close a range from `range_start`, on any thread.

    Args:
        range_id: What `range_start` returned.

    Example:
        >>> range_end(range_start("upload"))
    """
    _ranges.end(range_id)


def mark(msg: object) -> None:
    """Mark an instant.

    Args:
        msg: The mark's name.

    Example:
        >>> mark("checkpoint saved")
    """
    xprof_tags.mark(msg)


def range(msg: Any, *args: object, **kwargs: object) -> _Range:
    """Make a range, for `with` or as a decorator.

    Args:
        msg: The range's name, as a format string. If it can't be formatted, it is used as it is.
        *args: Passed to `msg.format`.
        **kwargs: Passed to `msg.format`.

    Returns:
        The range.

    Example:
        >>> with range("layer {}", 3):
        ...     pass
    """
    if compile_guard.compiling():
        return compile_guard.null_range(msg)  # type: ignore[no-any-return]
    try:
        return _Range(msg.format(*args, **kwargs))
    except Exception:
        return _Range(msg)


class _Range:
    """What `range` returns. It adds to the depth of later pushes even when it isn't recorded."""

    def __init__(self, name: object) -> None:
        self._name = name

    def __call__(self, function: T) -> T:
        return _ranges.decorate(function, self._name)

    def __enter__(self) -> None:
        if not compile_guard.compiling():
            ROUTER.range(self._name, None).push(self)

    def __exit__(self, kind: Any, error: object, traceback: object) -> None:
        if not compile_guard.compiling():
            closing.close_range(self, kind, error)

    def __reduce__(self) -> tuple[Any, ...]:
        return range, ("{}", self._name)  # Pickles refer to public names only.
