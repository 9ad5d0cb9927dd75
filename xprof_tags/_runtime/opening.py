"""Opens a session, for a process's own window or for a worker's parent."""

from __future__ import annotations

import os
import threading
from functools import partial

from xprof_tags._base import environment, log, run_journal
from xprof_tags._base.stack import thread
from xprof_tags._nvtx.emitters import Emitters
from xprof_tags._runtime import device
from xprof_tags._runtime.device import StartRule
from xprof_tags._runtime.session import Session
from xprof_tags._runtime.window import Window
from xprof_tags._runtime.workers import Plan, WindowSubscriber
from xprof_tags._settings import registry
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.files import WrittenFiles


def open_session(window: Window, rule: StartRule, lock: threading.RLock) -> Session:
    emitters, rank = window.backend.decide(), window.backend.rank()
    log.info(f"The window opens{window.at_step()}, with the {emitters.backend.name} backend.")
    run_journal.note(run_journal.OPENED, rank)
    context = RecorderContext(
        folder=window.recording_settings.output_dir,
        files=window.files,
        backend=emitters.backend,
        rank=rank,
        lock=lock,
        training_thread=window.training_thread,
        uses_gpu=partial(device.uses_gpu, emitters.backend),
    )
    return Session(window.recording_settings, emitters, context, rule)


def open_worker_session(plan: Plan, subscriber: WindowSubscriber, lock: threading.RLock) -> Session:
    emitters = Emitters(registry.auto(), in_worker=True)
    context = RecorderContext(
        folder=plan.output_dir,
        files=WrittenFiles(plan.owner),
        backend=emitters.backend,
        rank=plan.rank,
        lock=lock,
        training_thread=thread.id,
        uses_gpu=lambda: False,
        worker_clock=subscriber.make_clock(),
    )
    return Session(subscriber.adapt_to_nsys(plan).settings(), emitters, context, StartRule.NOT_YET)


def cuda_profiler_rule(window: Window, *, script_starts_it: bool) -> StartRule:
    if window.opened_by_range and script_starts_it:
        return StartRule.NOT_YET
    if window.opened_by_range and window.last_step is None:
        # A range may come before the script has chosen its GPU, or before its own start.
        return StartRule.ONCE_CUDA_IS_UP if window.settings.enabled else StartRule.NOT_YET
    tool_may_wait = environment.tool_attached() and run_journal.NSYS_VARIABLE not in os.environ
    return StartRule.AT_ONCE if tool_may_wait else StartRule.ONCE_CUDA_IS_UP
