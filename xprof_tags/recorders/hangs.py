"""Writes down where a process stands when its steps have stopped. It never stops the job.

It is a thread, because a signal's handler doesn't run inside a blocked collective, and the timed
dump of `faulthandler` can crash a process.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from xprof_tags._base import launch, log, names, stack
from xprof_tags._base.names import Tag
from xprof_tags.recorders import trace_lines
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.known_code import describe_code

#: A process hangs if no step has ended for this long, and for this many mean steps.
MIN_WAIT_S, _MIN_STEPS = 60.0, 20
#: The wait must also be this many times the longest that has ended, such as an evaluation.
_MIN_RATIO_TO_LONGEST = 3
_MOST_THREADS, _MOST_FRAMES = 32, 64


class _Place(NamedTuple):
    """The step that is running, or else the last one, and its thread."""

    step: int
    is_running: bool
    native_id: int
    ident: int


class HangWatch:
    """The training thread tells it of each step."""

    def __init__(
        self,
        context: RecorderContext,
        open_ranges: Callable[[int], list[tuple[Tag, int]]],
        write: Callable[[str], None],
    ) -> None:
        self._context, self._open_ranges, self._write = context, open_ranges, write
        self._began_at = self._last_end = time.monotonic()
        self._count, self._longest_s = 0, 0.0
        self._place: _Place | None = None
        self._is_over = threading.Event()
        threading.Thread(target=self._watch, name="xprof_tags hang watch", daemon=True).start()

    def begin_step(self, number: int) -> None:
        self._place = _Place(number, True, stack.thread.id, threading.get_ident())

    def end_step(self) -> None:
        now = time.monotonic()
        if self._count:  # The first step may have compiled.
            self._longest_s = max(self._longest_s, now - self._last_end)
        else:
            self._began_at = now
        self._count, self._last_end = self._count + 1, now
        if (place := self._place) is not None:
            self._place = _Place(place.step, False, place.native_id, place.ident)

    def stop(self) -> None:
        self._is_over.set()

    def _watch(self) -> None:
        reported_at = None
        try:
            while not self._is_over.wait(MIN_WAIT_S / 20):
                if self._last_end != reported_at and self._is_stuck():
                    reported_at = self._last_end
                    self._report()
        except Exception as error:
            log.warn_once("hang watch", f"Hangs can't be watched for ({log.cause(error)}).")

    def _is_stuck(self) -> bool:
        if self._place is None or (not self._place.is_running and _is_interactive()):
            return False
        mean_s = (self._last_end - self._began_at) / max(self._count - 1, 1)
        limit_s = max(MIN_WAIT_S, _MIN_STEPS * mean_s, _MIN_RATIO_TO_LONGEST * self._longest_s)
        return time.monotonic() - self._last_end >= limit_s

    def _report(self) -> None:
        assert self._place is not None
        number, is_running, thread_id, ident = self._place
        now, waited_s = time.perf_counter_ns(), time.monotonic() - self._last_end
        facts = {
            "at_ns": now,
            "waited_ns": round(waited_s * 1e9),
            "step": number,
            "in_step": is_running,
            "tags": [
                {"name": tag.name, "open_ns": now - start}
                for tag, start in self._open_ranges(thread_id)
            ],
            **_describe_threads(ident, self._context),
        }
        self._write(trace_lines.metadata_line(names.HANG, facts, thread_id))
        log.warn_once(
            "hang",
            f"No step has ended for {waited_s:.0f} s, {'in' if is_running else 'after'} step "
            f"{number}. The job isn't stopped. To see where it stands, run: xprof-tags report "
            f"{self._context.folder}",
        )


def _is_interactive() -> bool:
    return hasattr(sys, "ps1") or "ipykernel" in sys.modules


def _describe_threads(training_ident: int, context: RecorderContext) -> dict[str, object]:
    from xprof_tags.recorders.sampler import source_text
    from xprof_tags.recorders.sampler.stacks import Code
    from xprof_tags.recorders.sampler.user_lines import Chooser

    chooser, facts = Chooser(*describe_code(context.backend)), dict[str, object]()

    def frames_of(frame: FrameType | None) -> list[tuple[Code, int]]:
        frames = []
        while frame is not None:
            own = frame.f_code
            name = getattr(own, "co_qualname", own.co_name)
            frames.append(
                (Code(own.co_filename, name, own.co_firstlineno, own.co_linetable), frame.f_lasti)
            )
            frame = frame.f_back
        return frames

    def place(code: Code, line: int) -> dict[str, object]:
        return {"file": chooser.file_of(code), "line": line, "function": chooser.name_of(code)}

    stacks = {ident: frames_of(frame) for ident, frame in sys._current_frames().items()}
    del stacks[threading.get_ident()]
    if choice := chooser.choose(stacks.get(training_ident, ()), only_loader=False):
        (own, line), facts["call"], *_ = choice
        source = (
            source_text.of_file(own.file, line, launch.STARTED_AT)
            if context.stores_source
            else None
        )
        facts["line"] = {**place(own, line), "source": source}
    thread_names = {each.ident: each.name for each in threading.enumerate()}
    facts["threads"] = [
        {
            "name": thread_names.get(ident, str(ident)),
            "stack": [place(own, own.line_at(at)) for own, at in stacks[ident][:_MOST_FRAMES]],
        }
        for ident in sorted(stacks, key=lambda each: each != training_ident)[:_MOST_THREADS]
    ]
    return facts
