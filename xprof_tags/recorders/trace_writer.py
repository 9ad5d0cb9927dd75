"""Buffers the built-in trace's lines, and writes them with the totals to the window's file."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, cast

from xprof_tags._base import log, names
from xprof_tags.recorders import files, trace_lines, worker_files
from xprof_tags.recorders.base import RecorderContext
from xprof_tags.recorders.thinning import Span
from xprof_tags.recorders.totals import Totals
from xprof_tags.recorders.trace_file import LASTING, TOTALS, LateLine, TraceFile

_THREAD_NAME_LIMIT = 4096
#: The totals are written this often, and after this many bytes. A killed job loses no more of them.
TOTALS_EVERY_NS, TOTALS_EVERY_BYTES = 3_000_000_000, 1_000_000


class TraceWriter:
    """Any thread may add to the lists of lines. The methods need the library's lock."""

    def __init__(self, context: RecorderContext, header: dict[str, object], now: int) -> None:
        self._context, self._header, self._began_at = context, header, now
        self._in_worker = context.worker_clock is not None
        owner = context.files.owner
        stem = files.stem(context.rank, worker_of=owner if self._in_worker else None)
        self.path = files.reserve(context.folder, stem, ".trace.json")
        context.files.add(self.path)
        self.file = TraceFile(self.path, header, now, is_bounded=context.is_bounded)
        self.totals = Totals()
        #: They cost time for each range. A report needs them if it lacks steps, or skips ranks.
        has_many_ranks = cast(int, context.run.get("world_size") or 1) > names.FULL_RANKS
        self.has_totals = (context.is_bounded or has_many_ranks) and not self._in_worker
        title = f"rank {context.rank}" + " worker" * self._in_worker
        self.lines: list[str] = []
        self.late_lines: list[LateLine] = []
        self.add_lasting("process_name", {"name": title})
        #: What all notes have said. The totals repeat it, for a reader that skips to them.
        self.notes: dict[str, object] = {}
        #: When memory last reached a new peak. That block is kept too.
        self.peak_at = 0
        self._named_threads: set[int] = set()
        self._totals_written_at, self._totals_written_after = now, 0
        self._totals_every_bytes = TOTALS_EVERY_BYTES
        self._published_version = 0
        may_prune = self._in_worker and context.is_bounded
        if may_prune and worker_files.prune(context.folder, owner, context.slowest_steps.read()):
            self.add_notes({"thinned": True})
        log.info(f"The trace is {self.path}.")

    def add_lasting(self, name: str, args: object) -> None:
        self.late_lines.append((LASTING, trace_lines.metadata_line(name, args)))

    def add_notes(self, facts: Mapping[str, object]) -> None:
        self.notes = {**self.notes, **facts}
        self.add_lasting(names.NOTES, facts)

    def set_backend(self, name: str) -> None:
        self._header["backend"] = name
        self.add_lasting(names.DOMAIN, self._header)

    def write(self, ranges: list[Any], pid: int) -> None:
        """`ranges` are from the recorder's flat buffer."""
        lines, late_lines = take_all(self.lines), take_all(self.late_lines)
        if self.file.is_open:
            threads = trace_lines.thread_ids(ranges)
            thread_names = "".join(map(self._name_thread, threads - self._named_threads))
            range_lines = trace_lines.range_lines(ranges, pid, threads) if ranges else b""
            # A step's lines come after its ranges, so that a step which is on disk is complete.
            data = b"".join([thread_names.encode(), range_lines, "".join(lines).encode()])
            self.file.write(data, late_lines)

    def _name_thread(self, thread_id: int) -> str:
        if len(self._named_threads) >= _THREAD_NAME_LIMIT:
            self._named_threads.clear()
        self._named_threads.add(thread_id)
        matches = (each.name for each in threading.enumerate() if each.native_id == thread_id)
        name = next(matches, str(thread_id))
        return trace_lines.metadata_line("thread_name", {"name": name}, thread_id)

    def keep_up(self, now: int, catch_up: Callable[[], None], *, in_step: bool) -> None:
        """After `write`, do what is due. `catch_up` brings the totals up to date."""
        if (
            now - self._totals_written_at >= TOTALS_EVERY_NS
            or self.file.written - self._totals_written_after >= self._totals_every_bytes
        ):
            catch_up()
            self.write_totals(now)
        if self._published_version != self.totals.slowest_version:
            self._published_version = self.totals.slowest_version
            self._context.slowest_steps.publish(self.totals.slowest_spans())
        self.file.thin_if_due(now, self._spans_to_keep, in_step=in_step)

    def _spans_to_keep(self) -> list[Span]:
        if self._in_worker:
            return self._context.slowest_steps.read()
        return [(self.peak_at, self.peak_at), *self.totals.slowest_spans()]

    def write_totals(self, now: int) -> None:
        if self.has_totals:
            self.file.write(b"", [(TOTALS, line := self._totals_line(now))])
            self._totals_every_bytes = max(TOTALS_EVERY_BYTES, 10 * len(line))
        self._totals_written_at, self._totals_written_after = now, self.file.written

    def _totals_line(self, now: int) -> str:
        facts = {"start_ns": self._began_at, "end_ns": now, "backend": self._header["backend"]}
        return trace_lines.metadata_line(
            names.TOTALS, {**facts, "notes": self.notes, **self.totals.facts()}
        )

    def write_while_stuck(self, line: str, now: int) -> None:
        """Write a line, after the totals up to the last step. It needs no lock."""
        with suppress(RuntimeError):  # The job has just gone on, and has changed the totals.
            line = (self._totals_line(now) if self.has_totals else "") + line
        self.file.write_without_lock(line.encode())


def take_all(buffer: list[Any]) -> list[Any]:
    """Empty a buffer that other threads may be adding to."""
    taken = buffer[:]
    del buffer[: len(taken)]
    return taken
