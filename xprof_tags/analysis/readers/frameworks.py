"""Interprets the Chrome trace events of PyTorch's, Paddle's and MXNet's profilers.

Each of their files describes one process.
"""

from __future__ import annotations

import re
import zlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

from xprof_tags._base.names import text
from xprof_tags.analysis.model import NONE, Names, ProcessBuilder

Event = dict[str, Any]
_RANGE_CATEGORIES = ("user_annotation", "PythonUserDefined")
#: The phases of a step that Paddle marks by itself.
_PADDLE_PHASE_CATEGORIES = ("Dataloader", "Forward", "Backward", "Optimization")
_OPERATOR_CATEGORIES = ("cpu_op", "Operator", "operator")
_KERNEL_CATEGORIES = ("kernel", "Kernel")
_COPY_CATEGORIES = ("gpu_memcpy", "gpu_memset", "Memcpy", "Memset")
_LAUNCH_CATEGORIES = (
    "cuda_runtime",
    "cuda_driver",
    "xpu_runtime",
    "xpu_driver",
    "privateuse1_runtime",
    "privateuse1_driver",
    "Runtime",
    "CudaRuntime",
)
_WORK_AND_LAUNCH_CATEGORIES = (*_KERNEL_CATEGORIES, *_LAUNCH_CATEGORIES, *_COPY_CATEGORIES)
#: Events that are no work of the job's, though some are drawn in a device's lanes.
_IGNORED_CATEGORIES = ("Trace", "gpu_user_annotation", "cuda_sync", "cuda_event", "overhead")
#: The names that profilers give to a device's lanes, such as `GPU 0` and `/device:GPU:0`.
_DEVICE_LANE = re.compile(r"(?:^|[/:])(?:[GTXNH]PU|MTIA)[ :]\d", re.I)
_PADDLE_THREAD_ID = re.compile(r"(\d{1,18})\((Python|C\+\+)\)")
#: Paddle appends each event's duration to its name, as in `matmul[1.5 ms]`.
_PADDLE_DURATION_SUFFIX = re.compile(r"\[[\d.]+ [num]?s\]\Z")
#: Until 2022, PyTorch gave users' ranges the operators' category, so only names tell them apart.
_OPERATOR_NAME = re.compile(r"::|Backward\w*$|^nccl:| dygraph$")
#: Stands in for the correlation id of a kernel or launch that has none.
_NO_CORRELATION = NONE + 1

# The layout of the flat rows, which follows the columns of `Ranges` and `Kernels`.
_RANGE_WIDTH, _KERNEL_WIDTH = 7, 6
_THREAD_COLUMN, _NAME_COLUMN, _LAUNCH_COLUMN = 2, 3, 4


def to_nanoseconds(microseconds: Any) -> int:
    """Convert a timestamp or duration, which some profilers write as a string."""
    if isinstance(microseconds, str):
        microseconds = float(microseconds)
    if microseconds > 1e13:
        # This is a time since the epoch. Multiplying it as a float would lose the last digits.
        whole = int(microseconds)
        value = whole * 1000 + round((microseconds - whole) * 1000)
    else:
        value = round(microseconds * 1000)
    if not -(2**61) < value < 2**61:
        raise OverflowError("The time is out of range.")
    return int(value)


def parse_id(identifier: Any) -> int:
    """Convert an id, such as a pid or tid, to an integer. An id that is not a number is hashed."""
    if type(identifier) is int and abs(identifier) < 2**63:
        return identifier
    text = str(identifier)
    if match := _PADDLE_THREAD_ID.fullmatch(text):
        text = match[1]
    return int(text) if text.isdecimal() and len(text) < 19 else zlib.crc32(ascii(text).encode())


class FrameworkEvents:
    """Collects a framework profiler's events, and sorts them into ranges, operators and kernels."""

    def __init__(self, names: Names) -> None:
        self.pid = 0
        self._names = names
        self._ranges, self._operators, self._kernels = array("q"), array("q"), array("q")
        self._copies, self._paddle_steps = array("q"), array("q")
        self._paddle_phases = array("q")
        #: How many device events of each category were not read. `finish` completes it.
        self.unread_device_events: Counter[str] = Counter()
        #: Events of no or an unknown category, by pid and category. Those in no device's lanes
        #: become operators if they have no category, or else ranges if the trace has nothing else.
        self._unclassified: dict[tuple[int, str | None], array[int]] = defaultdict(
            lambda: array("q")
        )
        #: How many more there were, which could not have become ranges and so were not kept.
        self._skipped: Counter[tuple[int, str | None]] = Counter()
        self._device_pids: set[int] = set()
        #: The thread and the time of each kernel launch, by correlation id.
        self._launches: dict[int, tuple[int, int]] = {}
        #: Stacks of begin events that are waiting for their end events.
        self._open_events: dict[tuple[Any, ...], list[Event]] = defaultdict(list)
        self._is_mxnet = False
        self._user_tags: set[int] | None = None

    def add(self, event: Event) -> None:
        event_type = event.get("ph")
        if event_type == "X":
            start = to_nanoseconds(event["ts"])
            self._add_complete(event, start, start + to_nanoseconds(event["dur"]), is_async=False)
        elif event_type in ("B", "E", "b", "e"):
            is_async = event_type.islower()
            if is_async and event.get("cat") == "operator":
                return  # MXNet writes each operator twice: as B and E, and as b and e.
            key = (event["id"], event["name"]) if is_async else (event.get("tid"),)
            stack = self._open_events[event.get("pid"), key]
            if event_type in ("B", "b"):
                stack.append(event)
            elif stack:
                begin = stack.pop()
                start, end = to_nanoseconds(begin["ts"]), to_nanoseconds(event["ts"])
                self._add_complete(begin, start, end, is_async)

    def add_metadata(self, event: Event) -> None:
        """Note which pids stand for devices."""
        args = event.get("args")
        if event.get("name") in ("process_name", "process_labels") and isinstance(args, dict):
            label = args.get("name", args.get("labels"))
            if isinstance(label, str) and _DEVICE_LANE.search(label):
                self._device_pids.add(parse_id(event.get("pid")))

    def _add_complete(self, event: Event, start: int, end: int, is_async: bool) -> None:
        """Store an event whose start and end are both known."""
        if end < start:
            raise ValueError("The event ends before it starts.")
        category, name, thread = event.get("cat"), str(event["name"]), parse_id(event.get("tid"))
        if category in _WORK_AND_LAUNCH_CATEGORIES:
            args = event.get("args") or {}
            correlation = parse_id(
                args.get("correlation", args.get("correlation id", _NO_CORRELATION))
            )
            if category in _LAUNCH_CATEGORIES:
                self._launches[correlation] = (thread, start)
                return
            device = parse_id(args.get("device", event.get("pid")))
            # The thread column holds the correlation id until `finish` looks up the launch.
            if category in _COPY_CATEGORIES:
                self._copies.extend((start, end, correlation, NONE, NONE, device))
                return
            if name.endswith("s]"):
                name = _PADDLE_DURATION_SUFFIX.sub("", name)
            name_index = self._names.add(name.removeprefix("void "))
            self._kernels.extend((start, end, correlation, name_index, NONE, device))
            return
        if isinstance(event.get("tid"), str):
            name = _PADDLE_DURATION_SUFFIX.sub("", name)
        # MXNet writes a user's range as an async event whose id is its thread. These do nest.
        is_mxnet_task = is_async and event["id"] == event.get("tid")
        if is_mxnet_task or category == "operator":
            self._is_mxnet = True
        if category in _RANGE_CATEGORIES or is_mxnet_task:
            rows, self.pid = self._ranges, parse_id(event.get("pid"))
        elif category in _OPERATOR_CATEGORIES:
            rows = self._operators
        elif category == "ProfileStep":
            rows, name = self._paddle_steps, name.replace("ProfileStep", "ProfilerStep")
        elif category in _PADDLE_PHASE_CATEGORIES and str(event.get("tid")).endswith("(Python)"):
            rows, self.pid = self._paddle_phases, parse_id(event.get("pid"))
            if category == "Dataloader" and name.startswith("_DataLoaderIter"):
                name = category
        elif category in _IGNORED_CATEGORIES:
            return
        else:
            pid = parse_id(event.get("pid"))
            if pid in self._device_pids or _is_on_a_stream(event):
                self.unread_device_events[_category_label(category)] += 1
                return
            if self._ranges and category is not None:
                self._skipped[pid, str(category)] += 1
                return
            rows = self._unclassified[pid, None if category is None else str(category)]
        name_index, step = self._names.add_tag(name)
        rows.extend((start, end, thread, name_index, step, NONE, is_async and not is_mxnet_task))

    def set_user_tags(self, names: list[str]) -> None:
        """Name the user's tags. Other ranges, such as `Optimizer.step#SGD.step`, are operators."""
        # `add_tag` strips one `Iter-N-` prefix, which has been stripped from these names already.
        self._user_tags = {self._names.add_tag(f"Iter-0-{name}")[0] for name in names}

    def count_unended(self) -> int:
        return sum(map(len, self._open_events.values()))

    def finish(self, builder: ProcessBuilder, training_thread: int | None, metadata: Event) -> None:
        """Move the events to `builder`. The thread is known only if xprof_tags ran the profiler."""
        ranges, operators, kernels = self._ranges, self._operators, self._kernels
        unclassified = self._sort_unclassified()
        if training_thread is not None and self._user_tags is not None:
            if self._is_mxnet:  # MXNet's thread ids are hashes, which match no real thread.
                range_count = len(ranges) // _RANGE_WIDTH
                ranges[_THREAD_COLUMN::_RANGE_WIDTH] = array("q", [training_thread]) * range_count
            ranges, framework_ranges = _partition_by_name(ranges, self._user_tags.__contains__)
            operators += framework_ranges
        elif self._paddle_phases:
            ranges += self._paddle_phases
        elif not (ranges or operators or kernels):
            ranges = unclassified
        elif not (ranges or self._is_mxnet):
            ranges, operators = _partition_by_name(
                operators, lambda index: not _OPERATOR_NAME.search(self._names[index])
            )
        self._launches.pop(_NO_CORRELATION, None)
        for work in (kernels, self._copies):
            for offset in range(0, len(work), _KERNEL_WIDTH):
                correlation = work[offset + _THREAD_COLUMN]
                thread, launch_time = self._launches.get(correlation, (NONE, NONE))
                work[offset + _THREAD_COLUMN] = thread
                work[offset + _LAUNCH_COLUMN] = launch_time
        builder.ranges += ranges
        if training_thread is None:
            builder.ranges += self._paddle_steps
        builder.operators, builder.kernels, builder.copies = operators, kernels, self._copies
        builder.metadata.update(source="framework", has_unread_work=bool(self.unread_device_events))
        distributed = metadata.get("distributedInfo")
        if isinstance(distributed, dict) and type(distributed.get("rank")) is int:
            builder.metadata.setdefault("rank", parse_id(distributed["rank"]))
            builder.metadata["has_rank"] = True
        if isinstance(host := metadata.get("host_name"), str) and host:
            builder.metadata.setdefault("host", text(host))

    def _sort_unclassified(self) -> array[int]:
        """Return the host's events of unknown categories. A lane's name may follow its events."""
        on_host = array("q")
        for (pid, category), rows in self._unclassified.items():
            if pid in self._device_pids:
                self._skipped[pid, category] += len(rows) // _RANGE_WIDTH
            else:
                (self._operators if category is None else on_host).extend(rows)
        for (pid, category), count in self._skipped.items():
            if pid in self._device_pids:
                self.unread_device_events[_category_label(category)] += count
        return on_host


def _is_on_a_stream(event: Event) -> bool:
    args = event.get("args")
    return isinstance(args, dict) and "stream" in args and "device" in args


def _category_label(category: object) -> str:
    return "no category" if category is None else str(category)


def _partition_by_name(
    rows: array[int], predicate: Callable[[int], bool]
) -> tuple[array[int], array[int]]:
    """Split flat range rows into those whose name's index satisfies `predicate`, and the rest."""
    matching, rest = array("q"), array("q")
    for offset in range(0, len(rows), _RANGE_WIDTH):
        target = matching if predicate(rows[offset + _NAME_COLUMN]) else rest
        target.extend(rows[offset : offset + _RANGE_WIDTH])
    return matching, rest
