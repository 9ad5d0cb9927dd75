"""Adds the library's own events, and the true names, to the file of a framework's profiler."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from xprof_tags._base import names
from xprof_tags.backend import Unavailable

_EVENTS_BEGIN = re.compile(rb'"traceEvents"\s*:\s*\[[\s,]*')  # MXNet may leave a comma here.
_BASE_TIME = re.compile(rb'"baseTimeNanoseconds"\s*:\s*(\d+)')
_CHUNK_BYTES = 1 << 20


class AddedEvent(NamedTuple):
    """An event that the profiler couldn't record. Times are nanoseconds since the epoch."""

    kind: str  # nested, overlapping or mark
    name: str
    category: str
    thread_id: int
    start: int
    end: int
    args: dict[str, object]


class SafeNames:
    """Stands in for names that a profiler would damage: none escapes them, and MXNet cuts them."""

    _SAFE = re.compile(r"[\w .:#+-]{1,100}", re.ASCII)
    _STAND_IN = re.compile(rb"xprof_tags name (\d+);")

    def __init__(self) -> None:
        self._stand_ins: dict[str, str] = {}
        self._escaped: list[bytes] = []

    def get(self, name: str) -> str:
        if self._SAFE.fullmatch(name):
            return name
        if name not in self._stand_ins:
            self._stand_ins[name] = f"xprof_tags name {len(self._escaped)};"
            self._escaped.append(json.dumps(name)[1:-1].encode())
        return self._stand_ins[name]

    def restore(self, text: bytes) -> bytes:
        """Put the true names back into a piece of JSON."""
        return self._STAND_IN.sub(lambda match: self._escaped[int(match[1])], text)


def complete_file(
    raw_path: str,
    path: str,
    header: dict[str, object],
    added: Sequence[AddedEvent],
    safe_names: SafeNames,
) -> None:
    """Copy the profiler's file, in chunks of whole lines, with our events in front of its own."""
    with open(raw_path, "rb") as source, open(path, "wb") as out:
        source.seek(max(os.path.getsize(raw_path) - _CHUNK_BYTES, 0))
        tail = source.read()
        source.seek(0)
        head = source.read(_CHUNK_BYTES) + source.readline()
        base_time, events_begin = _BASE_TIME.search(head + tail), _EVENTS_BEGIN.search(head)
        if events_begin is None:
            raise Unavailable("the profiler's file holds no events")
        out.write(head[: events_begin.end()].rstrip(b", \r\n\t") + b"\n")
        events = _chrome_events(header, added, int(base_time[1]) if base_time else 0)
        out.write(",\n".join(map(json.dumps, events)).encode())
        chunk = head[events_begin.end() :]
        out.write(b"\n" if chunk.startswith(b"]") else b",\n")
        while chunk:
            out.write(safe_names.restore(chunk))
            chunk = source.read(_CHUNK_BYTES) + source.readline()


def _chrome_events(
    header: dict[str, object], added: Sequence[AddedEvent], base_time: int
) -> Iterator[dict[str, Any]]:
    pid = os.getpid()
    header = {**header, "epoch_offset_ns": base_time}
    yield {"ph": "M", "name": names.DOMAIN, "pid": pid, "tid": header["thread"], "args": header}
    for number, (kind, name, category, thread_id, start, end, args) in enumerate(added):
        event = {"name": name, "cat": category, "pid": pid, "tid": thread_id}
        event["ts"] = (start - base_time) / 1000
        end = max(start, end)  # The wall clock may have been set back.
        if kind == "mark":
            yield {"ph": "i", **event, "args": args}
        elif kind == "nested":
            yield {"ph": "X", **event, "dur": (end - start) / 1000}
        else:
            event["id"] = f"{names.DOMAIN} {number}"
            yield {"ph": "b", **event, "args": args}
            yield {"ph": "e", **event, "ts": (end - base_time) / 1000}
