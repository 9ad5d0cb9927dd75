"""The in-memory trace that every reader produces.

Events are stored as NumPy columns, and all times are in nanoseconds.
"""

from __future__ import annotations

import itertools
import re
from array import array
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from xprof_tags._base import names, program_name

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Ints = NDArray[np.int64]
    Mask = NDArray[np.bool_]

#: Marks a missing value in an integer column.
NONE = -(2**63)
#: September 2001. A clock that counts from a machine's or a capture's start never gets this far.
_EARLIEST_WALL_TIME_NS = 10**18

#: Most of a worker's tables are empty, and there may be thousands of workers, so they share this.
_EMPTY_COLUMN = np.zeros(0, np.int64)
_MIN_REPEATED_LENGTH = 16

T = TypeVar("T", bound="EventTable")


class TraceError(Exception):
    """Raised when a trace cannot be read or reported on.

    The message is one line that names the file and the cause.

    Example:
        >>> from xprof_tags import analysis
        >>> try:
        ...     analysis.load("missing.json")
        ... except analysis.TraceError as error:
        ...     print(error)
        missing.json: No such file or directory.
    """


def _repeat(value: Any, count: int) -> Ints:
    """Return a read-only column of one value, which takes no memory."""
    return np.broadcast_to(np.int64(value), count)


@dataclass
class EventTable:
    """Events stored as columns of equal length."""

    start: Ints
    end: Ints
    thread: Ints

    def __len__(self) -> int:
        return len(self.start)

    def columns(self) -> list[Ints]:
        return [getattr(self, column) for column in self.__dataclass_fields__]

    def take(self: T, selector: Any) -> T:
        """Return the events that a mask, an index array or a slice selects."""
        if not len(self):
            return type(self)(*self.columns())
        start, *others = self.columns()
        start = start[selector]
        return type(self)(
            start,
            *(
                _repeat(column[0], len(start)) if column.strides == (0,) else column[selector]
                for column in others
            ),
        )

    @classmethod
    def from_rows(cls: type[T], flat_values: Any = ()) -> T:
        """Build a table from a flat sequence that holds each event's values in column order."""
        width = len(cls.__dataclass_fields__)
        if not len(flat_values):
            return cls(*[_EMPTY_COLUMN] * width)
        return cls(*np.asarray(flat_values, dtype=np.int64).reshape(-1, width).T)

    def followed_by(self: T, other: T) -> T:
        """Return one table with the events of both."""
        pairs = zip(self.columns(), other.columns(), strict=True)
        return type(self)(*map(np.concatenate, pairs))


@dataclass
class Ranges(EventTable):
    """Named events on the host: ranges, marks or a framework's operators.

    `thread`, `color` and `is_async` may be read-only, since most often they hold a single value.
    """

    #: An index into `Trace.names`.
    name: Ints
    #: The N of an `Iter-N-` prefix, or NONE.
    step: Ints
    #: 0xRRGGBB, or NONE.
    color: Ints
    #: 1 for a start/end range, which may overlap others and is never a parent. 0 for push/pop.
    is_async: Ints


@dataclass
class Operators(Ranges):
    """A framework's operators."""

    #: The time that decides which tag it counts for. This is its start, unless it was taken from
    #: another file, whose clock differs a little.
    host_time: Ints


@dataclass
class Steps(EventTable):
    """Training steps. Profiling windows use the same columns."""

    number: Ints


@dataclass
class Kernels(EventTable):
    """Work on a GPU. `thread` and `launch` describe the host call that queued it, or are NONE."""

    #: An index into `Trace.names`. It is NONE for a whole CUDA graph, which keeps the GPU busy but
    #: is not counted as a kernel, and for a copy.
    name: Ints
    launch: Ints
    device: Ints

    @property
    def host_time(self) -> Ints:
        """When each kernel was launched, or when it started if its launch is unknown."""
        return np.where(self.launch == NONE, self.start, self.launch)


class Quantity(Enum):
    """What the built-in trace can measure about a range or a step."""

    DEVICE_TIME = auto()
    MEMORY_NET = auto()
    MEMORY_PEAK = auto()
    STEP_DEVICE_TIME = auto()
    STEP_MEMORY = auto()
    #: The training thread's time on a CPU, and the time for which it waited for one.
    STEP_CPU_TIME = auto()
    STEP_RUN_QUEUE_WAIT = auto()

    @property
    def is_of_step(self) -> bool:
        return self.name.startswith("STEP_")

    @property
    def is_memory(self) -> bool:
        return self in (Quantity.MEMORY_NET, Quantity.MEMORY_PEAK, Quantity.STEP_MEMORY)


class Measurements(NamedTuple):
    """The values of one quantity, each for the range or step with that thread and start."""

    #: It is 0 for steps, which their starts identify.
    thread: Ints
    start: Ints
    value: Ints


@dataclass
class Notes:
    """How a process's window was measured."""

    #: Whether the ranges waited for the device, which makes their host times true.
    sync: bool = False
    #: Whether the framework queued work, so that host times are true only with `sync`.
    asynchronous: bool = False
    #: What the memory measurements are of: `allocator` or `resident`.
    memory: str | None = None


class RunError(NamedTuple):
    """The exception that ended a run."""

    type: str
    #: Only older traces have one. It may be a secret, so only the JSON has it, for its schema.
    message: str
    step: int | None
    #: The names of the open tags, outermost first.
    path: tuple[str, ...]


@dataclass
class FunctionStats:
    """One Python function's totals in a cProfile."""

    calls: int = 0
    self_ns: int = 0
    total_ns: int = 0


class MachineState(NamedTuple):
    """How fast and how busy the machine was during a window."""

    #: The median time that a fixed piece of work took between steps.
    probe_ns: float
    cores_used: float
    preemptions_per_s: float
    #: The cores that all processes used, and the cores' worth of time that a hypervisor withheld.
    #: The defaults, for traces that don't tell, claim nothing: any number of cores may be busy.
    all_cores_used: float = 1e6
    all_cores_stolen: float = 0
    #: The probe's mean, or 0 if the trace has only its median.
    probe_mean_ns: float = 0


@dataclass
class Process:
    """The events that one file holds for one process."""

    path: str
    pid: int
    ranges: Ranges
    marks: Ranges
    steps: Steps
    windows: Steps
    kernels: Kernels
    #: Copies and memsets on a GPU.
    copies: Kernels
    operators: Operators
    #: The times at which a step's fetch found the loader exhausted. Those steps do not count.
    empty_fetches: list[int]
    #: What recorded the events: `trace`, `framework` or `nsys`.
    source: str = "trace"
    rank: int = 0
    worker: bool = False
    host: str | None = None
    backend: str | None = None
    #: The command that started it, only for telling runs apart. In an nsys capture or an older
    #: trace it has the arguments, which may be secrets, so outputs show `program` instead.
    command: str | None = None
    #: Whether the recording ended before the window closed.
    cut_short: bool = False
    machine: MachineState | None = None
    #: Whether the file has device events of a kind that isn't read, so that a GPU may look idle.
    has_unread_work: bool = False
    measurements: dict[Quantity, Measurements] = field(default_factory=dict)
    notes: Notes = field(default_factory=Notes)
    errors: list[RunError] = field(default_factory=list)
    #: Whether the file states the rank. If it doesn't, `rank` is 0.
    has_rank: bool = False
    #: Whether xprof_tags wrote the file's header, with the host and the command.
    has_header: bool = False
    #: When the machine's monotonic clock began, if known. It tells apart hosts with one name.
    boot_time: int | None = None
    #: A random text from the header, if it has one. It tells apart processes with one pid.
    token: str | None = None
    #: When its windows began and ended or, without windows, its events. It is 0, 0 with neither.
    span: tuple[int, int] = (0, 0)

    @property
    def program(self) -> str | None:
        """The command without its arguments, such as `python train.py`."""
        return program_name.from_line(self.command) if self.command else None

    @property
    def has_wall_clock(self) -> bool:
        """Whether its times count from the epoch, so that `span` gives the date of the run."""
        return self.span[0] >= _EARLIEST_WALL_TIME_NS

    def update_span(self) -> None:
        for table in (self.windows, self.ranges, self.steps, self.kernels):
            if len(table):
                self.span = int(table.start.min()), int(table.end.max())
                return
        self.span = 0, 0

    @property
    def queues_work(self) -> bool:
        """Whether work ran after the ranges that asked for it, as it does on a GPU."""
        has_events = Quantity.DEVICE_TIME in self.measurements
        return self.notes.asynchronous or has_events or len(self.kernels) > 0


_TORCH_CALL_IDS = re.compile(r", (?:seq|op_id) = -?\d+")
_MXNET_OPERATOR_ATTRIBUTES = re.compile(r"\{name=[^{}]*\}")
#: A line break and the `Iter-N-` after it, if there is one that `names.split_step` would find.
_LINE_START = re.compile(r"\n(?:Iter-(-?[0-9]{1,18})-)?")
_MAX_CACHED_TAGS = 50_000


class Names(list[str]):
    """A string table, in which each distinct name has one index."""

    def __init__(self) -> None:
        super().__init__()
        self._indexes: dict[str, int] = {}
        self._tag_cache: dict[str, tuple[int, int]] = {}

    def add(self, name: str) -> int:
        """Return the name's index, and add the name if it is new."""
        index = self._indexes.get(name)
        if index is None:
            index = self._indexes[name] = len(self)
            self.append(names.text(name))
        return index

    def truncate(self, length: int) -> None:
        """Forget the names that were added since the table had this length."""
        if length < len(self):
            del self[length:]
            self._indexes = {name: index for name, index in self._indexes.items() if index < length}
            self._tag_cache.clear()

    def add_tag(self, raw_name: str) -> tuple[int, int]:
        """Add a range's name without the parts that change from call to call.

        Returns the name's index and the step number in its `Iter-N-` prefix, or NONE.
        """
        tag = self._tag_cache.get(raw_name)
        if tag is None:
            step, name = names.split_step(raw_name)
            if " = " in name:
                name = _TORCH_CALL_IDS.sub("", name)
            if name.startswith("[") and name.endswith("]"):  # MXNet's engine names ranges so.
                name = _MXNET_OPERATOR_ATTRIBUTES.sub("", name)
            if len(self._tag_cache) > _MAX_CACHED_TAGS:
                self._tag_cache.clear()
            tag = self._tag_cache[raw_name] = (self.add(name), NONE if step is None else step)
        return tag

    def add_tags(self, raw_names: list[str]) -> tuple[Ints, Ints]:
        """Do what `add_tag` does for many names, and return the indexes and the step numbers."""
        text = "\n" + "\n".join(raw_names)
        if "\nIter-" not in text or text.count("\n") != len(raw_names):
            tags = _map_distinct(self.add_tag, raw_names).reshape(-1, 2)
            return tags[:, 0], tags[:, 1]
        # `profile_tag` makes new names in each step. Splitting them all at once is much faster.
        parts = _LINE_START.split(text)
        numbers, plain_names = parts[1::2], parts[2::2]
        index = _map_distinct(lambda name: self.add_tag(f"Iter-0-{name}")[0], plain_names)
        return index, _map_distinct(lambda number: int(number or NONE), numbers)


def _map_distinct(convert: Callable[[str], Any], texts: list[str]) -> Ints:
    """Convert each text, with one call for each distinct one, in order of appearance."""
    position_of: dict[str, int] = defaultdict(itertools.count().__next__)
    position = np.fromiter(map(position_of.__getitem__, texts), np.int64, len(texts))
    converted: Ints = np.array(list(map(convert, position_of)), np.int64)[position]
    return converted


@dataclass
class Trace:
    """Everything that was read from one or more files."""

    processes: list[Process] = field(default_factory=list)
    names: Names = field(default_factory=Names)
    #: cProfile totals, keyed by rank and function name.
    functions: dict[tuple[int, str], FunctionStats] = field(default_factory=dict)
    #: The files that this was read from.
    files: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    #: `files`, and the traces that were left out: those of older runs, damaged ones, and nsys
    #: reports whose exports were read. No output may overwrite one of these.
    seen_files: list[str] = field(default_factory=list)

    def extend(self, other: Trace) -> None:
        """Add all that another trace holds. The two share their `names`."""
        self.processes += other.processes
        self.files += other.files
        self.warnings += other.warnings
        for key, added in other.functions.items():
            stats = self.functions.setdefault(key, FunctionStats())
            stats.calls += added.calls
            stats.self_ns += added.self_ns
            stats.total_ns += added.total_ns


def _join(tables: list[Ranges]) -> Ranges:
    """Copy tables into one. In a large one, columns that hold a single value are not stored."""
    count = sum(map(len, tables))
    columns = {}
    for name in Ranges.__dataclass_fields__:
        parts = [getattr(table, name) for table in tables if len(table)] or [_EMPTY_COLUMN]
        may_repeat = count >= _MIN_REPEATED_LENGTH and name in ("thread", "color", "is_async")
        if may_repeat and all((part == parts[0][0]).all() for part in parts):
            columns[name] = _repeat(parts[0][0], count)
        else:
            columns[name] = np.concatenate(parts)
    return Ranges(**columns)


def append_rows(rows: array[int], *columns: Ints | int) -> None:
    """Add rows to a flat array. The first column is an array, and others may be single values."""
    table = np.empty((np.size(columns[0]), len(columns)), np.int64)
    for index, column in enumerate(columns):
        table[:, index] = column
    rows.frombytes(table.tobytes())


class ProcessBuilder:
    """Collects a process's events while a file is read.

    Rows go into flat arrays and not into tuples, so that each value takes only 8 bytes.
    """

    def __init__(self) -> None:
        self.ranges = array("q")
        #: Further ranges, from a reader that already has them as columns.
        self.range_tables: list[Ranges] = []
        self.marks = array("q")
        self.steps = array("q")
        self.windows = array("q")
        self.kernels = array("q")
        self.copies = array("q")
        self.operators = array("q")
        self.empty_fetches: list[int] = []
        #: Values for the optional fields of `Process`, such as `rank`.
        self.metadata: dict[str, Any] = {}

    def finish(self, path: str, pid: int, epoch_offset: int = 0) -> Process:
        """Build the process. Adding `epoch_offset` turns its times into times since the epoch."""
        ranges = _join([Ranges.from_rows(self.ranges), *self.range_tables])
        self.ranges, self.range_tables = array("q"), []  # They were copied, so free the memory.
        operators = Ranges.from_rows(self.operators)
        process = Process(
            path,
            pid,
            ranges,
            Ranges.from_rows(self.marks),
            Steps.from_rows(self.steps),
            Steps.from_rows(self.windows),
            Kernels.from_rows(self.kernels),
            Kernels.from_rows(self.copies),
            Operators(**vars(operators), host_time=operators.start + epoch_offset),
            [time + epoch_offset for time in self.empty_fetches],
            **self.metadata,
        )
        for table in vars(process).values():
            if isinstance(table, EventTable) and len(table):
                table.start += epoch_offset
                table.end += epoch_offset
        for work in (process.kernels, process.copies):
            if len(work):
                work.launch[work.launch != NONE] += epoch_offset
        process.update_span()
        return process
