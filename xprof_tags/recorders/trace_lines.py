"""Formats the lines of the built-in trace, which docs/reference/formats.md describes."""

from __future__ import annotations

import json
import operator
import os
from collections.abc import Iterable, Mapping
from json.encoder import encode_basestring_ascii as quote
from typing import Any

from xprof_tags._base.names import Tag
from xprof_tags._base.stack import thread

#: Ended ranges are buffered in one flat list, as a tag, a step, a thread id, a start and an end
#: for each. That makes no object per range for the garbage collector to visit.
VALUES_PER_RANGE = 5


def thread_ids(values: list[Any]) -> set[int]:
    return set(values[2::VALUES_PER_RANGE])


def range_lines(values: list[Any], pid: int, threads: set[int]) -> bytes:
    """The lines of the buffered ranges. `threads` must be `thread_ids(values)`.

    Formatting is half of a traced range's cost, so a single `%` does it for all of them, and
    whatever they have in common goes into the templates. Times are written as nanoseconds with
    an exponent, which is exact, and twice as fast as placing a decimal point.
    """
    tags, steps, tids, starts, ends = (values[n::VALUES_PER_RANGE] for n in range(VALUES_PER_RANGE))
    columns: list[Iterable[object]] = []
    prefix_format, tid_format = "", "%d"
    if (distinct_steps := set(steps)) != {None}:
        prefixes = {step: b"" if step is None else b"Iter-%d-" % step for step in distinct_steps}
        prefix_format = "%s"
        columns.append(map(prefixes.__getitem__, steps))
    if len(threads) == 1:
        tid_format = str(tids[0])
    else:
        columns.append(tids)
    columns += [starts, map(operator.sub, ends, starts)]

    arguments: list[object] = [None] * (len(columns) * len(tags))
    for index, column in enumerate(columns):
        arguments[index :: len(columns)] = column
    tail = f',"cat":"user","pid":{pid},"tid":{tid_format},"ts":%de-3,"dur":%de-3}},\n'
    templates = {}
    for tag in set(tags):
        name = quote(tag.name)[1:-1].replace("%", "%%")
        line = f'{{"ph":"X","name":"{prefix_format}{name}"{color_args(tag)}{tail}'
        templates[tag] = line.encode()
    return b"".join(map(templates.__getitem__, tags)) % tuple(arguments)


def color_args(tag: Tag) -> str:
    return "" if tag.color is None else f',"args":{{"color":"#{tag.color:06X}"}}'


def event_line(phase: str, name: str, pid: int, tid: int, **fields: object) -> str:
    event = {"ph": phase, "name": name, "pid": pid, "tid": tid, **fields}
    return json.dumps(event, separators=(",", ":")) + ",\n"


def metadata_line(name: str, args: object, tid: int | None = None) -> str:
    return event_line("M", name, os.getpid(), tid or thread.id, args=args)


def measurement_line(name: str, pid: int, tid: int, start: int, values: Mapping[str, int]) -> str:
    """As `event_line` would make it, but faster, since there is one for each range."""
    args = "".join([f',"{key}":{value}' for key, value in values.items()])
    head = f'{{"ph":"M","name":"{name}","pid":{pid},"tid":{tid}'
    return f'{head},"args":{{"start_ns":{start}{args}}}}},\n'


def overlapping_range_lines(
    name: str, category: str, range_id: int, pid: int, tid: int, start: int, end: int, args: str
) -> str:
    """The begin and end lines of a range. `args` is JSON with a leading comma, or empty."""
    shared = f'"name":{quote(name)},"cat":"{category}","id":{range_id},"pid":{pid},"tid":{tid}'
    return (
        f'{{"ph":"b",{shared},"ts":{start / 1000:.3f}{args}}},\n'
        f'{{"ph":"e",{shared},"ts":{max(start, end) / 1000:.3f}}},\n'
    )
