"""Interprets the Chrome trace events of PyTorch's, Paddle's and MXNet's profilers.

Each of their files describes one process.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from xprof_tags._base.names import text
from xprof_tags.analysis.model import NONE, Kernels, Names, ProcessBuilder, Ranges, append_rows
from xprof_tags.analysis.readers.events import Event, TimedEvents, arg_values, parse_id, to_integers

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
#: Events that are no work of the job's, though some are drawn in a device's lanes.
_IGNORED_CATEGORIES = ("Trace", "gpu_user_annotation", "cuda_sync", "cuda_event", "overhead")
#: The names that profilers give to a device's lanes, such as `GPU 0` and `/device:GPU:0`.
_DEVICE_LANE = re.compile(r"(?:^|[/:])(?:[GTXNH]PU|MTIA)[ :]\d", re.I)
#: Paddle appends each event's duration to its name, as in `matmul[1.5 ms]`.
_PADDLE_DURATION_SUFFIX = re.compile(r"\[[\d.]+ [num]?s\]\Z")
#: Until 2022, PyTorch gave users' ranges the operators' category, so only names tell them apart.
_OPERATOR_NAME = re.compile(r"::|Backward\w*$|^nccl:| dygraph$")
#: Stands in for the correlation id of a kernel or launch that has none.
_NO_CORRELATION = NONE + 1

_RANGE_WIDTH = len(Ranges.from_rows().columns())


def kind_of(event_type: str | None, category: str | None) -> tuple[str | None, str | None]:
    """Return an event type and a category that stand for all those that are read together."""
    if event_type in ("B", "E", "b", "e"):
        return "B", None
    if event_type != "X":
        return None, None
    for alike in (_RANGE_CATEGORIES, _KERNEL_CATEGORIES, _COPY_CATEGORIES, _LAUNCH_CATEGORIES):
        if category in alike:
            return "X", alike[0]
    return "X", category


class FrameworkEvents:
    """Collects a framework profiler's events, and sorts them into ranges, operators and kernels."""

    def __init__(self, names: Names) -> None:
        self.pid = 0
        self.malformed_count = 0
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
        #: Flat rows of each kernel launch's correlation id, thread and time.
        self._launches = array("q")
        #: Stacks of begin events that are waiting for their end events.
        self._open_events: dict[tuple[Any, ...], list[Event]] = defaultdict(list)
        self._is_mxnet = False
        self._user_tags: set[int] | None = None

    def add(self, event_type: str | None, category: str | None, events: list[Event]) -> None:
        """Add events of one kind, as `kind_of` gives it."""
        if event_type == "X":
            timed = TimedEvents.from_complete(events)
            self.malformed_count += len(events) - len(timed)
            self._add_timed(category, timed)
        elif event_type == "B":
            for (category, is_async, is_task), (begins, ends) in self._pair(events).items():
                timed = TimedEvents.from_pairs(begins, ends)
                self.malformed_count += len(begins) - len(timed)
                self._add_timed(category, timed, is_async=is_async, is_mxnet_task=is_task)

    def _pair(
        self, events: list[Event]
    ) -> dict[tuple[str | None, bool, bool], tuple[list[Event], list[Event]]]:
        """Return begin events and their end events, by category, async, and MXNet task or not."""
        pairs: dict[Any, tuple[list[Event], list[Event]]] = defaultdict(lambda: ([], []))
        for event in events:
            is_async = event.ph in ("b", "e")
            if is_async and event.cat == "operator":
                continue  # MXNet writes each operator twice: as B and E, and as b and e.
            if is_async and (event.id is None or event.name is None):
                self.malformed_count += 1
                continue
            key = (event.pid, event.id, event.name) if is_async else (event.pid, event.tid)
            stack = self._open_events[key]
            if event.ph in ("B", "b"):
                stack.append(event)
            elif stack:
                begin = stack.pop()
                # MXNet writes a user's range as an async event whose id is its thread.
                begins, ends = pairs[begin.cat, is_async, is_async and begin.id == begin.tid]
                begins.append(begin)
                ends.append(event)
        return pairs

    def add_metadata(self, event: Event) -> None:
        """Note which pids stand for devices."""
        if event.name in ("process_name", "process_labels"):
            args = event.parse_args()
            label = args.get("name", args.get("labels")) if isinstance(args, dict) else None
            if isinstance(label, str) and _DEVICE_LANE.search(label):
                self._device_pids.add(parse_id(event.pid))

    def _add_timed(
        self,
        category: str | None,
        timed: TimedEvents,
        is_async: bool = False,
        is_mxnet_task: bool = False,
    ) -> None:
        if not len(timed):
            return
        self._is_mxnet |= is_mxnet_task or category == "operator"
        last = timed.events[-1]
        if category in (*_KERNEL_CATEGORIES, *_COPY_CATEGORIES, *_LAUNCH_CATEGORIES):
            self._add_work(category, timed)
        elif category in _RANGE_CATEGORIES or is_mxnet_task:
            self.pid = parse_id(last.pid)
            self._add_rows(self._ranges, timed, is_async and not is_mxnet_task)  # Tasks do nest.
        elif category in _OPERATOR_CATEGORIES:
            self._add_rows(self._operators, timed, is_async)
        elif category == "ProfileStep":
            timed.names = [name.replace("ProfileStep", "ProfilerStep") for name in timed.names]
            self._add_rows(self._paddle_steps, timed, is_async)
        elif category in _PADDLE_PHASE_CATEGORIES and str(last.tid).endswith("(Python)"):
            self.pid = parse_id(last.pid)
            if category == "Dataloader":  # Paddle's own summary calls its iterators so too.
                timed.names = [
                    category if name.startswith("_DataLoaderIter") else name for name in timed.names
                ]
            self._add_rows(self._paddle_phases, timed, is_async)
        elif category not in _IGNORED_CATEGORIES:
            self._add_unclassified(category, timed, is_async)

    def _add_rows(self, rows: array[int], timed: TimedEvents, is_async: bool) -> None:
        is_paddle = isinstance(timed.events[0].tid, str)
        name, step = self._names.add_tags(
            list(map(_without_duration, timed.names)) if is_paddle else timed.names
        )
        append_rows(rows, timed.start, timed.end, timed.threads(), name, step, NONE, is_async)

    def _add_work(self, category: str, timed: TimedEvents) -> None:
        """Store kernels, copies or launches."""
        ids, paddle_ids, devices = arg_values(
            timed.events, "correlation", "correlation id", "device"
        )
        correlation = to_integers(_fill_in(ids, paddle_ids), _parse_correlation)
        if category in _LAUNCH_CATEGORIES:
            append_rows(self._launches, correlation, timed.threads(), timed.start)
            return
        device = to_integers(_fill_in(devices, [event.pid for event in timed.events]), parse_id)
        # The thread column holds the correlation id until `finish` looks up the launch.
        if category in _COPY_CATEGORIES:
            append_rows(self._copies, timed.start, timed.end, correlation, NONE, NONE, device)
            return
        index_of = {
            name: self._names.add(_without_duration(name).removeprefix("void "))
            for name in dict.fromkeys(timed.names)
        }
        name_index = np.array([index_of[name] for name in timed.names])
        append_rows(self._kernels, timed.start, timed.end, correlation, name_index, NONE, device)

    def _add_unclassified(self, category: str | None, timed: TimedEvents, is_async: bool) -> None:
        streams, devices = arg_values(timed.events, "stream", "device")
        on_host = timed
        if streams.count(None) < len(streams):
            on_host = timed.take(None in pair for pair in zip(streams, devices, strict=True))
        unread_count = len(timed) - len(on_host)
        for pid, of_process in on_host.by_pid():
            if pid in self._device_pids:
                unread_count += len(of_process)
            elif self._ranges and category is not None:
                self._skipped[pid, category] += len(of_process)
            else:
                self._add_rows(self._unclassified[pid, category], of_process, is_async)
        if unread_count:
            self.unread_device_events[_category_label(category)] += unread_count

    def set_user_tags(self, names: list[str]) -> None:
        """Name the user's tags. Other ranges, such as `Optimizer.step#SGD.step`, are operators."""
        # `add_tag` strips one `Iter-N-` prefix, which has been stripped from these names already.
        self._user_tags = {self._names.add_tag(f"Iter-0-{name}")[0] for name in names}

    def count_unended(self) -> int:
        return sum(map(len, self._open_events.values()))

    def finish(
        self, builder: ProcessBuilder, training_thread: int | None, metadata: dict[str, Any]
    ) -> None:
        """Move the events to `builder`. The thread is known only if xprof_tags ran the profiler."""
        ranges, operators, kernels = self._ranges, self._operators, self._kernels
        unclassified = self._sort_unclassified()
        if training_thread is not None and self._user_tags is not None:
            if self._is_mxnet:  # MXNet's thread ids are hashes, which match no real thread.
                Ranges.from_rows(ranges).thread[:] = training_thread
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
        self._look_up_launches()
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

    def _look_up_launches(self) -> None:
        """Give each kernel and copy the thread and the time of its launch, in place."""
        launches = np.asarray(self._launches, np.int64).reshape(-1, 3)
        launches = launches[launches[:, 0] != _NO_CORRELATION]
        # The first row stands for a launch that is missing. Of two with one id, the later counts.
        by_id = launches[np.argsort(launches[:, 0], kind="stable")]
        ids, threads, times = np.concatenate([[[NONE] * 3], by_id]).T
        for work in map(Kernels.from_rows, (self._kernels, self._copies)):
            found = np.searchsorted(ids, work.thread, "right") - 1
            found[ids[found] != work.thread] = 0
            work.thread[:], work.launch[:] = threads[found], times[found]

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


def _without_duration(name: str) -> str:
    return _PADDLE_DURATION_SUFFIX.sub("", name) if name.endswith("s]") else name


def _fill_in(values: list[Any], defaults: list[Any]) -> list[Any]:
    if None not in values:
        return values
    pairs = zip(values, defaults, strict=True)
    return [default if value is None else value for value, default in pairs]


def _parse_correlation(correlation: Any) -> int:
    return _NO_CORRELATION if correlation is None else parse_id(correlation)


def _category_label(category: object) -> str:
    return "no category" if category is None else str(category)


def _partition_by_name(
    rows: array[int], predicate: Callable[[int], bool]
) -> tuple[array[int], array[int]]:
    """Split flat range rows into those whose name's index satisfies `predicate`, and the rest."""
    table = np.asarray(rows, np.int64).reshape(-1, _RANGE_WIDTH)
    name = Ranges.from_rows(rows).name
    matches = np.isin(name, list(filter(predicate, np.unique(name).tolist())))
    return array("q", table[matches].tobytes()), array("q", table[~matches].tobytes())
