"""Replaces the annotation calls of NVIDIA's `nvtx` package.

Domains, categories and payloads are accepted, but they are not recorded: the frameworks' own NVTX
calls have no way to pass them on.

So ranges with the same name share a row of the report, and nsys can't filter them by domain. If
pushes in two domains overlap without nesting, nsys swaps their ends, with a warning; use
`start_range` for those. If a payload held the step's number, call `Profiler.profile_setup`.

Colours keep the package's shades, and an unknown one gives a warning. `Domain` objects, counters
and `Profile` have no replacement. In place of `NVTX_DISABLE`, set `ENABLE_PROFILE=0`.
"""

from __future__ import annotations

from typing import Any, Literal, TypeVar

import xprof_tags
from xprof_tags._base import compile_guard, names
from xprof_tags._base.stack import PUSHED
from xprof_tags._routing.router import ROUTER
from xprof_tags._runtime import closing
from xprof_tags._runtime.windows import WINDOWS
from xprof_tags.compat import _nvtx_colors, _ranges

__all__ = ["annotate", "end_range", "mark", "pop_range", "push_range", "start_range"]

T = TypeVar("T")


class annotate(_ranges.NullInCompiledCode):
    """A range that is a context manager and a decorator.

    Args:
        message: The range's name. A decorator's default is the function's name.
        color: One of the nvtx package's colour names, an int, or any Matplotlib colour if
            Matplotlib is installed.
        domain: Not recorded.
        category: Not recorded.
        payload: Not recorded.

    Example:
        >>> @annotate(color="purple")
        ... def decode(sample):
        ...     with annotate("resize", color="rapids"):
        ...         return sample
        >>> decode(1)
        1
    """

    def __init__(
        self,
        message: object = None,
        color: object = None,
        domain: object = None,
        category: object = None,
        payload: object = None,
    ) -> None:
        self.message = message
        self.color = color

    def __call__(self, func: T) -> T:
        if compile_guard.compiling():
            return func
        name = getattr(func, "__name__", None) if self.message is None else self.message
        return _ranges.decorate(func, name, _nvtx_colors.translate(self.color))

    def __enter__(self) -> annotate:
        if not compile_guard.compiling():
            ROUTER.range(self.message, _color_if_recording(self.color)).push(self)
        return self

    def __exit__(self, exc_type: Any, exc_value: object, traceback: object) -> Literal[False]:
        if not compile_guard.compiling():
            closing.close_range(self, exc_type, exc_value)
        return False


def mark(
    message: object = None,
    color: object = "blue",
    domain: object = None,
    category: object = None,
    payload: object = None,
) -> None:
    """Mark an instant.

    Args:
        message: The mark's name.
        color: As for `annotate`.
        domain: Not recorded.
        category: Not recorded.
        payload: Not recorded.

    Example:
        >>> mark("checkpoint saved", color="green")
    """
    if not compile_guard.compiling():
        xprof_tags.mark(message, _color_if_recording(color))


def push_range(
    message: object = None,
    color: object = "blue",
    domain: object = None,
    category: object = None,
    payload: object = None,
) -> None:
    """Open a range on this thread, until `pop_range` is called with the same domain.

    Args:
        message: The range's name.
        color: As for `annotate`.
        domain: Decides which `pop_range` closes the range. It is not recorded.
        category: Not recorded.
        payload: Not recorded.

    Example:
        >>> push_range("forward", domain="model")
        >>> pop_range(domain="model")
    """
    if not compile_guard.compiling():
        ROUTER.range(message, _color_if_recording(color)).push(_owner_for(domain))


def pop_range(domain: object = None) -> None:
    """Close the newest range that `push_range` opened on this thread, in a domain.

    Args:
        domain: The domain that was given to `push_range`.

    Example:
        >>> push_range("forward")
        >>> pop_range()
    """
    if not compile_guard.compiling():
        closing.close_range(_owner_for(domain))


def start_range(
    message: object = None,
    color: object = None,
    domain: object = None,
    category: object = None,
    payload: object = None,
) -> tuple[int, int]:
    """Open a range that may overlap others, and may end on another thread.

    Args:
        message: The range's name.
        color: As for `annotate`.
        domain: Not recorded.
        category: Not recorded.
        payload: Not recorded.

    Returns:
        The id for `end_range`. It is a pair of ints, as in the nvtx package.

    Example:
        >>> end_range(start_range("upload"))
    """
    if compile_guard.compiling():
        return 0, 0
    return _ranges.start(message, _color_if_recording(color)), 0


def end_range(range_id: tuple[int, int] | None) -> None:
    """Close a range from `start_range`, on any thread.

    Args:
        range_id: What `start_range` returned. None is ignored.

    Example:
        >>> end_range(start_range("upload"))
    """
    if not compile_guard.compiling():
        is_pair = isinstance(range_id, tuple | list) and len(range_id) == 2
        _ranges.end(range_id[0] if is_pair else range_id)  # type: ignore[index]


def _color_if_recording(color: object) -> Any:
    """Translating a colour may import Matplotlib, which a job that isn't profiled can spare."""
    return (
        _nvtx_colors.translate(color) if color is not None and WINDOWS.paths.may_record[0] else None
    )


class _Domain:
    """Owns a domain's pushed ranges, so that a pop in another domain doesn't close them."""


_domains: dict[str, _Domain] = {}


def _owner_for(domain: object) -> object:
    if domain is None:  # The default domain's stack is shared with all other pushes and pops.
        return PUSHED
    name = names.text(domain)
    return _domains.get(name) or _domains.setdefault(name, _Domain())
