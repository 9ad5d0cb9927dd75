"""Lets your own tests see the ranges that your code emits."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xprof_tags._base import names, stack
from xprof_tags._base.names import Tag
from xprof_tags._profiler import listening

__all__ = ["Record", "capture"]


class Record(NamedTuple):
    """One range, named as the report would name it.

    Attributes:
        name: The range's name, without `Iter-N-`.
        path: The names of the ranges around it on its thread, outermost first, and then its own.
        color: Its colour as 0xRRGGBB, or None.
        step: A `profile_tag`'s own step, or else the step in which the range began.

    Example:
        >>> with xprof_tags.testing.capture() as records, xprof_tags.range("forward"):
        ...     pass
        >>> records[0]
        Record(name='forward', path=('forward',), color=None, step=None)
    """

    name: str
    path: tuple[str, ...]
    color: int | None
    step: int | None


class _Collector:
    def __init__(self) -> None:
        self.records: list[Record] = []
        self._first_of_step = 0

    def range_began(self, tag: Tag, tag_step: int | None, running_step: int | None) -> None:
        around = [(outer, step) for _, outer, step, _, _ in stack.thread.stack if outer]
        labels = [each.label(step) for each, step in (*around, (tag, tag_step))]
        path = tuple(names.split_step(label)[1] for label in labels)
        step = running_step if tag_step is None else tag_step
        self.records.append(Record(path[-1], path, tag.color, step))

    def step_began(self) -> None:
        self._first_of_step = len(self.records)

    def step_was_discarded(self) -> None:
        """Drop the fetch that found no batch."""
        of_step = slice(self._first_of_step, None)
        self.records[of_step] = [each for each in self.records[of_step] if "data" not in each.path]


@contextmanager
def capture() -> Iterator[list[Record]]:
    """Collect this process's ranges, in the order in which they begin.

    It counts as an attached tool. So a profiler that would be off by default is on, keeps to its
    window, and writes no file unless `record` asks for one.

    Yields:
        The list of records, which grows as ranges begin.

    Example:
        >>> with xprof_tags.testing.capture() as records:
        ...     with xprof_tags.range("forward"), xprof_tags.range("loss"):
        ...         pass
        >>> [record.path for record in records]
        [('forward',), ('forward', 'loss')]
    """
    collector = _Collector()
    with listening(collector):
        yield collector.records
