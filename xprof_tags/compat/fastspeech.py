"""Replaces `fastspeech/utils/nvtx.py` in NVIDIA's DeepLearningExamples."""

from __future__ import annotations

from typing import Any, TypeVar

from xprof_tags._base import compile_guard
from xprof_tags._routing.router import ROUTER
from xprof_tags._runtime import closing
from xprof_tags.compat import _ranges

__all__ = ["Nvtx"]

T = TypeVar("T")


class Nvtx(_ranges.NullInCompiledCode):
    """A range that is a context manager and a decorator, and can be switched off by itself.

    Args:
        name: The range's name.
        enabled: If false, this range is never recorded.

    Example:
        >>> @Nvtx("encode")
        ... def encode(text):
        ...     with Nvtx("detail", enabled=False):
        ...         return text.upper()
        >>> encode("a")
        'A'
    """

    def __init__(self, name: object, enabled: bool = True) -> None:
        self.name = name
        self.enabled = enabled

    def __call__(self, f: T) -> T:
        return _ranges.decorate(f, self.name) if self.enabled else f

    def __enter__(self) -> None:
        if not compile_guard.compiling() and self.enabled:
            ROUTER.range(self.name, None).push(self)

    def __exit__(self, *exc_info: Any) -> None:
        if not compile_guard.compiling() and self.enabled:
            closing.close_range(self, *exc_info)
