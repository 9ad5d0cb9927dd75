"""Keeps a session open while the process's own window is, or in a worker its parent's."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from functools import partial

from xprof_tags._base import environment, log, run_journal
from xprof_tags._base.stack import thread
from xprof_tags._nvtx.emitters import Emitters
from xprof_tags._runtime import device
from xprof_tags._runtime.device import StartRule
from xprof_tags._runtime.session import Listener, Session
from xprof_tags._runtime.window import State, Step, Window
from xprof_tags._runtime.workers import Plan, WindowSubscriber
from xprof_tags._settings import registry
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.files import WrittenFiles
from xprof_tags.recorders.slowest_steps import SlowestSteps


class Sessions:
    def __init__(
        self, lock: threading.RLock, publish: Callable[[], None], recheck: Callable[[], None]
    ) -> None:
        """`publish` makes `current` known to annotations. `recheck` has `update` called again."""
        self.current: Session | None = None
        self.listeners: tuple[Listener, ...] = ()
        self.any_window_opened = False
        self._lock, self._publish, self._recheck = lock, publish, recheck
        #: The window, or in a worker the parent's plan, that `current` was opened for.
        self._opened_for: Window | Plan | None = None
        self._last_step_seen: Step | None = None

    def update(self, window: Window | None, subscriber: WindowSubscriber | None) -> None:
        wanted: Window | Plan | None = window if window and window.state is State.OPEN else None
        if subscriber is not None and subscriber.parent_has_profiler:
            wanted = subscriber.plan
        if self.current is not None and wanted is not self._opened_for:
            self._close(self.current)
        if wanted is not None:
            if self.current is None:
                self.current, self._opened_for = self._open(wanted, subscriber), wanted
            self.current.set_listeners(self.listeners)
        if window is not None and subscriber is None:
            if self.current is not None:
                if (emitters := window.backend.decide()) is not self.current.emitters:
                    self.current.use(emitters)
                self.current.set_cuda_profiler_rule(_cuda_profiler_rule(window))
            self.follow_step(window)

    def follow_step(self, window: Window) -> None:
        was_under_way, self._last_step_seen = window.step is self._last_step_seen, window.step
        if self.current is not None:
            self.current.follow_step(window.step, is_under_way=was_under_way)

    def _open(self, wanted: Window | Plan, subscriber: WindowSubscriber | None) -> Session:
        if subscriber is not None:
            plan = wanted if isinstance(wanted, Plan) else Plan.of(wanted)
            return _open_for_worker(plan, subscriber, self._lock)
        assert isinstance(wanted, Window)
        self.any_window_opened = True
        session = _open_for_window(wanted, self._lock)
        session.recheck_backend = self._recheck
        return session

    def _close(self, session: Session) -> None:
        opened_for, self.current, self._opened_for = self._opened_for, None, None
        self._publish()  # first, so that other threads and workers begin no more ranges
        session.close()
        if isinstance(opened_for, Window):
            log.info(f"The window closes{opened_for.at_step()}.")
            run_journal.note(run_journal.SHUT)

    def files_of(self, window: Window) -> list[str]:
        """The window's files. If it is open, its trace is first brought up to date."""
        with self._lock:
            if window is self._opened_for and self.current and self.current.recorder:
                self.current.recorder.flush()
        return window.files.paths()

    def note_error(self, error: BaseException | None) -> None:
        if error is None or isinstance(error, GeneratorExit):
            return
        is_clean_exit = isinstance(error, SystemExit) and not error.code
        if not is_clean_exit and (session := self.current) is not None:
            session.error_ends_run(error)


def _open_for_window(window: Window, lock: threading.RLock) -> Session:
    emitters, rank = window.backend.decide(), window.backend.rank()
    log.info(f"The window opens{window.at_step()}, with the {emitters.backend.name} backend.")
    run_journal.note(run_journal.OPENED, rank)
    context = RecorderContext(
        folder=window.recording_settings.output_dir,
        files=window.files,
        backend=emitters.backend,
        rank=rank,
        run=window.describe_run(),
        lock=lock,
        training_thread=window.training_thread,
        uses_gpu=partial(device.uses_gpu, emitters.backend),
        stores_source=window.settings.lines,
        subscriptions=window.subscriptions,
        is_bounded=window.is_bounded,
        slowest_steps=window.slowest_steps,
    )
    return Session(window.recording_settings, emitters, context, _cuda_profiler_rule(window))


def _open_for_worker(plan: Plan, subscriber: WindowSubscriber, lock: threading.RLock) -> Session:
    emitters = Emitters(registry.auto(), in_worker=True)
    context = RecorderContext(
        folder=plan.output_dir,
        files=WrittenFiles(plan.owner),
        backend=emitters.backend,
        rank=plan.rank,
        run=plan.run,
        lock=lock,
        training_thread=thread.id,
        uses_gpu=lambda: False,
        stores_source=False,
        subscriptions=[],
        is_bounded=plan.is_bounded,
        slowest_steps=SlowestSteps([subscriber.page]),
        worker_clock=subscriber.make_clock(),
    )
    return Session(subscriber.adapt_to_nsys(plan).settings(), emitters, context, StartRule.NOT_YET)


def _cuda_profiler_rule(window: Window) -> StartRule:
    if window.opened_by_range and window.is_default and environment.script_starts_cuda_profiler():
        return StartRule.NOT_YET
    if window.opened_by_range and window.last_step is None:
        # A range may come before the script has chosen its GPU, or before its own start.
        return StartRule.ONCE_CUDA_IS_UP if window.settings.enabled else StartRule.NOT_YET
    tool_may_wait = environment.tool_attached() and run_journal.NSYS_VARIABLE not in os.environ
    return StartRule.AT_ONCE if tool_may_wait else StartRule.ONCE_CUDA_IS_UP
