"""Chrome trace events, and their conversion to columns.

A large trace has millions of events, so the readers take a list of them at a time.
"""

from __future__ import annotations

import json
import math
import re
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import compress
from operator import attrgetter
from typing import Any, TypeVar

import msgspec
import numpy as np

from xprof_tags.analysis.model import NONE, Floats, Ints, Mask

#: What msgspec raises for JSON that is invalid, not strict, or not of the expected types.
DECODE_ERRORS = (msgspec.DecodeError, ValueError, RecursionError)
_MAX_MICROSECONDS = 2**61 / 1000
_PADDLE_THREAD_ID = re.compile(r"(\d{1,18})\((Python|C\+\+)\)")
_NO_ARGS = msgspec.Raw(b"{}")

Kind = TypeVar("Kind", bound=Hashable)


class Event(msgspec.Struct, gc=False):
    """One event, with the field names of the format. Times are in microseconds."""

    ph: str | None = None
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float = math.nan
    dur: float = math.nan
    id: int | str | None = None
    #: It is most of a trace's text and is rarely needed, so it is parsed only on demand.
    args: msgspec.Raw = _NO_ARGS

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Event:
        """Make an event from fields of any type. A time that is no number becomes NaN."""

        def text(key: str) -> str | None:
            return None if fields.get(key) is None else str(fields[key])

        def identifier(key: str) -> int | str | None:
            value = fields.get(key)
            is_whole = type(value) is int or (type(value) is float and value.is_integer())
            return int(fields[key]) if is_whole else text(key)

        return cls(
            ph=text("ph"),
            cat=text("cat"),
            name=text("name"),
            pid=identifier("pid"),
            tid=identifier("tid"),
            ts=_to_float(fields.get("ts")),
            dur=_to_float(fields.get("dur")),
            id=identifier("id"),
            args=msgspec.Raw(json.dumps(fields["args"]).encode()) if "args" in fields else _NO_ARGS,
        )

    def parse_args(self) -> Any:
        return json.loads(bytes(self.args))


#: Parses a JSON array of events. It is not strict, as some profilers write times as strings.
decode_events = msgspec.json.Decoder(list[Event], strict=False).decode


def group_by_kind(
    events: list[Event], kind_of: Callable[[str | None, str | None], Kind]
) -> dict[Kind, list[Event]]:
    """Sort events into groups by their `ph` and `cat`. Each group keeps the events' order."""
    by_kind: dict[Kind, list[Event]] = {}
    by_fields: dict[tuple[str | None, str | None], list[Event]] = {}
    event_type = category = group = None
    for event in events:
        if event.ph != event_type or event.cat != category or group is None:
            fields = event_type, category = event.ph, event.cat
            if (group := by_fields.get(fields)) is None:
                group = by_fields[fields] = by_kind.setdefault(kind_of(*fields), [])
        group.append(event)
    return by_kind


@cache
def _args_decoder(
    keys: tuple[str, ...], default: Any
) -> tuple[Callable[[bytes], list[Any]], list[str]]:
    """Return a parser for a list of `args` objects, and the attribute that each key gets."""
    key_of_field = {f"field_{index}": key for index, key in enumerate(keys)}
    fields: Any = [(field, Any, default) for field in key_of_field]
    args: Any = msgspec.defstruct("Args", fields, rename=key_of_field, gc=False)
    return msgspec.json.Decoder(list[args]).decode, list(key_of_field)


def arg_values(events: list[Event], *keys: str, default: Any = None) -> list[list[Any]]:
    """For each key, return its value in each event's `args`, or the default."""
    decode, fields = _args_decoder(keys, default)
    if all(event.args is _NO_ARGS for event in events):
        return [[default] * len(events) for _ in keys]
    try:
        parsed = decode(b"[%b]" % b",".join([event.args for event in events]))
    except DECODE_ERRORS:  # Some are no objects, or not strict JSON.
        objects = [_args_or_nothing(event) for event in events]
        return [[args.get(key, default) for args in objects] for key in keys]
    return [list(map(attrgetter(field), parsed)) for field in fields]


def _args_or_nothing(event: Event) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(args := event.parse_args(), dict):
            return args
    return {}


def _to_float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def to_floats(values: list[Any]) -> Floats:
    """Convert JSON values. What is not a number becomes NaN."""
    try:
        return np.fromiter(values, np.float64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.array(list(map(_to_float, values)))


def to_integers(values: list[Any], convert: Callable[[Any], int]) -> Ints:
    """Convert JSON values. `convert` gets those that are not 64-bit integers already."""
    if values and values.count(values[0]) == len(values):
        return np.full(len(values), convert(values[0]), np.int64)
    if set(map(type, values)) == {int}:
        with suppress(OverflowError):
            return np.array(values, np.int64)
    return np.array(list(map(convert, values)), np.int64)


def to_nanoseconds(microseconds: Floats) -> Ints:
    """Convert times or durations. One that is NaN or out of range becomes NONE."""
    is_valid = np.abs(microseconds) < _MAX_MICROSECONDS
    if len(microseconds) and is_valid.all() and microseconds.max() <= 1e13:
        return np.rint(microseconds * 1000).astype(np.int64)
    microseconds = np.where(is_valid, microseconds, 0)
    # Multiplying a time since the epoch as a float would lose its last digits.
    whole = np.where(microseconds > 1e13, microseconds, 0).astype(np.int64)
    nanoseconds = whole * 1000 + np.rint((microseconds - whole) * 1000).astype(np.int64)
    return np.where(is_valid, nanoseconds, NONE)


def parse_id(identifier: Any) -> int:
    """Convert an id, such as a pid or tid, to an integer. An id that is not a number is hashed."""
    if type(identifier) is int and abs(identifier) < 2**63:
        return identifier
    return _parse_text_id(str(identifier))


@lru_cache(1024)
def _parse_text_id(text: str) -> int:
    if match := _PADDLE_THREAD_ID.fullmatch(text):
        text = match[1]
    return int(text) if text.isdecimal() and len(text) < 19 else zlib.crc32(ascii(text).encode())


def pids_of(events: list[Event]) -> Ints:
    return to_integers([event.pid for event in events], parse_id)


def threads_of(events: list[Event]) -> Ints:
    return to_integers([event.tid for event in events], parse_id)


def split_by_pid(events: list[Event]) -> Iterator[tuple[int, Mask]]:
    """Yield each pid in order of appearance, with the mask of its events."""
    pids = pids_of(events)
    for pid in dict.fromkeys(pids[:1].tolist() + pids[1:][pids[1:] != pids[:-1]].tolist()):
        yield pid, pids == pid


@dataclass
class TimedEvents:
    """Events with a name, a start and an end. The constructors leave out those that lack one."""

    events: list[Event]
    names: list[str]
    start: Ints
    end: Ints

    def __len__(self) -> int:
        return len(self.events)

    @classmethod
    def from_complete(cls, events: list[Event]) -> TimedEvents:
        start = _times(events)
        duration = to_nanoseconds(to_floats([event.dur for event in events]))
        return cls._of_valid(events, start, np.where(duration < 0, NONE, start + duration))

    @classmethod
    def from_pairs(cls, begins: list[Event], ends: list[Event]) -> TimedEvents:
        return cls._of_valid(begins, _times(begins), _times(ends))

    @classmethod
    def _of_valid(cls, events: list[Event], start: Ints, end: Ints) -> TimedEvents:
        names: list[Any] = [event.name for event in events]
        is_valid = (start != NONE) & (end >= start)
        if not all(names):
            is_valid &= np.array([name is not None for name in names])
        return cls(events, names, start, end).take(is_valid)

    def take(self, mask: Mask | Iterable[bool]) -> TimedEvents:
        selected = mask if isinstance(mask, np.ndarray) else np.fromiter(mask, bool, len(self))
        if selected.all():
            return self
        flags = selected.tolist()
        events, names = list(compress(self.events, flags)), list(compress(self.names, flags))
        return TimedEvents(events, names, self.start[selected], self.end[selected])

    def by_pid(self) -> Iterator[tuple[int, TimedEvents]]:
        return ((pid, self.take(mask)) for pid, mask in split_by_pid(self.events))

    def threads(self) -> Ints:
        return threads_of(self.events)


def _times(events: list[Event]) -> Ints:
    return to_nanoseconds(to_floats([event.ts for event in events]))
