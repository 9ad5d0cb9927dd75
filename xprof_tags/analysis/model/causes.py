"""What explains a range's time: the lines that were running, and the pauses of the whole job."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.model.events import EMPTY_COLUMN, EventTable, Ints


class CodeLine(NamedTuple):
    file: str
    line: int
    function: str
    #: Its text, with the string literals blanked. It is None if that was unknown.
    source: str | None

    @property
    def place(self) -> str:
        """Such as `train.py:42`."""
        parts = self.file.split("/")
        return f"{'/'.join(parts[-2:] if parts[-1] == '__init__.py' else parts[-1:])}:{self.line}"


class Stack(NamedTuple):
    """What a sample keeps of a Python stack."""

    #: The deepest of the user's lines or, if there is none, a library's.
    line: CodeLine
    #: The library's function that this line had called.
    call: str | None
    #: The user's line above it.
    caller: CodeLine | None
    #: Whether a framework's loader was making a batch.
    in_loader: bool
    #: Whether it is of a loader's thread, which held the GIL that the training thread needs.
    holds_gil: bool


@dataclass(eq=False)
class Samples:
    """The samples of one window, in order of time."""

    time: Ints = field(default_factory=lambda: EMPTY_COLUMN)
    #: 0 for the training thread, a pid for a loader's worker, and negative for a loader's thread.
    source: Ints = field(default_factory=lambda: EMPTY_COLUMN)
    #: An index into `stacks`, or -1 if the worker was idle or the stack is unknown.
    stack: Ints = field(default_factory=lambda: EMPTY_COLUMN)
    stacks: list[Stack] = field(default_factory=list)
    #: For the training thread's samples, its id at that time.
    thread: Ints = field(default_factory=lambda: EMPTY_COLUMN)


class Recompile(NamedTuple):
    start: int
    end: int
    #: None for a later part of the work on the one before.
    function: str | None
    file: str | None
    line: int | None
    reason: str | None


class Hang(NamedTuple):
    """Where a process stood when its steps had stopped."""

    time: int
    waited_ns: int
    #: The step that was running, or else the last one.
    step: int
    in_step: bool
    #: The open tags, outermost first, and how long each had been open.
    path: tuple[str, ...]
    open_ns: tuple[int | None, ...]
    line: CodeLine | None
    call: str | None
    #: Each thread's name and stack, innermost first. The training thread comes first.
    threads: list[tuple[str, list[CodeLine]]]


@dataclass(eq=False)
class Causes:
    samples: Samples = field(default_factory=Samples)
    collections: EventTable = field(default_factory=EventTable.from_rows)
    recompiles: list[Recompile] = field(default_factory=list)
    #: The latest time that the process seemed to hang.
    hang: Hang | None = None

    def shift(self, offset: int) -> None:
        """Move all times to another clock."""
        self.samples.time = self.samples.time + offset
        self.hang = self.hang and self.hang._replace(time=self.hang.time + offset)
        collections = self.collections
        collections.start, collections.end = collections.start + offset, collections.end + offset
        self.recompiles = [
            each._replace(start=each.start + offset, end=each.end + offset)
            for each in self.recompiles
        ]

    def followed_by(self, other: Causes) -> Causes:
        """Join the causes of two windows."""
        ours, theirs = self.samples, other.samples
        renumbered = np.where(theirs.stack < 0, -1, theirs.stack + len(ours.stacks))
        time = np.r_[ours.time, theirs.time]
        order = np.argsort(time, kind="stable")
        samples = Samples(
            time[order],
            np.r_[ours.source, theirs.source][order],
            np.r_[ours.stack, renumbered][order],
            ours.stacks + theirs.stacks,
            np.r_[ours.thread, theirs.thread][order],
        )
        collections = self.collections.followed_by(other.collections)
        hang = max(filter(None, (self.hang, other.hang)), key=lambda each: each.time, default=None)
        return Causes(samples, collections, self.recompiles + other.recompiles, hang)
