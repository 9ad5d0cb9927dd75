"""Tables of events. They are stored as NumPy columns, and all times are in nanoseconds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

#: Marks a missing value in an integer column.
NONE = -(2**63)
#: Most of a worker's tables are empty, and there may be thousands of workers, so they share this.
EMPTY_COLUMN = np.zeros(0, np.int64)

T = TypeVar("T", bound="EventTable")


def repeat(value: Any, count: int) -> Ints:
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

    @property
    def middle(self) -> Ints:
        return self.start + (self.end - self.start) // 2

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
                repeat(column[0], len(start)) if column.strides == (0,) else column[selector]
                for column in others
            ),
        )

    @classmethod
    def from_rows(cls: type[T], flat_values: Any = ()) -> T:
        """Build a table from a flat sequence that holds each event's values in column order."""
        width = len(cls.__dataclass_fields__)
        if not len(flat_values):
            return cls(*[EMPTY_COLUMN] * width)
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
    """Training steps, and the time around them that is in no step."""

    number: Ints
    #: Where the time outside steps begins that leads up to it. Only a window's first step has any.
    lead_start: Ints
    #: Where the time outside steps ends that follows it: at the next step, or the window's end.
    gap_end: Ints
    #: 1 if the recording ends after it.
    is_last: Ints
    #: 1 if it was the last of a window or a loop, ran on, and was shortened to its work.
    was_shortened: Ints

    @classmethod
    def of(cls, start: Ints, end: Ints, thread: Ints, number: Ints) -> Steps:
        """Make steps with no time around them."""
        return cls(start, end, thread, number, start, end, *[repeat(0, len(start))] * 2)


@dataclass
class Kernels(EventTable):
    """Work on a GPU. `thread` and `launch` describe the host call that queued it, or are NONE."""

    #: An index into `Trace.names`. It is NONE for a whole CUDA graph, which keeps the GPU busy but
    #: is not counted as a kernel, and for a copy.
    name: Ints
    launch: Ints
    device: Ints
    stream: Ints

    @property
    def host_time(self) -> Ints:
        """When each kernel was launched, or when it started if its launch is unknown."""
        return np.where(self.launch == NONE, self.start, self.launch)
