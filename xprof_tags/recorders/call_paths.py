"""Nests a thread's ended ranges while the job runs, and sums them up by path."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from xprof_tags._base import names

#: The names from an outermost range to a range's own.
Path = tuple[str, ...]
#: A start, an end and a path.
Call = tuple[int, int, Path]
#: A start, the negated end, whether it may overlap others, and a name. Parents so sort first.
Range = tuple[int, int, bool, str]
#: The end of a range that is still open.
OPEN = 1 << 62

#: Siblings that differ only in their numbers are told apart up to these limits.
_MOST_COUNTER_VALUES, _MOST_ALIKE_NAMES = 10, 64
#: The totals are written often, so they have only so many phases, children of those, and paths
#: further in. The report estimates the others from its sample.
_MOST_PATHS, _MOST_LEVELS, _MOST_REMEMBERED = 150, 64, 20_000
_COUNTER = re.compile(rf"({names.COUNTER_WORDS})[\W_]*\d", re.I)
#: A name without its numbers. It is needed in every step, and so is cached.
family_of = lru_cache(1024)(names.without_numbers)


@dataclass(slots=True)
class Tags:
    """The ranges in a stretch of time."""

    #: For each path, the number of its calls and their time.
    sums: dict[Path, list[int]] = field(default_factory=dict)
    #: The time in which any of them was open.
    tagged_ns: int = 0

    def add_call(self, path: Path, time_ns: int, calls: int = 1) -> None:
        if (sums := self.sums.get(path)) is None:
            self.sums[path] = [calls, time_ns]
        else:
            sums[0] += calls
            sums[1] += time_ns

    def add(self, other: Tags, sign: int = 1) -> None:
        self.tagged_ns += sign * other.tagged_ns
        for path, (calls, time_ns) in other.sums.items():
            self.add_call(path, sign * time_ns, sign * calls)

    @classmethod
    def of(cls, trees: Iterable[list[Call]], start: int, end: int) -> Tags:
        """`start` and `end` limit the tagged time. A range that is open counts only for that."""
        tags = cls()
        for tree in trees:
            began, ended, _ = tree[0]
            if start < (until := min(ended, end)) < OPEN:
                tags.tagged_ns += max(until - max(began, start), 0)
                start = until
            for began, ended, path in tree:
                if ended < OPEN:
                    tags.add_call(path, ended - began)
        return tags


class Paths:
    """Makes the paths, and keeps them few: among many numbered names, the number becomes `N`."""

    def __init__(self) -> None:
        self._known: dict[tuple[Path, str], Path] = {}
        self._counts: Counter[int] = Counter()
        self._alike_names: Counter[tuple[Path, str]] = Counter()

    def of(self, parent: Path, name: str) -> Path:
        if (path := self._known.get((parent, name))) is not None:
            return path
        if parent[-1:] == (names.OTHER_TAGS,):
            return parent
        family = names.without_numbers(name)
        limit = _MOST_COUNTER_VALUES if _COUNTER.search(name) else _MOST_ALIKE_NAMES
        if self._alike_names[parent, family] >= limit:
            name = family
        if (path := self._known.get((parent, name))) is not None:
            return path
        level = min(len(parent), 2)
        if self._counts[level] < _MOST_PATHS and len(parent) < _MOST_LEVELS:
            self._counts[level] += 1
            self._alike_names[parent, family] += 1
            path = self._known[parent, name] = (*parent, name)
            return path
        path = (*parent, names.OTHER_TAGS)
        if len(self._known) < _MOST_REMEMBERED:
            self._known[parent, name] = path
        return path

    def nest(self, ranges: list[Range]) -> list[list[Call]]:
        """Return each outermost range followed by those inside it, in order of time."""
        trees: list[list[Call]] = []
        parents: list[Call] = []
        for start, negated_end, may_overlap, name in sorted(ranges):
            while parents and parents[-1][1] < -negated_end:
                parents.pop()
            call = start, -negated_end, self.of(parents[-1][2] if parents else (), name)
            if parents and call[2] is parents[-1][2]:  # Both are among the other tags.
                continue
            if parents:
                trees[-1].append(call)
            else:
                trees.append([call])
            if not may_overlap:
                parents.append(call)
        return trees
