"""The plain trace that every reader makes. Times are nanoseconds, in columns."""

from __future__ import annotations

import re
from array import array
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from xprof_tags._base import names

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]
    Mask = NDArray[np.bool_]

#: Stands for a missing number in a column.
NONE = -(2**63)

T = TypeVar("T", bound="Table")


class TraceError(Exception):
    """Input that can't be used. The message is one line that names the file and the cause."""


@dataclass
class Table:
    """Events as columns of equal length."""

    start: Ints
    end: Ints
    thread: Ints

    def __len__(self) -> int:
        return len(self.start)

    def columns(self) -> list[Ints]:
        return [getattr(self, column.name) for column in fields(self)]

    def take(self: T, which: Any) -> T:
        return type(self)(*(column[which] for column in self.columns()))

    @classmethod
    def from_rows(cls: type[T], flat: Any = ()) -> T:
        """From one event's values after another's, in the order of the columns."""
        rows = np.asarray(flat, dtype=np.int64).reshape(-1, len(fields(cls)))
        return cls(*rows.T)


@dataclass
class Ranges(Table):
    name: Ints  # an index into `Trace.names`
    step: Ints  # the N of `Iter-N-`
    color: Ints
    overlaps: Ints  # 1 for a start/end range, which is nobody's parent


@dataclass
class Steps(Table):
    number: Ints


@dataclass
class Kernels(Table):
    """Work on a GPU. `thread` and `launch` are of the call that queued it, or NONE."""

    name: Ints  # NONE for a whole CUDA graph, which keeps the GPU busy but is no kernel
    launch: Ints
    device: Ints

    @property
    def moment(self) -> Ints:
        """When each belongs to the host's timeline."""
        return np.where(self.launch == NONE, self.start, self.launch)


@dataclass
class Function:
    """A line of a cProfile."""

    calls: int = 0
    self_ns: int = 0
    total_ns: int = 0


class Machine(NamedTuple):
    """How fast and how busy the machine was during a window."""

    probe_ns: float
    cores_used: float
    preemptions_per_s: float


@dataclass
class Process:
    """What one file holds of one process."""

    path: str
    pid: int
    ranges: Ranges
    marks: Ranges
    steps: Steps
    windows: Steps
    kernels: Kernels
    operators: Ranges
    empty_fetches: list[int]
    #: `trace`, `framework` or `nsys`.
    source: str = "trace"
    rank: int = 0
    worker: bool = False
    host: str | None = None
    backend: str | None = None
    cut_short: bool = False
    machine: Machine | None = None


_NOISE = re.compile(r", (?:seq|op_id) = -?\d+")
_ENGINE_DETAIL = re.compile(r"\{name=[^{}]*\}")


class Names(list[str]):
    """Gives each distinct name an index."""

    def __init__(self) -> None:
        super().__init__()
        self._indexes: dict[str, int] = {}
        self._tags: dict[str, tuple[int, int]] = {}

    def add(self, name: str) -> int:
        index = self._indexes.get(name)
        if index is None:
            index = self._indexes[name] = len(self)
            self.append(names.text(name))
        return index

    def add_tag(self, raw: str) -> tuple[int, int]:
        """The index of a range's name without what changes from call to call, and its step."""
        found = self._tags.get(raw)
        if found is None:
            step, name = names.split_step(raw)
            if " = " in name:
                name = _NOISE.sub("", name)
            if name.startswith("[") and name.endswith("]"):  # a range of MXNet's engine
                name = _ENGINE_DETAIL.sub("", name)
            if len(self._tags) > 50_000:
                self._tags.clear()
            found = self._tags[raw] = (self.add(name), NONE if step is None else step)
        return found


@dataclass
class Trace:
    processes: list[Process] = field(default_factory=list)
    names: Names = field(default_factory=Names)
    #: By rank and name.
    functions: dict[tuple[int, str], Function] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class ProcessBuilder:
    """Collects a process's events as rows, at 8 bytes a value."""

    def __init__(self) -> None:
        self.ranges = array("q")
        self.blocks: list[Ranges] = []  # more ranges, from a reader that has them in columns
        self.marks = array("q")
        self.steps = array("q")
        self.windows = array("q")
        self.kernels = array("q")
        self.operators = array("q")
        self.empty_fetches: list[int] = []
        self.facts: dict[str, Any] = {}

    def finish(self, path: str, pid: int, offset: int = 0) -> Process:
        """The process, with `offset` added to its times to make them times since the epoch."""
        blocks = (block.columns() for block in (Ranges.from_rows(self.ranges), *self.blocks))
        ranges = Ranges(*map(np.concatenate, zip(*blocks, strict=True)))
        self.ranges, self.blocks = array("q"), []
        process = Process(
            path,
            pid,
            ranges,
            Ranges.from_rows(self.marks),
            Steps.from_rows(self.steps),
            Steps.from_rows(self.windows),
            Kernels.from_rows(self.kernels),
            Ranges.from_rows(self.operators),
            [moment + offset for moment in self.empty_fetches],
            **self.facts,
        )
        for table in vars(process).values():
            if isinstance(table, Table):
                table.start += offset
                table.end += offset
        process.kernels.launch[process.kernels.launch != NONE] += offset
        return process
