"""Starts and stops another profiler on the training thread, whichever thread moves the window.

These profilers follow the thread that starts them, so they wait for the training thread. torch's
crashes the process if another thread stops it, or if its thread ends while it runs. So when another
thread closes the window, the profiler runs on until its own thread next calls the library, or ends.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence

from xprof_tags._base import patching
from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread
from xprof_tags.backend import Unavailable
from xprof_tags.recorders.base import OpenRange, Recorder, RecorderContext, warn_of_failure

#: How long a thread that starts the program's own profiler waits for ours to stop.
_HANDOVER_TIMEOUT_S = 5.0

#: The profilers that are running in this process.
_running: list[ProfilerRecorder] = []


class ProfilerRecorder(Recorder):
    """A recorder that runs another profiler. Subclasses implement the three `_profiler` methods."""

    def __init__(
        self,
        name: str,
        context: RecorderContext,
        *,
        thread_local: bool,
        entry_points: Sequence[tuple[object, str]] = (),
    ) -> None:
        self.context = context
        #: The id of the thread that started the profiler, or None if it hasn't started.
        self.thread_id: int | None = None
        self.must_stop = False
        self._name = name
        self._thread_local = thread_local
        self._entry_points = entry_points
        self._undo_patches: list[Callable[[], None]] = []
        self._stopped = threading.Event()
        self.update_on_this_thread()

    def _start_profiler(self) -> None:
        raise NotImplementedError

    def _stop_profiler(self) -> None:
        """Stop the profiler, and write its file."""
        raise NotImplementedError

    def _stop_profiler_in_forked_child(self) -> None:
        raise NotImplementedError

    def update_on_this_thread(self) -> bool:
        """Start or stop the profiler if that is due. Returns whether it follows this thread."""
        if self.thread_id is None and thread.id == self.context.training_thread:
            self._start()
        if thread.id != self.thread_id:
            return False
        if self.must_stop:
            self._stop()
        return not self.must_stop

    def begin(self, tag: Tag, step: int | None) -> object:
        return self.update_on_this_thread()

    def begin_step(self, step: int) -> None:
        if self.thread_id is None:
            self._start()
        self.update_on_this_thread()

    def close(self, open_ranges: Sequence[OpenRange]) -> None:
        if self.thread_id is None and not self.must_stop:
            why = "the training thread didn't enter the window. Report steps from that thread"
            self.give_up(Unavailable(why))
        self._request_stop()

    def give_up(self, error: Exception) -> None:
        warn_of_failure(self._name, self.context, error)
        self._request_stop()

    def _start(self) -> None:
        with self.context.lock:
            if self.must_stop or self.thread_id is not None:
                return
            self.thread_id = thread.id
            try:
                self._start_profiler()
                _running.append(self)
                if self._thread_local and threading.current_thread() is not threading.main_thread():
                    _thread_exit.watch()
                for owner, name in self._entry_points:
                    self._undo_patches.append(patching.wrap(owner, name, before=self._hand_over))
            except Exception as error:
                self.give_up(error)

    def _request_stop(self) -> None:
        self.must_stop = True
        if not self._thread_local or thread.id == self.thread_id:
            self._stop()

    def _stop(self) -> None:
        with self.context.lock:
            if self not in _running:
                return
            self._unregister()
            try:
                self._stop_profiler()
            except Exception as error:
                warn_of_failure(self._name, self.context, error)
            finally:
                self._stopped.set()

    def _unregister(self) -> None:
        self.must_stop = True
        _running.remove(self)
        while self._undo_patches:
            self._undo_patches.pop()()

    def _hand_over(self) -> None:
        """The program is starting its own profiler. Two at once would fail, or crash."""
        self.give_up(Unavailable("the program has started its own profiler"))
        self._stopped.wait(_HANDOVER_TIMEOUT_S)


class BackendProfilerRecorder(ProfilerRecorder):
    """A `ProfilerRecorder` for the framework's own profiler, which its backend describes."""

    def __init__(self, name: str, context: RecorderContext) -> None:
        super().__init__(
            name,
            context,
            thread_local=context.backend.profiler_is_thread_local,
            entry_points=context.backend.profiler_entry_points(),
        )


def any_stop_is_due() -> bool:
    """Whether a profiler is waiting for its thread to stop it."""
    return any(recorder.must_stop for recorder in _running)


def stop_due_on_this_thread() -> None:
    for recorder in _running[::-1]:
        recorder.update_on_this_thread()


def stop_all_in_forked_child() -> None:
    """A child that kept a profiler running would collect events without limit."""
    for recorder in _running[::-1]:
        recorder._unregister()
        try:
            recorder._stop_profiler_in_forked_child()
        except Exception as error:
            warn_of_failure(recorder._name, recorder.context, error)


class _StopsProfilersWhenDeleted:
    """Lives in a thread's local storage, which Python deletes on that thread as it ends."""

    def __init__(self) -> None:
        self._thread_id = thread.id
        self._get_thread_id = threading.get_native_id  # Globals may be gone at shutdown.

    def __del__(self) -> None:
        if self._get_thread_id() == self._thread_id:  # not at a fork, nor at shutdown
            for recorder in _running[::-1]:
                if recorder.thread_id == self._thread_id and recorder._thread_local:
                    recorder._stop()


class _ThreadExit(threading.local):
    def watch(self) -> None:
        if not hasattr(self, "watcher"):
            self.watcher = _StopsProfilersWhenDeleted()


_thread_exit = _ThreadExit()
