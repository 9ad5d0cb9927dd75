"""The process's current window, and every way to replace it or move it."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from xprof_tags._base import environment, locking, log, run_journal, stack
from xprof_tags._nvtx import fallbacks
from xprof_tags._nvtx.emitter import do_nothing
from xprof_tags._runtime import closing, device, failure, nsys_trigger, workers
from xprof_tags._runtime.capture.requests import Requests
from xprof_tags._runtime.fast_paths import FastPaths
from xprof_tags._runtime.role import Role
from xprof_tags._runtime.session import Listener
from xprof_tags._runtime.sessions import Sessions
from xprof_tags._runtime.window import State, Step, Window
from xprof_tags._settings import config, registry
from xprof_tags._settings.config import Settings
from xprof_tags.recorders import profiler_thread

#: How long the finaliser of a `steps()` generator waits for the lock.
_FINALISER_TIMEOUT_S = 1.0


class Windows:
    """Every change of state goes through `_change`.

    That holds the lock, makes the change, and then brings the session, the workers and `paths` into
    line with it.
    """

    def __init__(self, subscriber: workers.WindowSubscriber | None = None) -> None:
        self.current: Window | None = None
        self.paths = FastPaths()
        self._exit_handler_pid: int | None = None
        self._begin_process(Role(subscriber))

    def _begin_process(self, role: Role) -> None:
        self.lock = threading.RLock()
        self.role = role
        self.sessions = Sessions(self.lock, self._publish, partial(self._change, do_nothing))
        self._requests = Requests(self._change_step)
        self._is_updating = self._needs_update = False
        self._publish()

    # Which window is current

    def is_or_would_be_on(self) -> bool:
        """Whether profiling is on, or the first range would turn it on. It makes no window."""
        if self.role.is_worker or self.current is not None:
            return self.role.is_worker or (self.current is not None and self.current.is_on)
        try:
            enabled = config.resolve({})[0].enabled
        except config.ConfigError as error:
            log.warn_once("implicit", f"{error} Profiling is off.")
            return False
        return environment.tool_attached() if enabled is None else enabled

    def make(self, settings: Settings, backend_origin: str) -> Window:
        """Raises ConfigError if the window is on, and its backend won't load."""
        on = settings.enabled
        if on is None:
            on = environment.tool_attached() or bool(self.sessions.listeners)
        if self.sessions.listeners and settings.record is None:
            settings = settings._replace(record=())  # `testing.capture()` counts as a tool.
        window = Window(settings, on=on)
        if on:
            window.backend.load_named(backend_origin)
        return window

    def install(self, window: Window) -> bool:
        """Close the current window and replace it, unless it is on and the new one is off."""
        with self.lock:
            if (previous := self.current) is not None:
                if previous.is_on and not window.is_on:
                    return False
                self._change(previous.close)
            self._change(partial(setattr, self, "current", window))
        if window.is_on:
            # A capture may be under way by the time that another thread opens the window.
            device.watch_graph_captures(registry.backends_in_use(with_plugins=False))
            run_journal.note(run_journal.ON)
            log.info(f"Profiling is on, with a window {window.describe()}.")
        return True

    def current_or_default(self) -> Window:
        """The newest profiler's window, or else one made from the environment. Never raises."""
        with self.lock:
            if (window := self.current) is None:
                try:
                    settings, origins = config.resolve({})
                    window = self.make(settings, origins.get("backend", ""))
                except config.ConfigError as error:
                    log.warn_once("implicit", f"{error} Profiling is off.")
                    window = Window(Settings(), on=False)
                window.mark_as_default()
                self.install(window)
            return window

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Tell `listener` of every range. Profiling is on meanwhile, as if a tool were attached."""
        before = self.current
        was_on = before is not None and before.is_on

        def attach() -> None:
            self.sessions.listeners += (listener,)
            if before is not None and before.state is State.OFF and before.settings.enabled is None:
                before.turn_on()
            elif not was_on:
                self.current = Window(Settings(record=()), on=True)

        def detach() -> None:
            listeners = self.sessions.listeners
            self.sessions.listeners = tuple(each for each in listeners if each is not listener)
            if not was_on and self.current is not None and not self.current.settings.enabled:
                self.current.turn_off()
                self.current = None if before is None or before.state is State.CLOSED else before

        self._change(attach)
        try:
            yield
        finally:
            self._change(detach)

    # Moving a window. One that is off, or has been replaced, ignores these.

    def first_use(self) -> None:
        self._change(self.current_or_default().first_use)

    def begin_step(self, window: Window, number: int, *, from_tag: bool = False) -> Step | None:
        if not window.is_on:
            return None
        if stack.thread.stack:
            self.paths.evict_open_ranges()
            # A tag may begin a step inside a layer's call, whose closing hook is still to come.
            closing.close_abandoned(include_hooks=not from_tag)
        self._become_main()
        transition = partial(window.begin_step, number, from_tag=from_tag)
        if window.takes_requests:
            with self.lock:
                self._requests.begin_step(window, number, transition)
        else:
            self._change_step(transition)
        if window.state is not State.EXCLUDED:
            nsys_trigger.announce(os.getpid())
        return window.step

    def may_have_request(self, unreported_step: int | None) -> bool:
        """Whether the next step needs `begin_step`. A step that ran without one is counted."""
        with self.lock:
            return self._requests.may_have_request(unreported_step)

    def end_step(self, window: Window, step: Step | None, *, discard: bool = False) -> None:
        """This may be called by the garbage collector, so it gives up if the lock stays taken."""
        if step is not None and step is window.step:
            transition = partial(window.end_step, step, discard=discard)
            action = partial(self._change, transition)
            locking.call_if_acquired(self.lock, _FINALISER_TIMEOUT_S, action)

    def start(self, window: Window) -> None:
        if window.is_on:
            self._become_main()
            self._change(window.start)

    def stop(self, window: Window) -> None:
        if window.is_on:
            self._change(window.stop)

    def close(self, window: Window, error: BaseException | None = None) -> None:
        """`error` is the exception that is ending the run, if there is one."""
        if window.is_on:
            self.sessions.note_error(error)
            closing.end_early(lambda session: session.settings is window.recording_settings)
            if not self.role.is_worker:
                window.warn_if_never_opened()
            with self.lock:
                self._change(window.close)
                self._requests.profiler_closed(is_last=False)

    def _become_main(self) -> None:
        """A child process that moves a window is a rank, and stops following its parent."""
        if self.role.is_worker:
            self._requests.may_answer = self.role.may_be_main()
            self._change(self.role.leave_parent)
            # A forked `multiprocessing` child leaves through `os._exit`, which skips `atexit`.
            if (util := sys.modules.get("multiprocessing.util")) is not None:
                util.Finalize(None, self.at_exit, exitpriority=0)

    # Keeping all else in line with the window

    def poll(self) -> None:
        """Act on what has changed outside this thread."""
        if (subscriber := self.role.subscriber) is not None and subscriber.has_news():
            self._change(subscriber.read)
        if self.paths.profiler_must_stop:
            profiler_thread.stop_due_on_this_thread()
            if not profiler_thread.any_stop_is_due():
                self._change(do_nothing)

    def _change(self, transition: Callable[[], None]) -> None:
        with self.lock:
            transition()
            self._needs_update = True
            if self._is_updating:  # A finaliser or a log handler has come back in.
                return
            try:
                self._is_updating = True
                while self._needs_update:
                    self._needs_update = False
                    profiler_thread.stop_due_on_this_thread()
                    self.sessions.update(self.current, self.role.subscriber)
            finally:
                self._is_updating = False
                self._publish()

    def _change_step(self, transition: Callable[[], None]) -> None:
        """As `_change`. But most steps change nothing else, and only the session has to follow."""
        with self.lock:
            window = self.current
            before = window and window.outline()
            transition()
            is_busy = self._is_updating or self.paths.must_poll
            if is_busy or window is None or window.outline() != before or window.backend.has_news():
                self._change(do_nothing)
                return
            try:
                self._is_updating = True
                self.sessions.follow_step(window)
            finally:
                self._is_updating = False
                self.paths.forget_step()
                if self._needs_update:
                    self._change(do_nothing)

    def _publish(self) -> None:
        """Make the state known to annotations, to workers, and to the interpreter's exit."""
        window, session = self.current, self.sessions.current
        self.paths.update(window, session, self.role.subscriber)
        self.role.publish(window)
        if (session or (window and window.is_on)) and self._exit_handler_pid != os.getpid():
            self._exit_handler_pid = os.getpid()
            atexit.register(self.at_exit)

    # The life of the process

    def at_exit(self) -> None:
        if self.sessions.current is not None:
            self.sessions.current.is_exiting = True
        self.sessions.note_error(failure.uncaught_exception())
        closing.end_early(lambda session: True)

        def finish() -> None:
            if self.current is not None:
                if not (self.role.is_worker or self.sessions.any_window_opened):
                    self.current.warn_if_never_opened()
                self.current.close()
            self.role.leave_parent()

        with self.lock:
            self._change(finish)
            self._requests.profiler_closed(is_last=True)
        self.role.remove_file()

    def after_fork_in_child(self) -> None:
        """Another thread may have held the lock, or been in the middle of an update."""
        stack.forget_after_fork()
        fallbacks.forget_names_after_fork()
        profiler_thread.stop_all_in_forked_child()
        if self.sessions.current is not None:
            self.sessions.current.forget_after_fork()
        if self.current is not None:
            self.current.restart()
        self._begin_process(self.role.of_forked_child())


WINDOWS = Windows(workers.subscribe_if_spawned())

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: WINDOWS.role.before_fork(WINDOWS.current),
        after_in_child=WINDOWS.after_fork_in_child,
    )
