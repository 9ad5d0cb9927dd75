"""The process's one current window, and the source of ranges that follows from it."""

from __future__ import annotations

import atexit
import operator
import os
import sys
import threading
from typing import Any

from xprof_tags import _config, _fallbacks, _registry, _stack, _workers
from xprof_tags._base import environment, log, names, run_journal
from xprof_tags._ranges import Color, Range
from xprof_tags._sources import Sleeper, Source
from xprof_tags._window import Window
from xprof_tags.recorders import Recorder


def whole(step: Any) -> int | None:
    """A step as an int that fits an NVTX payload, or None with one warning."""
    try:
        number = int(step) if isinstance(step, float) and step.is_integer() else step
        if abs(index := operator.index(number)) < 10**18:
            return index
    except Exception:
        pass
    log.warn_once(
        "step", f"The step {names.text(step)!r} isn't a whole number, so it moves no window."
    )
    return None


class Router:
    """Sends annotations to the current window. A router without one records nothing."""

    def __init__(self) -> None:
        self.shut = Source(self)
        self.source: Source = self.shut
        self.idle = True  # the source's, one lookup nearer
        self.window: Window | None = None
        self.listeners: list[Recorder] = []
        #: Whether a tag can neither be recorded nor move the window.
        self.ignores_tags = True
        #: Whether the script has its own call to start the CUDA profiler, from `compat`. If so,
        #: an earlier range that opens the window mustn't start it.
        self.starts_cuda_by_hand = False

    def __reduce__(self) -> str:
        return "ROUTER" if self is ROUTER else "MUTE"

    def tag(self, step: Any, msg: object, color: Color) -> Range:
        raise NotImplementedError

    def refresh(self) -> None:
        """Take in a change of the window's state."""

    def current_window(self) -> Window:
        raise NotImplementedError


class ProcessRouter(Router):
    def __init__(self) -> None:
        super().__init__()
        self._sleeper = Sleeper(self, lambda: self.current_window().wake())
        self._lock = threading.RLock()
        self._beacon: _workers.Beacon | None = None
        self._any_opened = False
        self._exit_pid: int | None = None
        page = _workers.parent_page()
        self.follower = None if page is None else _workers.Follower(self, page)
        self.refresh()

    def make_window(self, settings: _config.Settings, origin: str | None = None) -> Window:
        """A window for `settings`, whose `backend` came from `origin`."""
        on = settings.enabled
        if on is None:
            on = environment.tool_attached() or bool(self.listeners)
        if self.listeners and settings.record is None:
            settings = settings._replace(record=())  # `testing.capture()` counts as a tool
        backend = None
        if on and settings.backend != "auto":
            try:
                backend = _registry.load(settings.backend)
            except Exception as error:
                raise _config.ConfigError(
                    f"backend={settings.backend!r}, from {origin or 'a copy'}, won't load "
                    f"({log.cause(error)}). Mend its install, or use 'auto' or 'nvtx'."
                ) from error
        return Window(self, settings, on=on, backend=backend)

    def install(self, window: Window) -> bool:
        """Make `window` the current one, unless it is off and the current one is on."""
        old = self.window
        if old is not None:
            if old.on and not window.on:
                return False
            self._any_opened |= old.has_opened
            old.close()
        self.window = window
        if window.on:
            run_journal.note(run_journal.ON)
            log.info(f"Profiling is on, with a window {window.describe()}.")
        self.refresh()
        return True

    def current_window(self) -> Window:
        """The newest profiler's window, else one from the environment, which never raises."""
        if self.window is None:
            with self._lock:
                if self.window is None:
                    try:
                        settings, origins = _config.resolve({})
                        window = self.make_window(settings, origins.get("backend"))
                    except _config.ConfigError as error:
                        log.warn_once("implicit", f"{error} Profiling is off.")
                        window = Window(self, _config.Settings(), on=False)
                    self.install(window)
        assert self.window is not None
        return self.window

    def refresh(self) -> None:
        window = self.window
        if self.follower is not None:
            self.follower.reconsider()
            self.source = self.follower
        elif window is None:
            self.source = self._sleeper
        else:
            self.source = window.session or (self._sleeper if window.waiting else self.shut)
            if window.on and self._beacon is None:
                self._beacon = _workers.Beacon()
            if self._beacon is not None:
                self._beacon.show(window)
        moves = window is None or (window.on and window.follows_tags)
        self.idle = self.source.idle
        self.ignores_tags = self.idle and not moves
        if self._exit_pid != os.getpid() and (self.follower or (window and window.on)):
            self._exit_pid = os.getpid()
            atexit.register(self._at_exit)

    def lead(self) -> None:
        """This child process trains, so it gets a window of its own and is no worker."""
        follower, self.follower = self.follower, None
        if follower is not None:
            follower.close()
            self.refresh()
            # A forked `multiprocessing` child leaves through `os._exit`, without `atexit`.
            if (util := sys.modules.get("multiprocessing.util")) is not None:
                util.Finalize(None, self._at_exit, exitpriority=0)

    def tag(self, step: Any, msg: object, color: Color) -> Range:
        window = self.window or self.current_window()
        follower = self.follower
        number = step if type(step) is int and abs(step) < 10**18 else whole(step)
        if window.follows_tags and window.on and number is not None:
            if follower is not None and follower.may_train():
                self.lead()
                follower = None
            if follower is None:
                window.move(number)
        session = self.source.wake()
        if session is None:
            return self.shut.range(msg, color)
        if number is None:
            return session.range(f"Iter-{names.text(step)}-{names.text(msg)}", color)
        low, high = window.bounds
        if follower is None and not low <= number < high:
            return self.shut.range(msg, color)
        return session.range(msg, color).at(number)

    def _at_exit(self) -> None:
        _stack.end_early(lambda live: True)
        if self.follower is not None:
            self.follower.close()
        elif self.window is not None:
            if not self._any_opened:
                self.window.explain_if_empty()
            self.window.close()
        if self._beacon is not None:
            self._beacon.unlink()

    def before_fork(self) -> None:
        # Even with no profiler yet: a pool may well be made before it.
        if self._beacon is None and self.follower is None:
            self._beacon = _workers.Beacon()
        if self.window is not None and self.window.on:
            _workers.import_ahead()

    def after_fork(self) -> None:
        self._lock = threading.RLock()
        _stack.disown()
        _fallbacks.forget_names()
        for holder in (self.window, self.follower):
            if holder is not None and holder.session is not None:
                holder.session.disown()
        if self.window is not None:
            self.window.reset(on=self.window.on)
        parent = self.follower or self._beacon
        self._beacon, self.listeners = None, []
        if parent is not None:
            self.follower = _workers.Follower(self, parent.page, forked=True)
        self.refresh()


ROUTER = ProcessRouter()
#: For a profiler that is off beside one that is on.
MUTE = Router()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=ROUTER.before_fork, after_in_child=ROUTER.after_fork)
