"""The router, which owns the process's current window and hands out the ranges that suit it."""

from __future__ import annotations

import atexit
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from xprof_tags._base import environment, locking, log, names, run_journal, stack
from xprof_tags._base.pickling import stored_in_pickles
from xprof_tags._nvtx import fallbacks
from xprof_tags._nvtx.emitter import do_nothing
from xprof_tags._runtime import closing, device, nsys_trigger, opening, range_cache, workers
from xprof_tags._runtime.device import StartRule
from xprof_tags._runtime.ranges import Color, DeferredRange, LiveRange, LiveTag, Range
from xprof_tags._runtime.session import Listener, Session
from xprof_tags._runtime.window import ANY_STEP, State, Step, Window, parse_step
from xprof_tags._runtime.workers import Plan, WindowPublisher, WindowSubscriber
from xprof_tags._settings import config, registry
from xprof_tags._settings.config import Settings
from xprof_tags.recorders import profiler_thread

if TYPE_CHECKING:
    from xprof_tags._runtime.capture.responder import Responder

#: How long the finaliser of a `steps()` generator waits for the lock.
_FINALISER_TIMEOUT_S = 1.0
_YES, _NO = (1,), (0,)
_NO_STEP = object()


@stored_in_pickles
class Router:
    """Sends annotations to the current window.

    Every change of state goes through `_change`, which holds the lock, makes the change, and then
    brings the session, the workers and the attributes below into line with it. Annotations read
    those attributes without the lock.

    Attributes:
        may_record: Its first item is 0 if a range certainly wouldn't be recorded. It is a sequence
            so that, in a worker, it can be the page that the parent writes to.
        idle_ranges: The cached ranges that record nothing, by `range_cache.key_for`.
        ready_ranges: The cached ranges to use if `may_record`. It is empty whenever `range` has
            something to check first.
        follows_tags: Whether the step of a `profile_tag` may move the window.
        last_tag_step: The step that last did so, which needn't be looked at again.
    """

    #: Are called after each change of state. The modules of `_annotate` add theirs on import.
    observers: ClassVar[list[Callable[[Router], None]]] = []

    may_record: tuple[int] | workers.Page
    last_tag_step: object
    #: A step that is known to be within the bounds, and the start of its tags' names.
    _checked_step: tuple[object, str]

    def __init__(self, subscriber: WindowSubscriber | None = None) -> None:
        self.window: Window | None = None
        self.session: Session | None = None
        #: Set by `compat`, whose scripts start the CUDA profiler themselves. A range that opens
        #: the window earlier must not start it.
        self.script_starts_cuda_profiler = False
        self.idle_ranges: dict[Any, Range] = {}
        self._lock = threading.RLock()
        self._listeners: tuple[Listener, ...] = ()
        self._subscriber = subscriber  # Only a worker has one.
        self._publisher: WindowPublisher | None = None
        #: Answers `xprof-tags capture`, from the first step of a window that takes requests.
        self._responder: Responder | None = None
        self._may_answer_requests = True
        #: The window, or in a worker the parent's plan, that `session` was opened for.
        self._session_opened_for: Window | Plan | None = None
        self._last_step_seen: Step | None = None
        self._cache: dict[Any, Range] = {}
        self._step_tags: dict[Any, LiveTag] = {}  # the same, for `profile_tag`
        self._cache_is_for: object = None
        self._is_updating = self._needs_update = False
        self._any_window_opened = False
        self._exit_handler_pid: int | None = None
        self._publish()

    def __reduce__(self) -> str:
        return "ROUTER" if self is ROUTER else "MUTE"

    @property
    def in_worker(self) -> bool:
        return self._subscriber is not None

    def may_be_trainer(self) -> bool:
        return self._subscriber is None or self._subscriber.may_be_trainer()

    def is_or_would_be_on(self) -> bool:
        """Whether profiling is on, or the first range would turn it on. It makes no window."""
        if self.in_worker or self.window is not None:
            return self.in_worker or (self.window is not None and self.window.is_on)
        try:
            enabled = config.resolve({})[0].enabled
        except config.ConfigError as error:
            log.warn_once("implicit", f"{error} Profiling is off.")
            return False
        return environment.tool_attached() if enabled is None else enabled

    # Handing out ranges

    def range(self, name: object, color: Color) -> Range:
        """The range for now. It leaves a window that is READY shut, until the range is entered."""
        if self._must_poll:
            self._poll()
        cache = self._cache  # It is read before `session`, and replaced after it.
        key = range_cache.key_for(name, color)
        found = cache.get(key)
        if found is None:
            if (session := self.session) is not None:
                tag = LiveTag(session, (self, name, color))
                found = LiveRange(tag, None, tag.name)
            elif self._first_use_opens:
                found = DeferredRange(self, name, color)
            else:
                return self.idle_range(name, color)
            range_cache.store(cache, key, found)
        return found

    def range_now(self, name: object, color: Color) -> Range:
        """The range for something that begins now, which opens a window that is READY."""
        if self.ensure_session() is None:
            return self.idle_range(name, color)
        return self.range(name, color)

    def idle_range(self, name: object, color: Color) -> Range:
        key = range_cache.key_for(name, color)
        found = self.idle_ranges.get(key)
        if found is None:
            found = Range((self, name, color))
            range_cache.store(self.idle_ranges, key, found)
        return found

    def ensure_session(self) -> Session | None:
        """The open session, if there is one or if this use opens the window."""
        if self._must_poll:
            self._poll()
        if self._first_use_opens:
            self._change(self.current_window().first_use)
        return self.session

    def profile_tag(self, step: Any, name: object, color: Color) -> Range:
        # A step has several tags, and only its first needs the checks below.
        checked_step, prefix = self._checked_step
        is_usual = step is checked_step and color is None and type(name) is str
        if is_usual and (tag := self._step_tags.get(name)) is not None:
            return LiveRange(tag, step, prefix + tag.name)

        number = parse_step(step)
        if number is None:
            return self.range_now(f"Iter-{names.text(step)}-{names.text(name)}", color)
        if self.follows_tags and number is not self.last_tag_step:
            self._move_window_for_tag(number)
        self.ensure_session()
        cache, session, (low, high) = self._step_tags, self.session, self._tag_bounds
        if session is None or not low <= number < high:
            return self.idle_range(name, color)
        key = range_cache.key_for(name, color)
        if (tag := cache.get(key)) is None:
            range_cache.store(cache, key, tag := LiveTag(session, (self, name, color)))
        prefix = f"Iter-{number}-"
        if not self._must_poll:
            self._checked_step = (number, prefix)
        return LiveRange(tag, number, prefix + tag.name)

    def _move_window_for_tag(self, number: int) -> None:
        window, subscriber = self.current_window(), self._subscriber
        if window.follows_tags and (subscriber is None or subscriber.may_be_trainer()):
            self.begin_step(window, number, from_tag=True)
        self.last_tag_step = number

    def _poll(self) -> None:
        """Act on what has changed outside this thread."""
        if self._subscriber is not None and self._subscriber.has_news():
            self._change(self._subscriber.read)
        if self._profiler_must_stop:
            profiler_thread.stop_due_on_this_thread()
            if not profiler_thread.any_stop_is_due():
                self._change(do_nothing)

    # Which window is current

    def make_window(self, settings: Settings, backend_origin: str) -> Window:
        """Raises ConfigError if the window is on, and its backend won't load."""
        on = settings.enabled
        if on is None:
            on = environment.tool_attached() or bool(self._listeners)
        if self._listeners and settings.record is None:
            settings = settings._replace(record=())  # `testing.capture()` counts as a tool.
        window = Window(settings, on=on)
        if on:
            window.backend.load_named(backend_origin)
        return window

    def install(self, window: Window) -> bool:
        """Close the current window and replace it, unless it is on and the new one is off."""
        with self._lock:
            if (previous := self.window) is not None:
                if previous.is_on and not window.is_on:
                    return False
                self._change(previous.close)
            self._change(partial(setattr, self, "window", window))
        if window.is_on:
            # A capture may be under way by the time that another thread opens the window.
            device.watch_graph_captures(registry.backends_in_use(with_plugins=False))
            run_journal.note(run_journal.ON)
            log.info(f"Profiling is on, with a window {window.describe()}.")
        return True

    def current_window(self) -> Window:
        """The newest profiler's window, or else one made from the environment. Never raises."""
        with self._lock:
            if (window := self.window) is None:
                try:
                    settings, origins = config.resolve({})
                    window = self.make_window(settings, origins.get("backend", ""))
                except config.ConfigError as error:
                    log.warn_once("implicit", f"{error} Profiling is off.")
                    window = Window(Settings(), on=False)
                window.assume_main_thread_trains()
                self.install(window)
            return window

    @contextmanager
    def listening(self, listener: Listener) -> Iterator[None]:
        """Tell `listener` of every range. Profiling is on meanwhile, as if a tool were attached."""
        before = self.window
        was_on = before is not None and before.is_on

        def attach() -> None:
            self._listeners += (listener,)
            if before is not None and before.state is State.OFF and before.settings.enabled is None:
                before.turn_on()
            elif not was_on:
                self.window = Window(Settings(record=()), on=True)

        def detach() -> None:
            self._listeners = tuple(each for each in self._listeners if each is not listener)
            if not was_on and self.window is not None and not self.window.settings.enabled:
                self.window.turn_off()
                self.window = None if before is None or before.state is State.CLOSED else before

        self._change(attach)
        try:
            yield
        finally:
            self._change(detach)

    def files_of(self, window: Window) -> list[str]:
        """The window's files. If it is open, its trace is first brought up to date."""
        with self._lock:
            if window is self._session_opened_for and self.session and self.session.recorder:
                self.session.recorder.flush()
        return window.files.paths()

    # Moving a window. One that is off, or has been replaced, ignores these.

    def begin_step(self, window: Window, number: int, *, from_tag: bool = False) -> Step | None:
        if not window.is_on:
            return None
        if stack.thread.stack:
            self._close_abandoned_ranges(from_tag)
        self._become_trainer()
        transition = partial(window.begin_step, number, from_tag=from_tag)
        if window.takes_requests:
            self._begin_step_on_request(window, number, transition)
        else:
            self._change(transition)
        if window.state is not State.EXCLUDED:
            nsys_trigger.announce(os.getpid())
        return window.step

    def end_step(self, window: Window, step: Step | None, *, discard: bool = False) -> None:
        """This may be called by the garbage collector, so it gives up if the lock stays taken."""
        if step is not None and step is window.step:
            transition = partial(window.end_step, step, discard=discard)
            action = partial(self._change, transition)
            locking.call_if_acquired(self._lock, _FINALISER_TIMEOUT_S, action)

    def start(self, window: Window) -> None:
        if window.is_on:
            self._become_trainer()
            self._change(window.start)

    def stop(self, window: Window) -> None:
        if window.is_on:
            self._change(window.stop)

    def close(self, window: Window, error: BaseException | None = None) -> None:
        """`error` is the exception that is ending the run, if there is one."""
        if window.is_on:
            self._note_error(error)
            closing.end_early(lambda session: session.settings is window.recording_settings)
            if not self.in_worker:
                window.warn_if_never_opened()
            self._change(window.close)
            self._tell_responder_of_close(is_last=False)

    def _note_error(self, error: BaseException | None) -> None:
        if error is None or isinstance(error, GeneratorExit):
            return
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        if not is_clean_exit and (session := self.session) is not None:
            session.error_ends_run(error)

    def _close_abandoned_ranges(self, from_tag: bool) -> None:
        range_cache.evict_open_ranges(self._cache)
        # A tag may begin a step inside a layer's call, whose closing hook is still to come.
        closing.close_abandoned(include_hooks=not from_tag)

    def _become_trainer(self) -> None:
        """A child process that moves a window is a rank, and stops following its parent."""
        if self._subscriber is not None:
            self._may_answer_requests = self._subscriber.may_be_trainer()
            self._change(partial(setattr, self, "_subscriber", None))
            # A forked `multiprocessing` child leaves through `os._exit`, which skips `atexit`.
            if (util := sys.modules.get("multiprocessing.util")) is not None:
                util.Finalize(None, self.at_exit, exitpriority=0)

    # Requests from `xprof-tags capture`

    def _begin_step_on_request(
        self, window: Window, number: int, begin_step: Callable[[], None]
    ) -> None:
        with self._lock:
            if window.is_running(number) or (responder := self._responder_for(window)) is None:
                self._change(begin_step)
                return
            if is_due := responder.count_step(number):
                # The last step ends first, so that the time for the files is in no step.
                self._change(partial(window.end_step, window.step, discard=False))
                responder.update()
            if window.capture is not responder.capture:
                self._change(partial(window.set_capture, responder.capture))
            if is_due:  # This comes last, so that the files of a capture that is done are whole.
                responder.write_status()
            self._change(begin_step)
            responder.running_step = window.step

    def _responder_for(self, window: Window) -> Responder | None:
        if not self._may_answer_requests:
            log.warn_once(
                "capture in child",
                "This process reports steps, but it is a daemon or its parent reports steps too. "
                "It is taken for a worker, and doesn't answer `xprof-tags capture`.",
            )
        elif self._responder is None or self._responder.folder != window.settings.output_dir:
            from xprof_tags._runtime.capture.responder import Responder  # Few jobs need it.

            self._tell_responder_of_close(is_last=True)
            self._responder = Responder(window)
        return self._responder

    def _tell_responder_of_close(self, *, is_last: bool) -> None:
        with self._lock:
            if (responder := self._responder) is not None:
                self._responder = None if is_last else responder
                responder.profiler_closed(is_last=is_last)

    # Keeping all else in line with the window

    def _change(self, transition: Callable[[], None]) -> None:
        with self._lock:
            transition()
            self._needs_update = True
            if self._is_updating:  # A finaliser or a log handler has come back in.
                return
            try:
                self._is_updating = True
                while self._needs_update:
                    self._needs_update = False
                    self._update_session()
            finally:
                self._is_updating = False
                self._publish()
            for observer in self.observers:
                observer(self)

    def _update_session(self) -> None:
        profiler_thread.stop_due_on_this_thread()
        window, wanted = self.window, self._what_to_record()
        step = window.step if window else None
        was_under_way, self._last_step_seen = step is self._last_step_seen, step
        if self.session is not None and wanted is not self._session_opened_for:
            self._close_session(self.session)
        if wanted is None:
            return
        if self.session is None:
            self.session, self._session_opened_for = self._open_session(wanted), wanted
        session = self.session
        session.set_listeners(self._listeners)
        if window is not None and not self.in_worker:
            if (emitters := window.backend.decide()) is not session.emitters:
                session.use(emitters)
            session.set_cuda_profiler_rule(self._cuda_profiler_rule(window))
            session.follow_step(step, is_under_way=was_under_way)

    def _what_to_record(self) -> Window | Plan | None:
        if self._subscriber is not None and self._subscriber.parent_has_profiler:
            return self._subscriber.plan
        return self.window if self.window and self.window.state is State.OPEN else None

    def _open_session(self, wanted: Window | Plan) -> Session:
        if self._subscriber is not None:
            plan = wanted if isinstance(wanted, Plan) else Plan.of(wanted)
            return opening.open_worker_session(plan, self._subscriber, self._lock)
        assert isinstance(wanted, Window)
        self._any_window_opened = True
        session = opening.open_session(wanted, self._cuda_profiler_rule(wanted), self._lock)
        session.recheck_backend = partial(self._change, do_nothing)
        return session

    def _cuda_profiler_rule(self, window: Window) -> StartRule:
        return opening.cuda_profiler_rule(window, script_starts_it=self.script_starts_cuda_profiler)

    def _close_session(self, session: Session) -> None:
        opened_for, self.session, self._session_opened_for = self._session_opened_for, None, None
        self._publish()  # first, so that other threads and workers begin no more ranges
        session.close()
        if isinstance(opened_for, Window):
            log.info(f"The window closes{opened_for.at_step()}.")

    def _publish(self) -> None:
        """Make the state known to annotations, to workers, and to the interpreter's exit."""
        self._update_fast_paths()
        is_on = self.window is not None and self.window.is_on
        if is_on and not self.in_worker and self._publisher is None:
            self._publisher = WindowPublisher()
        if self._publisher is not None:
            self._publisher.publish(self.window)
        if (is_on or self.session is not None) and self._exit_handler_pid != os.getpid():
            self._exit_handler_pid = os.getpid()
            atexit.register(self.at_exit)

    def _update_fast_paths(self) -> None:
        """Derive the attributes that annotations read."""
        window, session, subscriber = self.window, self.session, self._subscriber
        follows_parent = subscriber is not None and subscriber.parent_has_profiler
        is_ready = window is None or window.state is State.READY
        self._first_use_opens = is_ready and not follows_parent
        self._profiler_must_stop = profiler_thread.any_stop_is_due()
        self._must_poll = subscriber is not None or self._profiler_must_stop
        self._tag_bounds = window.bounds if window and subscriber is None else ANY_STEP

        cache_is_for = (session, session and session.emitters, self._first_use_opens)
        if cache_is_for != self._cache_is_for:
            self._cache, self._step_tags, self._cache_is_for = {}, {}, cache_is_for
        self.ready_ranges = {} if self._must_poll else self._cache
        self.follows_tags = window is None or window.follows_tags
        self.last_tag_step = _NO_STEP
        self._checked_step = (_NO_STEP, "")
        if session is not None or self._first_use_opens or self._profiler_must_stop:
            self.may_record = _YES
        else:
            self.may_record = _NO if subscriber is None else subscriber.page

    # The life of the process

    def at_exit(self) -> None:
        if self.session is not None:
            self.session.is_exiting = True
        # Python keeps an uncaught exception here. At a prompt or in pytest, it ended nothing.
        if not hasattr(sys, "ps1") and "pytest" not in sys.modules:
            self._note_error(getattr(sys, "last_value", None))
        closing.end_early(lambda session: True)

        def finish() -> None:
            if self.window is not None:
                if not (self.in_worker or self._any_window_opened):
                    self.window.warn_if_never_opened()
                self.window.close()
            self._subscriber = None

        self._change(finish)
        self._tell_responder_of_close(is_last=True)
        if self._publisher is not None:
            self._publisher.remove_file()

    def before_fork(self) -> None:
        # The page is needed even with no profiler, because a pool is often made before it.
        if self._publisher is None and not self.in_worker:
            self._publisher = WindowPublisher()
        if self.window is not None and self.window.is_on:
            workers.import_before_fork()

    def after_fork_in_child(self) -> None:
        # Another thread may have held the lock, or been in the middle of an update.
        self._lock, self._is_updating = threading.RLock(), False
        stack.forget_after_fork()
        fallbacks.forget_names_after_fork()
        profiler_thread.stop_all_in_forked_child()
        if self.session is not None:
            self.session.forget_after_fork()
        if self.window is not None:
            self.window.restart()
        parent = self._subscriber or self._publisher
        self._subscriber = WindowSubscriber(parent.page, forked=True) if parent else None
        self.session = self._session_opened_for = self._publisher = self._responder = None
        self._listeners = ()
        self._publish()


ROUTER = Router(workers.subscribe_if_spawned())
#: Records nothing. It is for a profiler that is off while another is on.
MUTE = Router()
MUTE.install(Window(Settings(), on=False))

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=ROUTER.before_fork, after_in_child=ROUTER.after_fork_in_child)
