"""Lets worker processes follow their parent's window, through a page of shared memory.

Forked workers inherit an anonymous page. Spawned ones map a small temporary file, whose path is in
an environment variable.
"""

from __future__ import annotations

import mmap
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from time import perf_counter_ns
from typing import NamedTuple

from xprof_tags._base import environment, log, run_journal
from xprof_tags._runtime.window import Window
from xprof_tags._settings import registry
from xprof_tags._settings.config import Settings
from xprof_tags.recorders import slowest_steps

PAGE_VARIABLE = "_XPROF_TAGS_PARENT"

# The layout of a page.
_OPENING = 0  # 0 while the window is shut, else a number that tells this opening from the last
_HAS_PROFILER = 1  # whether the parent has ever had a profiler that was on
_HAS_STEPS = 2  # whether the parent has reported a step
_HAS_WARNED = 3  # whether a worker has warned that nsys drops forked workers
_CLOSED_AT = slice(8, 16)  # when the window last closed
_PLAN = slowest_steps.AREA.stop  # a line of JSON, with the fields of a `Plan`
_SIZE = 32768

Page = mmap.mmap | bytes


class Plan(NamedTuple):
    """What a worker needs to know in order to record."""

    record: tuple[str, ...] | None
    output_dir: str
    auto_color: bool
    rank: int
    #: It goes into the names of the worker's files, so that `Profiler.files` finds them.
    owner: str
    run: dict[str, object]
    is_bounded: bool

    @classmethod
    def of(cls, window: Window) -> Plan:
        settings, rank = window.recording_settings, window.backend.rank()
        owner, run = window.files.owner, window.describe_run()
        record, folder, is_bounded = settings.record, settings.output_dir, window.is_bounded
        return cls(record, folder, settings.auto_color, rank, owner, run, is_bounded)

    def settings(self) -> Settings:
        return Settings(record=self.record, output_dir=self.output_dir, auto_color=self.auto_color)


class WindowPublisher:
    """The parent's side."""

    def __init__(self) -> None:
        self.page = mmap.mmap(-1, _SIZE)
        self._pages = [self.page]  # for forked workers, and then for spawned ones
        self._path_to_remove: str | None = None
        self._descriptor: int | None = None
        self._openings = 0
        self._published: object = None

    def publish(self, window: Window | None) -> None:
        if not self.page[_HAS_PROFILER] and not (window and window.is_on):
            return
        has_steps = window is not None and window.last_step is not None
        if self._published == (current := (window, window and window.state, has_steps)):
            return
        if self._published is None:
            self._add_page_for_spawned_workers()
        self._published = current
        if window is not None:
            window.slowest_steps.pages = self._pages
        was_open, opening, plan = bool(self.page[_OPENING]), 0, b""
        # Workers fetch their first batches before the first step, so a window that is ready counts.
        if window is not None and window.is_open_or_ready():
            import json

            self._openings += not was_open
            opening = 1 + self._openings % 255
            plan = (json.dumps(Plan.of(window)) + "\n").encode()[: _SIZE - _PLAN]
        for page in self._pages:
            page[_PLAN : _PLAN + len(plan)] = plan
            if was_open and not opening:
                page[_CLOSED_AT] = perf_counter_ns().to_bytes(8, "little")
            page[_HAS_STEPS] |= has_steps
            page[_OPENING] = opening
            page[_HAS_PROFILER] = 1

    def _add_page_for_spawned_workers(self) -> None:
        import tempfile

        try:
            descriptor, path = tempfile.mkstemp(prefix="xprof_tags-")
            self._descriptor, self._path_to_remove = descriptor, path
            with open(descriptor, "r+b", closefd=False) as file:
                file.write(bytes(_SIZE))  # On a full disk, a sparse file would mean SIGBUS.
            self._pages.append(mmap.mmap(descriptor, _SIZE))
            os.environ[PAGE_VARIABLE] = path
            # Where /proc gives the open file a second path, it is deleted now. A job that is
            # killed then leaves nothing behind.
            second_path = f"/proc/{os.getpid()}/fd/{descriptor}"
            with suppress(OSError), open(second_path, "rb") as file:
                if os.path.sameopenfile(file.fileno(), descriptor):
                    os.unlink(path)
                    os.environ[PAGE_VARIABLE], self._path_to_remove = second_path, None
        except OSError as error:
            log.warn_once(
                "worker page",
                f"No temporary file can be made ({log.cause(error)}), so spawned workers can't "
                "follow the window. Point TMPDIR at a folder with room.",
            )

    def remove_file(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        with suppress(OSError):
            if descriptor is not None:
                os.close(descriptor)
            if self._path_to_remove:
                os.unlink(self._path_to_remove)


class WindowSubscriber:
    """The worker's side. Its attributes say what it found when it last read the page."""

    def __init__(self, page: Page, *, forked: bool) -> None:
        #: Its first byte is zero while the parent's window is shut.
        self.page = page
        self.opening = 0
        self.parent_has_profiler = bool(page[_HAS_PROFILER])
        #: How to record the parent's window, or None while it is shut.
        self.plan: Plan | None = None
        self._forked = forked

    def has_news(self) -> bool:
        page = self.page
        return page[_OPENING] != self.opening or page[_HAS_PROFILER] != self.parent_has_profiler

    def read(self) -> None:
        self.parent_has_profiler = bool(self.page[_HAS_PROFILER])
        opening = self.page[_OPENING]
        if not opening:
            self.opening, self.plan = 0, None
        elif opening != self.opening:
            import json

            # This fails while the parent is rewriting the plan. The next range reads it again.
            with suppress(ValueError, TypeError):
                self.plan = Plan(*json.loads(self.page[_PLAN : self.page.find(b"\n", _PLAN)]))
                self.opening = opening

    def may_be_main(self) -> bool:
        """Whether a tag's step in this process is a training step, as in a rank from `mp.spawn`."""
        multiprocessing = sys.modules.get("multiprocessing")
        is_daemon = multiprocessing is not None and multiprocessing.current_process().daemon
        return not self.page[_HAS_STEPS] and not is_daemon

    def make_clock(self) -> Callable[[], int]:
        """A clock that stops at the moment when the current opening ends."""
        opening, last_reading = self.opening, 0

        def clock() -> int:
            nonlocal last_reading
            now = perf_counter_ns()
            if not opening or self.page[_OPENING] == opening:
                last_reading = now
                return now
            # A range that began just as the window was closing must not end before its start.
            return max(int.from_bytes(self.page[_CLOSED_AT], "little"), last_reading)

        return clock

    def adapt_to_nsys(self, plan: Plan) -> Plan:
        """nsys misses forked workers. Under `run` they write a trace, and otherwise they warn."""
        if not (self._forked and environment.tool_attached()):
            return plan
        if run_journal.note(run_journal.FORKED) or "trace" in (plan.record or ()):
            return plan._replace(record=("trace",))
        if isinstance(self.page, mmap.mmap) and not self.page[_HAS_WARNED]:
            with suppress(TypeError):  # The page is read-only in the child of a spawned process.
                self.page[_HAS_WARNED] = 1
            log.warn_once(
                "forked",
                "nsys drops the ranges of forked workers. Set XPROF_TAGS_RECORD=trace to keep "
                "them, use `xprof-tags run`, or spawn the workers.",
            )
        return plan


def subscribe_if_spawned() -> WindowSubscriber | None:
    """A subscriber to the parent's window, if `multiprocessing` spawned this process."""
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None:
        return None
    # This is set while a spawned process imports the main module, before it knows its parent.
    is_starting = getattr(multiprocessing.current_process(), "_inheriting", False)
    if not (is_starting or multiprocessing.parent_process()):
        return None
    page: Page = bytes(_PLAN)  # as from a parent with no profiler
    with suppress(KeyError, OSError, ValueError), open(os.environ[PAGE_VARIABLE], "rb") as file:
        page = mmap.mmap(file.fileno(), _SIZE, access=mmap.ACCESS_READ)
    return WindowSubscriber(page, forked=False)


def import_before_fork() -> None:
    """Import what a worker will need.

    A pool forks on its own thread. If another thread were in the middle of one of these imports,
    the child would wait for that module's lock for good.
    """
    modules = ["json", "logging", "resource", "shlex", "socket"]
    modules += [f"xprof_tags.recorders.{name}" for name in ("trace", "device_time", "memory")]
    if environment.tool_attached():
        modules += ["ctypes", "nvtx"]
    for module in modules:
        with suppress(ImportError):
            import_module(module)
    registry.backends_in_use()
