"""Gives each tag, the untagged time and the loader's workers their lines, from the samples."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

import numpy as np

from xprof_tags.analysis.measure.rows import Row
from xprof_tags.analysis.measure.series import StepSeries
from xprof_tags.analysis.measure.tree import Placed
from xprof_tags.analysis.model import (
    CodeLine,
    Floats,
    Ints,
    Mask,
    Process,
    Samples,
    Stack,
    intervals,
)
from xprof_tags.analysis.prepare import nesting

#: With this many samples of a tag, a share's standard error is at most 9 points.
MIN_TAG_SAMPLES, MIN_LINE_SAMPLES = 30, 4
#: If a tag's samples stand for less than this part of its time, it was mostly unwatched.
_MIN_COVERAGE = 0.5
#: The pace is taken over so many samples on each side. A gap of so many usual ones is a break.
_NEARBY, _LONGEST_GAP = 16, 20
#: The calls that wait for a device's queue, in all three frameworks.
_WAITING_CALL = re.compile(
    r"\.(item|cpu|to|cuda|tolist|numpy|asnumpy|asscalar|nonzero)\("
    r"|\b(synchronize|wait_to_read|waitall|float|int|bool|print)\("
)
T = TypeVar("T")


@dataclass(eq=False)
class LineTime:
    """One line's time in one tag, without that tag's children, or with no `row` in no tag."""

    line: CodeLine
    row: Row | None
    #: Whether it ran in a loader's worker, which is a process or a thread.
    worker: bool
    is_outside: bool
    total_ns: float
    #: Of the tag's own time. For a worker's line with no tag, of the time that workers were busy.
    share: float
    #: The library's function and the user's caller, if most of its samples agree on one.
    call: str | None
    caller: CodeLine | None
    in_loader: bool
    #: For each of its samples: when it was, the index of the rank's step or -1, and the part of
    #: `total_ns` that it stands for.
    times: Ints
    steps: Ints
    weights: Floats
    waits_for_device: bool = False

    def per_step_ns(self, step_count: int) -> Floats:
        """Return its time in each step, as far as the samples show it."""
        return np.bincount(self.steps + 1, self.weights, step_count + 1)[1:].astype(np.float64)


class Workers(NamedTuple):
    """The loader's workers that made batches during the steps."""

    #: How many processes ran at once. It is 0 if only threads did.
    processes: int
    threads: int
    #: The share of their time in which they were making a batch.
    busy_share: float
    #: That time, of all of them together, and the part in which a thread held the GIL.
    busy_ns: int
    gil_ns: int


@dataclass
class Lines:
    #: Longest first.
    entries: list[LineTime] = field(default_factory=list)
    workers: Workers | None = None
    #: Whether there were samples, though maybe too few for any line.
    were_sampled: bool = False
    #: The line that was running during most of the garbage collections' time, if one was.
    in_collections: CodeLine | None = None

    def of(self, row: Row | None, *, is_outside: bool = False) -> list[LineTime]:
        """The training thread's lines in a tag and its children or, for None, in no tag."""
        if row is None:
            return [
                each
                for each in self.entries
                if (each.row, each.worker, each.is_outside) == (None, False, is_outside)
            ]
        return [each for each in self.entries if _is_within(each.row, row)]

    def of_workers(self) -> list[LineTime]:
        return [each for each in self.entries if each.worker and not each.is_outside]


def _is_within(row: Row | None, outer: Row) -> bool:
    while row is not None and row is not outer:
        row = row.parent
    return row is outer


class _Key(NamedTuple):
    """Samples whose shares add up to one."""

    row: Row | None
    worker: bool
    is_outside: bool = False


class _Span(NamedTuple):
    """A worker's samples during the steps."""

    source: int
    sample_count: int
    start: int
    end: int
    busy_ns: int
    gil_ns: int
    total_ns: int


class _Taken(NamedTuple):
    """Some samples. Each stands for the time between it and its neighbours."""

    time: Ints
    step: Ints
    weight: Floats
    stack: Ints

    @classmethod
    def of(cls, samples: Samples, indexes: Ints, step: Ints) -> _Taken:
        """The pace changes during a run. A single gap says little, as it is random."""
        time, position = samples.time[indexes], np.arange(len(indexes))
        gaps = np.diff(time)
        elapsed = np.r_[0, np.cumsum(np.minimum(gaps, _LONGEST_GAP * np.median(gaps)))]
        first, last = (np.clip(position + each, 0, len(gaps)) for each in (-_NEARBY, _NEARBY))
        weight = (elapsed[last] - elapsed[first]) / (last - first)
        return cls(time, step[indexes], weight, samples.stack[indexes])

    def take(self, selector: Ints | Mask) -> _Taken:
        return _Taken(*(column[selector] for column in self))  # type: ignore[arg-type]


@dataclass
class _Group:
    #: Its true time, and how much of it the samples stand for.
    total_ns: float = 0
    sampled_ns: float = 0
    count: int = 0
    parts: list[tuple[Stack, _Taken]] = field(default_factory=list)

    def add(self, taken: _Taken, stacks: list[Stack], total_ns: float) -> None:
        self.total_ns += total_ns
        self.sampled_ns += float(taken.weight.sum())
        self.count += len(taken.time)
        for stack, indexes in _split(taken.stack):
            if stack >= 0:
                self.parts.append((stacks[stack], taken.take(indexes)))


def _split(keys: Ints) -> list[tuple[int, Ints]]:
    """Return each distinct key, and its indexes."""
    order = np.argsort(keys, kind="stable")
    distinct, first = np.unique(keys[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, first[1:]), strict=False))


def measure(
    rows: list[Row], windows: list[Placed], workers: list[Placed], device: StepSeries | None
) -> Lines:
    groups: dict[_Key, _Group] = defaultdict(_Group)
    spans: list[_Span] = []
    collecting: Counter[CodeLine] = Counter()
    first_step = 0
    for placed in windows:
        process = placed.process
        if process.causes is not None and len((samples := process.causes.samples).time) > 1:
            step = intervals.index_of(process.steps.start, process.steps.end, samples.time)
            step = np.where(step < 0, -1, step + first_step)
            _add_training_thread(groups, rows, placed, step, collecting)
            own_workers = {
                each.process.pid: each for each in workers if each.process.main is process
            }
            spans += _add_workers(groups, rows, process, own_workers, step)
        first_step += len(process.steps)
    entries = [line for key, group in groups.items() for line in _lines_of(key, group, first_step)]
    if device is not None:
        for entry in entries:
            entry.waits_for_device = _waits_for_device(entry, groups, device)
    entries.sort(key=lambda each: -each.total_ns)
    return Lines(
        entries,
        _describe_workers(spans),
        bool(groups),
        _majority(list(collecting), list(collecting.values()))
        if collecting.total() >= MIN_TAG_SAMPLES
        else None,
    )


def _untagged_intervals(process: Process) -> dict[bool, tuple[Ints, Ints]]:
    """Where untagged time counts: in the steps, and for True between them."""
    steps = process.steps
    gap_end = np.where(steps.is_last == 1, steps.end, steps.gap_end)
    edges = np.column_stack([steps.lead_start, steps.start, steps.end, gap_end]).ravel()
    return {False: process.measured_intervals(), True: (edges[::2], edges[1::2])}


def _add_training_thread(
    groups: dict[_Key, _Group],
    rows: list[Row],
    placed: Placed,
    step: Ints,
    collecting: Counter[CodeLine],
) -> None:
    process = placed.process
    assert process.causes is not None
    samples, collections = process.causes.samples, process.causes.collections
    indexes = np.flatnonzero((samples.source == 0) & (samples.thread == process.training_thread))
    if len(indexes) < 2:
        return
    taken = _Taken.of(samples, indexes, step)
    # A collection pauses whichever line is running, and is no fault of that line.
    is_paused = intervals.contain(*intervals.merge(collections.start, collections.end), taken.time)
    paused = taken.stack[is_paused & (taken.stack >= 0) & (taken.step >= 0)]
    collecting.update(samples.stacks[index].line for index in paused.tolist())
    taken.stack[is_paused] = -1

    # A start/end range doesn't say what its thread is doing, and an epoch explains no step.
    is_tag = (process.ranges.thread == process.training_thread) & (process.ranges.is_async == 0)
    is_tag &= ~process.encloses_step
    tags, row_of_tag = (
        replace(process, ranges=process.ranges.take(is_tag)),
        placed.row_of_range[is_tag],
    )
    nesting.find_parents(tags)
    start, end, is_top = tags.ranges.start, tags.ranges.end, tags.parent < 0
    in_children = intervals.sum_by_group(tags.parent[~is_top], (end - start)[~is_top], len(start))
    self_ns = intervals.sum_by_group(row_of_tag, end - start - in_children, len(rows))
    row = np.r_[row_of_tag, -1][tags.innermost_open_range(samples.thread[indexes], taken.time)]
    for index, of_row in _split(row):
        if index >= 0:
            groups[_Key(rows[index], False)].add(
                taken.take(of_row), samples.stacks, int(self_ns[index])
            )
    for is_outside, (first, last) in _untagged_intervals(process).items():
        tagged_ns = intervals.time_in_bins(start[is_top], end[is_top], first, last).sum()
        inside = taken.take((row < 0) & intervals.contain(first, last, taken.time))
        untagged_ns = int((last - first).sum() - tagged_ns)
        groups[_Key(None, False, is_outside)].add(inside, samples.stacks, untagged_ns)


def _add_workers(
    groups: dict[_Key, _Group],
    rows: list[Row],
    process: Process,
    traced: dict[int, Placed],
    step: Ints,
) -> list[_Span]:
    assert process.causes is not None
    samples, spans, bounds = process.causes.samples, [], _untagged_intervals(process)
    holds_gil = np.array([stack.holds_gil for stack in samples.stacks], bool)
    for source, indexes in _split(samples.source):
        if source == 0 or len(indexes) < 2:
            continue
        taken, row = _Taken.of(samples, indexes, step), np.full(len(indexes), -1)
        if (placed := traced.get(source)) is not None:
            open_range = placed.process.innermost_open_range(samples.source[indexes], taken.time)
            row = np.r_[placed.row_of_range, -1][open_range]
        for is_outside, (first, last) in bounds.items():
            is_inside = intervals.contain(first, last, taken.time)
            busy = taken.take(is_busy := is_inside & (taken.stack >= 0))
            for index, of_row in _split(row[is_busy]):
                key, part = (
                    _Key(rows[index] if index >= 0 else None, True, is_outside),
                    busy.take(of_row),
                )
                groups[key].add(part, samples.stacks, float(part.weight.sum()))
            if not is_outside and len(busy.time):
                inside = taken.take(is_inside)
                times = (
                    *inside.time[[0, -1]],
                    busy.weight.sum(),
                    busy.weight[holds_gil[busy.stack]].sum(),
                    inside.weight.sum(),
                )
                spans.append(_Span(source, len(inside.time), *map(int, times)))
    return spans


def _describe_workers(spans: list[_Span]) -> Workers | None:
    source, count, start, end, busy_ns, gil_ns, total_ns = (
        np.array(spans, np.int64).reshape(-1, 7).T
    )
    if count.sum() < MIN_TAG_SAMPLES:
        return None
    processes, threads = (
        intervals.most_at_once(start[mask], end[mask]) for mask in (source > 0, source < 0)
    )
    busy_share = float(busy_ns.sum() / max(total_ns.sum(), 1))
    return Workers(processes, threads, busy_share, int(busy_ns.sum()), int(gil_ns.sum()))


def _lines_of(key: _Key, group: _Group, step_count: int) -> list[LineTime]:
    if group.count < MIN_TAG_SAMPLES or group.sampled_ns <= _MIN_COVERAGE * group.total_ns:
        return []
    by_line = defaultdict(list)
    for part in group.parts:
        by_line[part[0].line[:2]].append(part)
    lines = []
    for parts in by_line.values():
        stacks, counts = [stack for stack, _ in parts], [len(taken.time) for _, taken in parts]
        if sum(counts) >= MIN_LINE_SAMPLES:
            time, step, weight, _ = map(
                np.concatenate, zip(*(each for _, each in parts), strict=True)
            )
            share = float(weight.sum() / group.sampled_ns)
            lines.append(
                LineTime(
                    stacks[0].line,
                    key.row,
                    key.worker,
                    bool(step_count and 2 * (step < 0).sum() > len(step)),
                    share * group.total_ns,
                    share,
                    _majority([stack.call for stack in stacks], counts),
                    _majority([stack.caller for stack in stacks], counts),
                    bool(_majority([stack.in_loader for stack in stacks], counts)),
                    time,
                    step,
                    weight * (group.total_ns / group.sampled_ns),
                )
            )
    return lines


def _majority(values: list[T], counts: list[int]) -> T | None:
    tally: Counter[T] = Counter()
    for value, count in zip(values, counts, strict=True):
        tally[value] += count
    value, count = tally.most_common(1)[0]
    return value if 2 * count > sum(counts) else None


def _waits_for_device(entry: LineTime, groups: dict[_Key, _Group], device: StepSeries) -> bool:
    """Whether it has such a call, and its tag takes that much longer on the host."""
    if entry.worker or entry.is_outside or not _WAITING_CALL.search(entry.line.source or ""):
        return False
    if (device_ns := device.per_step_ns(entry.row)) is None:
        return False
    host_ns = entry.row.total_ns if entry.row else groups[_Key(None, False)].total_ns
    return host_ns - device_ns * len(device.covered) >= entry.total_ns / 2
