"""Reads the built-in trace's samples, collections, recompiles and hangs, in any order."""

from __future__ import annotations

from array import array
from typing import Annotated

import msgspec
import numpy as np

from xprof_tags._base import names
from xprof_tags.analysis.model import Causes, CodeLine, EventTable, Hang, Recompile, Samples, Stack
from xprof_tags.analysis.read.builder import append_rows
from xprof_tags.analysis.read.events import Event, TimedEvents, parse_id

_Number = Annotated[int, msgspec.Meta(ge=-(2**40), le=2**40)]
_Time = Annotated[int, msgspec.Meta(ge=-(2**61), le=2**61)]


class _Place(msgspec.Struct):
    file: str
    line: _Number
    function: str
    source: str | None = None

    def as_line(self) -> CodeLine:
        return CodeLine(self.file, self.line, self.function, self.source)


class _Line(_Place, kw_only=True):
    id: _Number
    call: str | None = None
    caller: _Place | None = None
    loader: bool = False
    gil: bool = False


class _Batch(msgspec.Struct):
    start_ns: _Time
    samples: list[_Number]


class _Recompile(msgspec.Struct):
    function: str | None = None
    file: str | None = None
    line: _Number | None = None
    reason: str | None = None


class _OpenTag(msgspec.Struct):
    name: str
    open_ns: _Time | None = None


class _Thread(msgspec.Struct):
    name: str
    stack: list[_Place]


class _Hang(msgspec.Struct):
    at_ns: _Time
    waited_ns: _Time
    step: _Time
    in_step: bool
    tags: list[_OpenTag]
    threads: list[_Thread]
    line: _Place | None = None
    call: str | None = None


_decode_hang = msgspec.json.Decoder(_Hang, strict=False).decode
_decode_line = msgspec.json.Decoder(_Line, strict=False).decode
_decode_batch = msgspec.json.Decoder(_Batch, strict=False).decode
_decode_recompile = msgspec.json.Decoder(_Recompile, strict=False).decode


class CauseLines:
    """Collects these lines for one process. A malformed one raises ValueError."""

    def __init__(self) -> None:
        self._stacks: dict[int, Stack] = {}
        #: Flat rows of a time, a source, a stack's id and a thread.
        self._samples = array("q")
        self._collections = array("q")
        self._recompiles: list[Recompile] = []
        self._hang: Hang | None = None

    def add_line(self, event: Event) -> None:
        line = _decode_line(event.args)
        caller = line.caller.as_line() if line.caller else None
        self._stacks[line.id] = Stack(line.as_line(), line.call, caller, line.loader, line.gil)

    def add_samples(self, event: Event) -> None:
        batch = _decode_batch(event.args)
        after_us, source, stack = np.array(batch.samples, np.int64).reshape(-1, 3).T
        time = batch.start_ns + 1000 * after_us
        append_rows(self._samples, time, source, stack, parse_id(event.tid))

    def add_hang(self, event: Event) -> None:
        hang = _decode_hang(event.args)
        if self._hang is None or self._hang.time < hang.at_ns:
            self._hang = Hang(
                hang.at_ns,
                hang.waited_ns,
                hang.step,
                hang.in_step,
                tuple(tag.name for tag in hang.tags),
                tuple(tag.open_ns for tag in hang.tags),
                hang.line.as_line() if hang.line else None,
                hang.call,
                [(each.name, [frame.as_line() for frame in each.stack]) for each in hang.threads],
            )

    def add_pauses(self, timed: TimedEvents) -> int:
        """Returns how many were malformed."""
        collections = timed.take(map(names.GC.__eq__, timed.names))
        append_rows(self._collections, collections.start, collections.end, collections.threads())
        found, malformed = timed.take(map(names.RECOMPILE.__eq__, timed.names)), 0
        for event, *times in zip(
            found.events, found.start.tolist(), found.end.tolist(), strict=True
        ):
            try:
                facts = _decode_recompile(event.args)
                self._recompiles.append(Recompile(*times, *msgspec.structs.astuple(facts)))
            except (ValueError, msgspec.DecodeError):
                malformed += 1
        return malformed

    def finish(self, epoch_offset: int) -> Causes:
        rows = np.asarray(self._samples, np.int64).reshape(-1, 4)
        time, source, stack, thread = rows[np.argsort(rows[:, 0], kind="stable")].T
        ids = np.array(sorted(self._stacks), np.int64)
        index = np.where(np.isin(stack, ids), np.searchsorted(ids, stack), -1)
        samples = Samples(
            time, source, index, [self._stacks[each] for each in ids.tolist()], thread
        )
        recompiles = sorted(self._recompiles, key=lambda each: each.start)
        causes = Causes(samples, EventTable.from_rows(self._collections), recompiles, self._hang)
        causes.shift(epoch_offset)
        return causes
