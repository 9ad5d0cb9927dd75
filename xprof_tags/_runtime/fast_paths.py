"""What annotations read without the lock: the state of the window, and the cached ranges.

Ranges are cached by name and colour, so that a `with` block needn't make an object.
"""

from __future__ import annotations

from typing import Any, TypeVar

from xprof_tags._base.stack import OWNER, thread
from xprof_tags._runtime.session import Session
from xprof_tags._runtime.window import ANY_STEP, State, Window
from xprof_tags._runtime.workers import Page, WindowSubscriber
from xprof_tags.recorders import profiler_thread

T = TypeVar("T")

#: The most entries in one cache.
CACHE_LIMIT = 4096
#: Begins the key of a range that has a colour, so that no name which is a tuple can equal it.
COLORED = object()
_NO_STEP = object()


def key_for(name: object, color: object) -> object:
    """None for a range that isn't to be cached: names other than strings may change."""
    if type(name) is not str:
        return None
    if color is None:
        return name
    return (COLORED, name, color) if type(color) in (int, str) else None


def store(cache: dict[Any, T], key: object, value: T) -> None:
    if key is not None:
        if len(cache) >= CACHE_LIMIT:
            cache.clear()
        cache[key] = value


class FastPaths:
    """`update` derives these after each change of state.

    Attributes:
        may_record: Its first item is 0 if a range certainly wouldn't be recorded. It is a sequence
            so that, in a worker, it can be the page that the parent writes to.
        idle_ranges: The cached ranges that record nothing, by `key_for`.
        live_ranges: The cached ranges of the session, or those that would open it.
        ready_ranges: The same, but empty whenever there is something to check first.
        step_tags: The cached tags of `profile_tag`.
        follows_tags: Whether the step of a `profile_tag` may move the window.
        last_tag_step: The step that last did so, which needn't be looked at again.
        checked_step: A step that is known to be within the bounds, and its tags' prefix.
    """

    def __init__(self) -> None:
        self.idle_ranges: dict[Any, Any] = {}
        self.live_ranges: dict[Any, Any] = {}
        self.step_tags: dict[Any, Any] = {}
        self._cache_is_for: object = None

    def update(
        self, window: Window | None, session: Session | None, subscriber: WindowSubscriber | None
    ) -> None:
        self.session = session
        follows_parent = subscriber is not None and subscriber.parent_has_profiler
        is_ready = window is None or window.state is State.READY
        self.first_use_opens = is_ready and not follows_parent
        self.profiler_must_stop = profiler_thread.any_stop_is_due()
        self.must_poll = subscriber is not None or self.profiler_must_stop
        self.tag_bounds = window.bounds if window and subscriber is None else ANY_STEP

        cache_is_for = (session, session and session.emitters, self.first_use_opens)
        if cache_is_for != self._cache_is_for:
            self.live_ranges, self.step_tags, self._cache_is_for = {}, {}, cache_is_for
        self.ready_ranges = {} if self.must_poll else self.live_ranges
        self.follows_tags = window is None or window.follows_tags
        self.forget_step()
        if session is not None or self.first_use_opens or self.profiler_must_stop:
            self.may_record: tuple[int] | Page = (1,)
        else:
            self.may_record = (0,) if subscriber is None else subscriber.page

    def forget_step(self) -> None:
        self.last_tag_step: object = _NO_STEP
        self.checked_step: tuple[object, str] = (_NO_STEP, "")

    def evict_open_ranges(self) -> None:
        """Drop the ranges that are open on this thread, so that no cache keeps them alive."""
        for entry in thread.stack:
            if origin := getattr(entry[OWNER], "origin", None):
                self.live_ranges.pop(key_for(*origin[1:]), None)
