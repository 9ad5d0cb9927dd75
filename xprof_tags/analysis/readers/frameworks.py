"""The Chrome trace events of PyTorch's, Paddle's and MXNet's profilers. A file is one process."""

from __future__ import annotations

import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from xprof_tags.analysis.model import NONE, Names, ProcessBuilder

Event = dict[str, Any]
_RANGES = ("user_annotation", "PythonUserDefined")
_OPERATORS = ("cpu_op", "Operator", "operator", None)
_KERNELS = ("kernel", "Kernel")
_LAUNCHES = ("cuda_runtime", "cuda_driver", "Runtime", "CudaRuntime")
_PADDLE_THREAD = re.compile(r"(\d{1,18})\((Python|C\+\+)\)")
_PADDLE_SUFFIX = re.compile(r"\[[\d.]+ [num]?s\]\Z")
#: Until 2022, PyTorch filed users' ranges among its operators, whose names look like this.
_OPERATOR_NAME = re.compile(r"::|Backward\w*$|^nccl:| dygraph$")


def nanoseconds(microseconds: Any) -> int:
    if isinstance(microseconds, str):
        microseconds = float(microseconds)
    if microseconds > 1e13:  # since the epoch: times 1000, a float would lose the last digits
        whole = int(microseconds)
        value = whole * 1000 + round((microseconds - whole) * 1000)
    else:
        value = round(microseconds * 1000)
    if not -(2**61) < value < 2**61:
        raise OverflowError
    return int(value)


def number(identifier: Any) -> int:
    """A process's or thread's id, which some profilers write as text."""
    if type(identifier) is int and abs(identifier) < 2**63:
        return identifier
    text = str(identifier)
    if found := _PADDLE_THREAD.fullmatch(text):
        text = found[1]
    return int(text) if text.isdecimal() and len(text) < 19 else zlib.crc32(ascii(text).encode())


class FrameworkEvents:
    def __init__(self, names: Names) -> None:
        self.pid = 0
        self._names = names
        self._ranges, self._operators, self._kernels = array("q"), array("q"), array("q")
        self._paddle_steps = array("q")
        #: Events of no known kind. They are the ranges of a trace that has nothing else.
        self._others = array("q")
        self._launches: dict[int, tuple[int, int]] = {}
        self._begun: dict[tuple[Any, ...], list[Event]] = defaultdict(list)
        self._is_mxnet = False
        self._tags: set[int] | None = None

    def add(self, event: Event) -> None:
        phase = event.get("ph")
        if phase == "X":
            start = nanoseconds(event["ts"])
            self._add(event, start, start + nanoseconds(event["dur"]), False)
        elif phase in ("B", "E") or (phase in ("b", "e") and event.get("cat") != "operator"):
            # MXNet gives each operator twice, in both cases of the letters.
            is_async = phase.islower()
            key = (event["id"], event["name"]) if is_async else (event.get("tid"),)
            begun = self._begun[event.get("pid"), key]
            if phase in "Bb":
                begun.append(event)
            elif begun:
                first = begun.pop()
                self._add(first, nanoseconds(first["ts"]), nanoseconds(event["ts"]), is_async)

    def _add(self, event: Event, start: int, end: int, is_async: bool) -> None:
        if end < start:
            raise ValueError
        category, name, thread = event.get("cat"), str(event["name"]), number(event.get("tid"))
        if category in _KERNELS or category in _LAUNCHES:
            args = event.get("args") or {}
            link = number(args.get("correlation", args.get("correlation id", NONE + 1)))
            if category in _LAUNCHES:
                self._launches[link] = (thread, start)
            else:
                device = number(args.get("device", event.get("pid")))
                self._kernels.extend(
                    (start, end, link, self._names.add(name.removeprefix("void ")), NONE, device)
                )
            return
        if isinstance(event.get("tid"), str):
            name = _PADDLE_SUFFIX.sub("", name)
        is_task = is_async and event["id"] == event.get("tid")  # of MXNet's
        self._is_mxnet |= is_task or category == "operator"
        if category in _RANGES or is_task:
            rows, self.pid = self._ranges, number(event.get("pid"))
        elif category in _OPERATORS:
            rows = self._operators
        elif category == "ProfileStep":
            rows, name = self._paddle_steps, name.replace("ProfileStep", "ProfilerStep")
        elif self._ranges or category == "Trace":
            return
        else:
            rows = self._others
        rows.extend((start, end, thread, *self._names.add_tag(name), NONE, is_async > is_task))

    def keep_tags(self, names: list[str]) -> None:
        """Ranges of other names, such as `Optimizer.step#SGD.step`, are the framework's own."""
        self._tags = {self._names.add_tag(f"Iter-0-{name}")[0] for name in names}

    def unended(self) -> int:
        return sum(map(len, self._begun.values()))

    def finish(self, builder: ProcessBuilder, thread: int | None, beside: Event) -> None:
        """`thread` is the training thread, if this library ran the profiler."""
        ranges, operators, kernels = self._ranges, self._operators, self._kernels
        tags = self._tags
        if thread is not None and tags is not None:
            if self._is_mxnet:  # Its ids are hashes.
                ranges[2::7] = array("q", [thread]) * (len(ranges) // 7)
            ranges, own = _split(ranges, tags.__contains__)
            operators += own
        elif not (ranges or operators or kernels):
            ranges = self._others
        elif not (ranges or self._is_mxnet):
            ranges, operators = _split(
                operators, lambda i: not _OPERATOR_NAME.search(self._names[i])
            )
        self._launches.pop(NONE + 1, None)
        for at in range(0, len(kernels), 6):
            kernels[at + 2], kernels[at + 4] = self._launches.get(kernels[at + 2], (NONE, NONE))
        builder.ranges += ranges if thread is not None else ranges + self._paddle_steps
        builder.operators, builder.kernels = operators, kernels
        builder.facts["source"] = "framework"
        job = beside.get("distributedInfo")
        if isinstance(job, dict) and type(job.get("rank")) is int:
            builder.facts.setdefault("rank", number(job["rank"]))


def _split(rows: array[int], wanted: Callable[[int], bool]) -> tuple[array[int], array[int]]:
    """The ranges whose name is wanted, and the others."""
    parts = array("q"), array("q")
    for at in range(0, len(rows), 7):
        parts[not wanted(rows[at + 3])].extend(rows[at : at + 7])
    return parts
