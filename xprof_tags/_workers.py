"""Lets worker processes follow their parent's window, through a page of shared memory.

Forked workers inherit an anonymous page. Spawned ones map a small temporary file, whose path
is in the environment. A page holds a state byte, the time at which the window last closed, and
a line of JSON with what a worker needs in order to record.
"""

from __future__ import annotations

import mmap
import os
import sys
import threading
from contextlib import suppress
from importlib import import_module
from time import perf_counter_ns
from typing import TYPE_CHECKING, Any

from xprof_tags import _registry
from xprof_tags._base import environment, log, run_journal
from xprof_tags._config import Settings
from xprof_tags._hooks import Hooks
from xprof_tags._ranges import Color, Range
from xprof_tags._session import Session
from xprof_tags._sources import Source

if TYPE_CHECKING:
    from xprof_tags._router import Router
    from xprof_tags._window import Window

LINK_VARIABLE = "_XPROF_TAGS_PARENT"
# States from `_OPEN` up tell one opening from the next.
_NO_PROFILER, _SHUT, _OPEN = 0, 1, 2
_STATE, _STEPPING, _WARNED, _CLOSED_AT, _PLAN, _SIZE = 0, 1, 2, slice(8, 16), 16, 32768


def _plan(window: Window) -> dict[str, Any]:
    settings = window.settings
    return {
        "record": settings.record,
        "output_dir": settings.output_dir,
        "auto_color": settings.auto_color,
        "rank": window.rank(),
    }


def _is_open(window: Window) -> bool:
    # Workers fetch their first batches before the first step, so a waiting window counts.
    return window.session is not None or (window.waiting and window.rank_wanted())


class Beacon:
    """The parent's side."""

    def __init__(self) -> None:
        self.page = mmap.mmap(-1, _SIZE)
        self._pages = [self.page]
        self._path: str | None = None
        self._descriptor: int | None = None
        self._openings = 0

    def show(self, window: Window) -> None:
        if not window.on and self.page[_STATE] == _NO_PROFILER:
            return
        import json

        if self._path is None:
            self._link()
        state, is_open = self.page[_STATE], _is_open(window)
        closing = state >= _OPEN and not is_open
        if is_open and state < _OPEN:
            self._openings += 1
        plan = (json.dumps(_plan(window)) + "\n").encode()[: _SIZE - _PLAN] if is_open else b""
        for page in self._pages:
            page[_PLAN : _PLAN + len(plan)] = plan
            if closing:
                page[_CLOSED_AT] = perf_counter_ns().to_bytes(8, "little")
            page[_STEPPING] |= window.step is not None
            page[_STATE] = _OPEN + self._openings % (256 - _OPEN) if is_open else _SHUT

    def _link(self) -> None:
        import tempfile

        self._path = ""
        try:
            descriptor, self._path = tempfile.mkstemp(prefix="xprof_tags-")
            self._descriptor = descriptor
            with open(descriptor, "r+b", closefd=False) as file:
                file.write(bytes(_SIZE))  # a sparse file on a full disk would mean SIGBUS
            self._pages.append(mmap.mmap(descriptor, _SIZE))
            os.environ[LINK_VARIABLE] = self._path
            # Where an open file has a second path, a job that is killed leaves nothing behind.
            with (
                suppress(OSError),
                open(link := f"/proc/{os.getpid()}/fd/{descriptor}", "rb") as file,
            ):
                if os.path.sameopenfile(file.fileno(), descriptor):
                    os.unlink(self._path)
                    os.environ[LINK_VARIABLE], self._path = link, ""
        except OSError as error:
            log.warn_once(
                "link",
                f"No temporary file can be made ({log.cause(error)}), so spawned workers can't "
                "follow the window. Point TMPDIR at a folder with room.",
            )

    def unlink(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        with suppress(OSError):
            if descriptor is not None:
                os.close(descriptor)
            if self._path:
                os.unlink(self._path)


def import_ahead() -> None:
    """Before a fork, import what a worker will need.

    A pool forks on its own thread. If another were in the middle of one of these imports, the
    child would wait for that module's lock for good.
    """
    modules = ["json", "logging", "resource", "xprof_tags.recorders.trace"]
    for module in modules + ["ctypes", "nvtx"] * environment.tool_attached():
        with suppress(ImportError):
            import_module(module)
    _registry.imported()


def parent_page() -> mmap.mmap | bytes | None:
    """The page of the process that spawned this one, or None if this one is no worker."""
    processes = sys.modules.get("multiprocessing")
    if processes is None or not (
        processes.parent_process()
        # Set while a spawned process imports the main module, before it knows its parent.
        or getattr(processes.current_process(), "_inheriting", False)
    ):
        return None
    try:
        with open(os.environ[LINK_VARIABLE], "rb") as file:
            return mmap.mmap(file.fileno(), _SIZE, access=mmap.ACCESS_READ)
    except (KeyError, OSError, ValueError):
        return bytes(_PLAN)


class Follower(Source):
    """The worker's side: a source that looks at the parent's page for every range."""

    idle = False

    def __init__(self, router: Router, page: mmap.mmap | bytes, *, forked: bool = False) -> None:
        super().__init__(router)
        self._forked = forked
        self.page = page
        self.session: Session | None = None
        self._seen: int | None = None
        self._lock = threading.RLock()

    def may_train(self) -> bool:
        """Whether a tag's step here is a training step, as in a rank from `mp.spawn`."""
        processes = sys.modules.get("multiprocessing")
        return not self.page[_STEPPING] and not (processes and processes.current_process().daemon)

    def range(self, name: object, color: Color) -> Range:
        return (self.wake() or self.router.shut).range(name, color)

    def wake(self) -> Session | None:
        if self.page[_STATE] != self._seen:
            with self._lock:
                if (state := self.page[_STATE]) != self._seen:
                    self.close()
                    self._follow(state)
        return self.session

    def reconsider(self) -> None:
        """This process's own settings have changed. They count while the parent has none."""
        if self._seen == _NO_PROFILER and self.session is None:
            self._seen = None

    def close(self) -> None:
        session, self.session = self.session, None
        if session is not None:
            session.close()

    def _follow(self, state: int) -> None:
        plan = None
        if state == _NO_PROFILER:
            window = self.router.current_window()
            plan = _plan(window) if _is_open(window) else None
        elif state >= _OPEN:
            import json

            try:
                plan = json.loads(self.page[_PLAN : self.page.find(b"\n", _PLAN)])
            except ValueError:  # The parent is rewriting it: the next range will look again.
                return
        if plan is not None:
            last = 0

            def clock() -> int:
                nonlocal last
                now = perf_counter_ns()
                if self.page[_STATE] == state or state == _NO_PROFILER:
                    last = now
                    return now
                # Never before a range that began as the window was closing.
                return max(int.from_bytes(self.page[_CLOSED_AT], "little"), last)

            rank = plan.pop("rank")
            if self._forked and environment.tool_attached():
                plan["record"] = self._beside_a_tool(plan["record"])
            hooks = Hooks(_registry.auto(), worker=True)
            self.session = Session(self.router, Settings(**plan), hooks, rank, clock)
        self._seen = state

    def _beside_a_tool(self, record: list[str] | None) -> list[str] | None:
        """nsys misses forked workers. `run` makes up for that, and others are told how to."""
        if run_journal.note(run_journal.FORKED) or "trace" in (record or ()):
            return ["trace"]
        if isinstance(self.page, mmap.mmap) and not self.page[_WARNED]:
            with suppress(TypeError):  # It is read-only in the child of a spawned process.
                self.page[_WARNED] = 1
            log.warn_once(
                "forked",
                "nsys drops the ranges of forked workers. Set XPROF_TAGS_RECORD=trace to keep "
                "them, use `xprof-tags run`, or spawn the workers.",
            )
        return record
