"""Interprets the Chrome trace events of PyTorch's, Paddle's and MXNet's profilers.

Such a file describes one process, unless someone has merged several.
"""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from xprof_tags._base.names import text
from xprof_tags.analysis.model import NONE, Ints, Kernels, Names, Ranges
from xprof_tags.analysis.read import device_events
from xprof_tags.analysis.read.builder import ProcessBuilder, append_rows
from xprof_tags.analysis.read.events import (
    Event,
    TimedEvents,
    arg_values,
    parse_id,
    split_by_pid,
    to_integers,
)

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

_UNKNOWN_PID = 0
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
        self.malformed_count = 0
        self._names = names
        #: Flat rows by pid. Those of a launch are its correlation id, thread, time and kind.
        self._ranges: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._operators: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._launches: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._paddle_phases: dict[int, array[int]] = defaultdict(lambda: array("q"))
        self._kernels, self._copies, self._paddle_steps = array("q"), array("q"), array("q")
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
            self._add_by_pid(self._ranges, timed, is_async and not is_mxnet_task)  # Tasks do nest.
        elif category in _OPERATOR_CATEGORIES:
            self._add_by_pid(self._operators, timed, is_async)
        elif category == "ProfileStep":
            timed.names = [name.replace("ProfileStep", "ProfilerStep") for name in timed.names]
            self._add_rows(self._paddle_steps, timed, is_async)
        elif category in _PADDLE_PHASE_CATEGORIES and str(last.tid).endswith("(Python)"):
            if category == "Dataloader":  # Paddle's own summary calls its iterators so too.
                timed.names = [
                    category if name.startswith("_DataLoaderIter") else name for name in timed.names
                ]
            self._add_by_pid(self._paddle_phases, timed, is_async)
        elif category not in _IGNORED_CATEGORIES:
            self._add_unclassified(category, timed, is_async)

    def _add_by_pid(self, rows: dict[int, array[int]], timed: TimedEvents, is_async: bool) -> None:
        for pid, of_process in timed.by_pid():
            self._add_rows(rows[pid], of_process, is_async)

    def _add_rows(self, rows: array[int], timed: TimedEvents, is_async: bool) -> None:
        is_paddle = isinstance(timed.events[0].tid, str)
        name, step = self._names.add_tags(
            list(map(_without_duration, timed.names)) if is_paddle else timed.names
        )
        append_rows(rows, timed.start, timed.end, timed.threads(), name, step, NONE, is_async)

    def _add_work(self, category: str, timed: TimedEvents) -> None:
        """Store kernels, copies or launches."""
        keys = ("correlation", "correlation id", "device", "stream")
        ids, paddle_ids, devices, streams = arg_values(timed.events, *keys)
        correlation = to_integers(_fill_in(ids, paddle_ids), _parse_correlation)
        if category in _LAUNCH_CATEGORIES:
            kind = np.fromiter(map(device_events.kind_of_call, timed.names), np.int64)
            columns = correlation, timed.threads(), timed.start, kind
            for pid, mask in split_by_pid(timed.events):
                append_rows(self._launches[pid], *(column[mask] for column in columns))
            return
        device = to_integers(_fill_in(devices, [event.pid for event in timed.events]), parse_id)
        place = device, to_integers(streams, lambda each: NONE if each is None else parse_id(each))
        # The thread column holds the correlation id until `finish` looks up the launch.
        if category in _COPY_CATEGORIES:
            append_rows(self._copies, timed.start, timed.end, correlation, NONE, NONE, *place)
            return
        index_of = {
            name: self._names.add(_without_duration(name).removeprefix("void "))
            for name in dict.fromkeys(timed.names)
        }
        name_index = np.array([index_of[name] for name in timed.names])
        append_rows(self._kernels, timed.start, timed.end, correlation, name_index, NONE, *place)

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
        self,
        builders: dict[int, ProcessBuilder],
        profiled_thread: tuple[int, int] | None,
        metadata: dict[str, Any],
    ) -> None:
        """Move the events to the builders. The thread is known if xprof_tags ran the profiler."""
        unclassified = self._sort_unclassified()
        # MXNet and Paddle also use pids for lanes, so only ranges and launches show a process.
        pids = list({**self._ranges, **self._paddle_phases} or self._launches or [_UNKNOWN_PID])
        if profiled_thread is not None:
            pids = [profiled_thread[0]]
        elif not self._paddle_steps:
            pids = list(dict.fromkeys([*pids, *self._launches]))

        def rows_of(pid: int, by_pid: dict[int, array[int]]) -> array[int]:
            own = [key for key in by_pid if key == pid or (pid == pids[0] and key not in pids)]
            return reduce(iadd, map(by_pid.pop, own)) if own else array("q")

        launches = {pid: _Launches(rows_of(pid, self._launches)) for pid in pids}
        kernels, copies = Kernels.from_rows(self._kernels), Kernels.from_rows(self._copies)
        owner_of = _owners_of_devices(kernels.followed_by(copies), launches)
        for pid in pids:
            builder = builders[pid]
            ranges, operators = rows_of(pid, self._ranges), rows_of(pid, self._operators)
            if profiled_thread is not None and self._user_tags is not None:
                if self._is_mxnet:  # MXNet's thread ids are hashes, which match no real thread.
                    Ranges.from_rows(ranges).thread[:] = profiled_thread[1]
                ranges, framework_ranges = _partition_by_name(ranges, self._user_tags.__contains__)
                operators += framework_ranges
            elif self._paddle_phases:
                ranges += rows_of(pid, self._paddle_phases)
            elif not (ranges or operators or len(kernels)):
                ranges = unclassified
            elif not (ranges or self._is_mxnet):
                ranges, operators = _partition_by_name(
                    operators, lambda index: not _OPERATOR_NAME.search(self._names[index])
                )
            builder.ranges += ranges
            if profiled_thread is None and pid == pids[0]:
                builder.ranges += self._paddle_steps
            builder.operators = operators
            devices = [device for device, owner in owner_of.items() if owner == pid]
            launches[pid].add_work(builder, kernels, copies, devices)
            self._add_facts(builder, metadata if len(pids) == 1 else {})

    def _add_facts(self, builder: ProcessBuilder, metadata: dict[str, Any]) -> None:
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
                (self._operators[pid] if category is None else on_host).extend(rows)
        for (pid, category), count in self._skipped.items():
            if pid in self._device_pids:
                self.unread_device_events[_category_label(category)] += count
        return on_host


class _Launches:
    """One process's calls to its device's runtime."""

    def __init__(self, rows: array[int]) -> None:
        calls = np.asarray(rows, np.int64).reshape(-1, 4)
        calls = calls[calls[:, 0] != _NO_CORRELATION]
        # The first row stands for a launch that is missing. Of two with one id, the later counts.
        by_id = calls[np.argsort(calls[:, 0], kind="stable")]
        self._ids, self._threads, self._times, self._kinds = np.concatenate([[[NONE] * 4], by_id]).T

    def _find(self, correlations: Ints) -> Ints:
        found = np.searchsorted(self._ids, correlations, "right") - 1
        return np.where(self._ids[found] == correlations, found, 0)

    def misfit(self, work: Kernels) -> tuple[int, int]:
        """How many events lack a launch before them, and how long the others took to start."""
        launch = self._times[self._find(work.thread)]
        fits = (launch != NONE) & (launch <= work.start)
        return int((~fits).sum()), int((work.start[fits] - launch[fits]).sum())

    def add_work(
        self, builder: ProcessBuilder, kernels: Kernels, copies: Kernels, devices: list[int]
    ) -> None:
        """Add the work on these devices, each event with the thread and the time of its launch."""
        has_work = np.zeros(len(self._ids), bool)
        for rows, work in ((builder.kernels, kernels), (builder.copies, copies)):
            work = work.take(np.isin(work.device, devices))
            has_work[found := self._find(work.thread)] = True
            work.thread, work.launch = self._threads[found], self._times[found]
            append_rows(rows, *work.columns())
        lost = device_events.lost_launches(self._times, self._kinds, has_work)
        builder.metadata["lost_launches"] = lost


def _owners_of_devices(work: Kernels, launches: dict[int, _Launches]) -> dict[int, int]:
    """Correlation ids repeat between processes, so a device goes to the one whose launches fit."""
    owners = {}
    for device in np.unique(work.device).tolist():
        on_device = work.take(work.device == device)
        owners[device] = min(launches, key=lambda pid: launches[pid].misfit(on_device))
    return owners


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
