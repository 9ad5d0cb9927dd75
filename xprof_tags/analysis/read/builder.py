"""Collects a process's events while a file is read."""

from __future__ import annotations

from array import array
from typing import Any

import numpy as np

from xprof_tags.analysis.model import (
    NONE,
    EventTable,
    Ints,
    Kernels,
    Operators,
    Process,
    Ranges,
    Steps,
)
from xprof_tags.analysis.model.events import EMPTY_COLUMN, repeat

_MIN_REPEATED_LENGTH = 16


def _join(tables: list[Ranges]) -> Ranges:
    """Copy tables into one. In a large one, columns that hold a single value are not stored."""
    count = sum(map(len, tables))
    columns = {}
    for name in Ranges.__dataclass_fields__:
        parts = [getattr(table, name) for table in tables if len(table)] or [EMPTY_COLUMN]
        may_repeat = count >= _MIN_REPEATED_LENGTH and name in ("thread", "color", "is_async")
        if may_repeat and all((part == parts[0][0]).all() for part in parts):
            columns[name] = repeat(parts[0][0], count)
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
    """Rows go into flat arrays and not into tuples, so that each value takes only 8 bytes."""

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
        self.own_marks: list[tuple[str, int, int]] = []
        #: Values for the optional fields of `Process`, such as `rank`.
        self.metadata: dict[str, Any] = {}

    def finish(self, path: str, pid: int, epoch_offset: int = 0) -> Process:
        """Build the process. Adding `epoch_offset` turns its times into times since the epoch."""
        ranges = _join([Ranges.from_rows(self.ranges), *self.range_tables])
        self.ranges, self.range_tables = array("q"), []  # They were copied, so free the memory.
        operators = Ranges.from_rows(self.operators)
        start, end, thread, number = np.asarray(self.steps, np.int64).reshape(-1, 4).T
        process = Process(
            path,
            pid,
            ranges,
            Ranges.from_rows(self.marks),
            Steps.of(start, end, thread, number) if len(start) else Steps.from_rows(),
            EventTable.from_rows(self.windows),
            Kernels.from_rows(self.kernels),
            Kernels.from_rows(self.copies),
            Operators(**vars(operators), host_time=operators.start + epoch_offset),
            [(name, time + epoch_offset, value) for name, time, value in self.own_marks],
            **self.metadata,
        )
        for table in vars(process).values():
            if isinstance(table, EventTable) and len(table):
                table.start += epoch_offset
                table.end += epoch_offset
        process.lost_launches = process.lost_launches + epoch_offset
        for work in (process.kernels, process.copies):
            if len(work):
                work.launch[work.launch != NONE] += epoch_offset
        process.update_span()
        return process
