"""Reads the built-in trace's lines with measurements, notes and errors, in any order."""

from __future__ import annotations

from array import array
from collections import defaultdict
from typing import Any

import numpy as np

from xprof_tags._base import names
from xprof_tags.analysis.model import NONE, Measurements, Notes, Process, Quantity, RunError
from xprof_tags.analysis.readers.frameworks import Event, parse_id, to_nanoseconds

LINE_NAMES = (names.MEASUREMENT, names.STEP_MEASUREMENT, names.NOTES, names.ERROR)
#: The quantity that each key of a line's `args` holds.
RANGE_KEYS = {
    "device_ns": Quantity.DEVICE_TIME,
    "memory_net_bytes": Quantity.MEMORY_NET,
    "memory_peak_bytes": Quantity.MEMORY_PEAK,
}
STEP_KEYS = {
    "device_ns": Quantity.STEP_DEVICE_TIME,
    "memory_bytes": Quantity.STEP_MEMORY,
    "cpu_ns": Quantity.STEP_CPU_TIME,
    "run_queue_ns": Quantity.STEP_RUN_QUEUE_WAIT,
}
_MEMORY_KINDS = ("allocator", "resident")
#: Larger values are damage, and their sums would be inexact.
_MAX_VALUE = 2**53


def _time(nanoseconds: Any) -> int:
    """Round a time as an event's `ts` is rounded, which loses digits after weeks of uptime."""
    return to_nanoseconds(nanoseconds / 1000)


class MeasurementLines:
    """Collects these lines for one process."""

    def __init__(self) -> None:
        #: By key, flat rows of a thread, a start and a value.
        self._of_ranges: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._of_steps: dict[str, array[int]] = defaultdict(lambda: array("q"))
        self._notes = Notes()
        self._memory_from = NONE
        self._errors: list[RunError] = []

    def add(self, event: Event) -> None:
        name, args = event["name"], event["args"]
        if name == names.NOTES:
            self._add_notes(args)
        elif name == names.ERROR:
            self._add_error(args)
        else:
            if name == names.MEASUREMENT:
                keys, rows, thread = RANGE_KEYS, self._of_ranges, parse_id(event.get("tid"))
            else:
                keys, rows, thread = STEP_KEYS, self._of_steps, 0
            start = _time(args["start_ns"])
            for key, value in args.items():
                if key in keys:
                    if not -_MAX_VALUE < value < _MAX_VALUE:
                        raise OverflowError("The value is out of range.")
                    if value < 0 and key != "memory_net_bytes":
                        raise ValueError("The value is negative.")
                    rows[key].extend((thread, start, round(value)))

    def _add_notes(self, args: Event) -> None:
        notes = self._notes
        notes.sync |= args.get("sync") is True
        # Work that is timed with events is asynchronous too, which matters if the times are lost.
        notes.asynchronous |= args.get("asynchronous") is True or args.get("device_time") is True
        if args.get("memory") in _MEMORY_KINDS:
            changed_at = args.get("memory_from_ns")
            memory_from = NONE if changed_at is None else _time(changed_at)
            if memory_from >= self._memory_from:
                notes.memory, self._memory_from = args["memory"], memory_from

    def _add_error(self, args: Event) -> None:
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
        process.notes, process.errors = self._notes, self._errors
        for keys, collected in ((RANGE_KEYS, self._of_ranges), (STEP_KEYS, self._of_steps)):
            for key, flat in collected.items():
                rows = np.asarray(flat, np.int64).reshape(-1, 3)
                if keys[key].is_memory:
                    rows = rows[rows[:, 1] >= self._memory_from]
                thread, start, value = rows.T
                process.measurements[keys[key]] = Measurements(thread, start + epoch_offset, value)
