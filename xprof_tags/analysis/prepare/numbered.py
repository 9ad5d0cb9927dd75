"""Gives one name to ranges that differ only in a counter, such as `Batch 6` and `Batch 7`."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np

from xprof_tags._base.names import COUNTER_WORDS
from xprof_tags.analysis.model import Ints, Names, Process, intervals

_ANY_NUMBER = re.compile(r"([0-9]+)")
#: A number that is a word of its own, unlike those of the layers `conv1`, `layers.0` and `0`.
_SEPARATE_NUMBER = re.compile(r"(?<=[^A-Za-z0-9.])([0-9]+(?:\.[0-9]+)?)(?![A-Za-z0-9])")
_COUNTER = re.compile(rf"({COUNTER_WORDS})[\W_]*$", re.I)
#: With this many different numbers, even a layer's name or a counter that restarts is folded.
_MANY = 10


def rename(processes: list[Process], names: Names) -> list[Process]:
    """Return the processes, or renamed copies if they have such ranges."""
    calls = _most_calls_in_a_process(processes, len(names))
    families: dict[tuple[bool, tuple[str, ...]], list[tuple[int, list[str]]]] = defaultdict(list)
    for index in np.flatnonzero(calls).tolist():
        if _ANY_NUMBER.search(name := names[index]):
            parts = _SEPARATE_NUMBER.split(name)
            is_separate = len(parts) > 1
            parts = parts if is_separate else _ANY_NUMBER.split(name)
            families[is_separate, tuple(parts[::2])].append((index, parts))

    new_name = np.arange(len(names))
    for (is_separate, words), members in families.items():
        indexes = [index for index, _ in members]
        is_counter = any(_COUNTER.search(word) for word in words[:-1])
        if calls[indexes].max() > 1:
            folds = is_counter and len(members) >= _MANY  # It restarts in each epoch.
        else:
            folds = len(members) >= (2 if is_counter else 3 if is_separate else _MANY)
        if folds:
            columns = zip(*(parts for _, parts in members), strict=True)
            shared = (column[0] if len(set(column)) == 1 else "N" for column in columns)
            new_name[indexes] = names.add("".join(shared))
    if (new_name == np.arange(len(new_name))).all():
        return processes
    copies = {
        each: replace(each, ranges=replace(each.ranges, name=new_name[each.ranges.name]))
        for each in processes
    }
    for copy in copies.values():
        copy.main = copy.main and copies[copy.main]
    return list(copies.values())


def _most_calls_in_a_process(processes: list[Process], name_count: int) -> Ints:
    by_main: dict[int, list[Ints]] = defaultdict(list)
    for process in processes:
        by_main[process.main_id].append(process.ranges.name)
    most = np.zeros(name_count, np.int64)
    for used in by_main.values():
        most = np.maximum(most, np.bincount(intervals.concatenate(used), minlength=name_count))
    return most
