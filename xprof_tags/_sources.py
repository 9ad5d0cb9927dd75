"""Where ranges come from. The router swaps one source for another as the window moves."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xprof_tags._ranges import Color, DeferredRange, Range

if TYPE_CHECKING:
    from xprof_tags._router import Router
    from xprof_tags._session import Session

CACHE_LIMIT = 4096


class Source:
    """Hands out ranges that record nothing, one cached object for each name and colour."""

    #: Whether it is certain that nothing would be recorded.
    idle = True

    def __init__(self, router: Router) -> None:
        self.router = router
        self.plain: dict[Any, Range] = {}
        self.colored: dict[Any, Range] = {}

    def place(self, name: object, color: Color) -> tuple[dict[Any, Range] | None, object]:
        """A range's cache and key. Only strings are cached: other names may change."""
        if type(name) is not str or not (color is None or type(color) in (int, str)):
            return None, None
        return (self.plain, name) if color is None else (self.colored, (name, color))

    def range(self, name: object, color: Color) -> Range:
        if color is None and type(name) is str and (found := self.plain.get(name)):
            return found
        cache, key = self.place(name, color)
        if cache is None:
            return self.make(name, color)
        found = cache.get(key)
        if found is None:
            if len(cache) >= CACHE_LIMIT:
                cache.clear()
            found = cache[key] = self.make(name, color)
        return found

    def make(self, name: object, color: Color) -> Range:
        return Range(self.router, name, color)

    def wake(self) -> Session | None:
        """The open window, if there is one or if this use is to open it."""
        return None


class Sleeper(Source):
    """The source while a window waits for its first use."""

    idle = False

    def __init__(self, router: Router, open_window: Callable[[], None]) -> None:
        super().__init__(router)
        self._open_window = open_window

    def make(self, name: object, color: Color) -> Range:
        return DeferredRange(self.router, name, color)

    def wake(self) -> Session | None:
        self._open_window()
        source = self.router.source
        return None if source is self else source.wake()
