"""The router, which hands out the ranges that suit the process's current window."""

from __future__ import annotations

from typing import Any

from xprof_tags._annotate import automatic, by_name, instances
from xprof_tags._annotate.sources import Color
from xprof_tags._base import names
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._routing.ranges import DeferredRange, LiveRange, LiveTag, Range
from xprof_tags._runtime.fast_paths import key_for, store
from xprof_tags._runtime.session import Session
from xprof_tags._runtime.window import Window, parse_step
from xprof_tags._runtime.windows import WINDOWS, Windows
from xprof_tags._settings.config import Settings


@stored_in_pickles
class Router:
    def __init__(self, windows: Windows) -> None:
        self._windows = windows
        self.paths = windows.paths

    def __reduce__(self) -> str:
        return "ROUTER" if self is ROUTER else "MUTE"

    def range(self, name: object, color: Color) -> Range:
        """The range for now. It leaves a window that is READY shut, until the range is entered."""
        if self.paths.must_poll:
            self._windows.poll()
        cache = self.paths.live_ranges  # It is read before `session`, and replaced after it.
        key = key_for(name, color)
        found: Range | None = cache.get(key)
        if found is None:
            if (session := self.paths.session) is not None:
                tag = LiveTag(session, (self, name, color))
                found = LiveRange(tag, None, tag.name)
            elif self.paths.first_use_opens:
                found = DeferredRange(self, name, color)
            else:
                return self.idle_range(name, color)
            store(cache, key, found)
        return found

    def range_now(self, name: object, color: Color) -> Range:
        """The range for something that begins now, which opens a window that is READY."""
        if self.ensure_session() is None:
            return self.idle_range(name, color)
        return self.range(name, color)

    def idle_range(self, name: object, color: Color) -> Range:
        key = key_for(name, color)
        found: Range | None = self.paths.idle_ranges.get(key)
        if found is None:
            found = Range((self, name, color))
            store(self.paths.idle_ranges, key, found)
        return found

    def ensure_session(self) -> Session | None:
        """The open session, if there is one or if this use opens the window."""
        if self.paths.must_poll:
            self._windows.poll()
        if self.paths.first_use_opens:
            self._windows.first_use()
            self.follow_window()
        return self.paths.session

    def profile_tag(self, step: Any, name: object, color: Color) -> Range:
        # A step has several tags, and only its first needs the checks below.
        checked_step, prefix = self.paths.checked_step
        is_usual = step is checked_step and color is None and type(name) is str
        if is_usual and (tag := self.paths.step_tags.get(name)) is not None:
            return LiveRange(tag, step, prefix + tag.name)

        number = parse_step(step)
        if number is None:
            return self.range_now(f"Iter-{names.text(step)}-{names.text(name)}", color)
        if self.paths.follows_tags and number is not self.paths.last_tag_step:
            self._move_window_for_tag(number)
        self.ensure_session()
        cache, session = self.paths.step_tags, self.paths.session
        low, high = self.paths.tag_bounds
        if session is None or not low <= number < high:
            return self.idle_range(name, color)
        key = key_for(name, color)
        if (tag := cache.get(key)) is None:
            store(cache, key, tag := LiveTag(session, (self, name, color)))
        prefix = f"Iter-{number}-"
        if not self.paths.must_poll:
            self.paths.checked_step = (number, prefix)
        return LiveRange(tag, number, prefix + tag.name)

    def _move_window_for_tag(self, number: int) -> None:
        window = self._windows.current_or_default()
        if window.follows_tags and self._windows.role.may_be_main():
            self._windows.begin_step(window, number, from_tag=True)
            self.follow_window()
        self.paths.last_tag_step = number

    def follow_window(self) -> None:
        """Put wrappers on, or take them off. Whoever replaces or moves the window calls this."""
        instances.wrap_if_profiling()
        by_name.tag_waiting(self)
        automatic.follow_window(self)


ROUTER = Router(WINDOWS)
#: Records nothing. It is for a profiler that is off while another is on.
MUTE = Router(Windows())
MUTE._windows.install(Window(Settings(), on=False))
