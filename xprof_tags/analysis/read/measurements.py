"""Reads the built-in trace's lines with measurements, notes and errors, in any order."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import Any

import numpy as np

from xprof_tags._base import names
from xprof_tags.analysis.model import NONE, Ints, Notes, Process, RunError, metrics
from xprof_tags.analysis.model.metrics import Measurements, Metric
from xprof_tags.analysis.read import waits
from xprof_tags.analysis.read.builder import append_rows
from xprof_tags.analysis.read.events import Event, arg_values, threads_of, to_floats, to_nanoseconds

_MEMORY_KINDS = ("allocator", "resident")
#: Larger values are damage, and their sums would be inexact.
_MAX_VALUE = 2**53
_MAX_WORK = _MAX_VALUE // metrics.PARTS_OF_A_UNIT
#: Stands for a key that a line doesn't have, which is no damage.
_MISSING = float("nan")


def _times(nanoseconds: list[Any]) -> Ints:
    """Round times as an event's `ts` is rounded, which loses digits after weeks of uptime."""
    try:
        microseconds = to_floats([time / 1000 for time in nanoseconds])
    except (TypeError, OverflowError):
        microseconds = to_floats(nanoseconds) / 1000
    return to_nanoseconds(microseconds)


class MeasurementLines:
    """Collects these lines for one process."""

    def __init__(self) -> None:
        #: Flat rows of a thread, a start and a value.
        self._rows: dict[Metric, array[int]] = defaultdict(lambda: array("q"))
        self.notes = Notes()
        self._memory_from = NONE
        self._errors: list[RunError] = []
        #: Flat rows of a start and an end.
        self._waits = array("q")

    def add_values(self, name: str, lines: list[Event]) -> int:
        """Add lines that all measure ranges, or all steps. Returns how many were malformed."""
        of_step = name == names.STEP_MEASUREMENT
        declared = [metric for metric in metrics.METRICS if metric.of_step == of_step]
        thread = np.zeros(len(lines), np.int64) if of_step else threads_of(lines)
        keys = [metric.key for metric in declared]
        start_values, work, *columns = arg_values(
            lines, "start_ns", "work", *keys, default=_MISSING
        )
        start = _times(start_values)
        is_malformed = start == NONE
        if of_step and work.count(_MISSING) < len(work):
            for index in np.flatnonzero(~is_malformed).tolist():
                if work[index] is not _MISSING:
                    is_malformed[index] = not self._add_work(int(start[index]), work[index])
        for metric, values in zip(declared, columns, strict=True):
            missing_count = values.count(_MISSING)
            if missing_count == len(values):
                continue
            numbers = values
            if not set(map(type, values)) <= {int, float}:
                numbers = [each if type(each) in (int, float) else np.nan for each in values]
            value = to_floats(numbers)
            lowest = -_MAX_VALUE + 1 if metric.is_signed else 0
            is_valid = (start != NONE) & (lowest <= value) & (value < _MAX_VALUE)
            if is_valid.sum() + missing_count < len(values):
                is_malformed |= ~is_valid & np.array([each is not _MISSING for each in values])
            if is_valid.any():
                rounded = np.rint(value[is_valid]).astype(np.int64)
                append_rows(self._rows[metric], thread[is_valid], start[is_valid], rounded)
        return int(is_malformed.sum())

    def _add_work(self, start: int, work: Any) -> bool:
        """Returns whether it is well formed."""
        amounts: Any = work.values() if isinstance(work, dict) else [None]
        if not all(type(each) in (int, float) and 0 <= each < _MAX_WORK for each in amounts):
            return False
        for unit, amount in work.items():
            parts = round(amount * metrics.PARTS_OF_A_UNIT)
            self._rows[metrics.of_work(names.text(unit))].extend((0, start, parts))
        return True

    def add_notes(self, args: dict[str, Any]) -> None:
        notes = self.notes
        notes.sync |= args.get("sync") is True
        notes.interrupted |= args.get("interrupted") is True
        notes.thinned |= args.get("thinned") is True
        notes.from_waits |= args.get("from_waits") is True
        # Work that is timed with events is asynchronous too, which matters if the times are lost.
        notes.asynchronous |= args.get("asynchronous") is True or args.get("device_time") is True
        if args.get("memory") in _MEMORY_KINDS:
            memory_from = int(_times([args.get("memory_from_ns")])[0])
            if memory_from >= self._memory_from:
                notes.memory, self._memory_from = args["memory"], memory_from

    def add_wait(self, args: dict[str, Any]) -> None:
        start, end = _times([args["start_ns"], args["end_ns"]]).tolist()
        if not NONE < start <= end:
            raise ValueError("The wait has no times.")
        self._waits.extend((start, end))

    def add_error(self, args: dict[str, Any]) -> None:
        step, path = args.get("step"), args.get("path")
        self._errors.append(
            RunError(
                names.text(args["type"]),
                names.text(args.get("message") or ""),
                step if type(step) is int else None,
                tuple(map(names.text, path)) if isinstance(path, list) else (),
            )
        )

    def finish(self, process: Process, epoch_offset: int) -> None:
        process.notes, process.errors = self.notes, self._errors
        for metric, flat in self._rows.items():
            rows = np.asarray(flat, np.int64).reshape(-1, 3)
            if metric.is_memory and self._memory_from != NONE:
                rows = rows[rows[:, 1] >= self._memory_from]
            thread, start, value = rows.T
            start += epoch_offset
            process.measurements[metric] = Measurements(thread, start, value)
        if self._waits:
            starts, ends = np.asarray(self._waits, np.int64).reshape(-1, 2).T + epoch_offset
            waits.estimate_device_times(process, starts, ends)
