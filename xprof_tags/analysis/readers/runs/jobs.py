"""Puts training processes together into runs, in which no rank occurs twice."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from itertools import takewhile

from xprof_tags.analysis.model import Trace
from xprof_tags.analysis.readers import file_names
from xprof_tags.analysis.readers.runs.trainers import Trainer, gap_ns

#: Windows that are closer than this may be of one job, even if their commands differ.
_NEAR_NS = 60 * 10**9


class Run:
    """The processes of one job, or those of them that have been found so far."""

    def __init__(self, trainers: list[Trainer], files: list[Trace] | None = None) -> None:
        self.files = files or []
        self.trainers: list[Trainer] = []
        #: The ranks that the files state.
        self.ranks: set[int] = set()
        self.folders: set[str] = set()
        self.span = trainers[0].span if trainers else (0, 0)
        self.add(trainers)

    def add(self, trainers: list[Trainer]) -> None:
        for trainer in trainers:
            self.trainers.append(trainer)
            self.folders |= trainer.folders
            self.span = min(self.span[0], trainer.span[0]), max(self.span[1], trainer.span[1])
            if trainer.first.has_rank:
                self.ranks.add(trainer.first.rank)

    @property
    def has_wall_clock(self) -> bool:
        return all(trainer.first.has_wall_clock for trainer in self.trainers)


def assemble(trainers: list[Trainer]) -> list[Run]:
    by_lowest_rank: dict[int, list[Run]] = defaultdict(list)
    without_rank: list[Run] = []
    for part in sorted(_known_parts(trainers), key=lambda part: part.span):
        (by_lowest_rank[min(part.ranks)] if part.ranks else without_rank).append(part)
    runs: list[Run] = []
    # The rank that occurs most often shows how many runs there are at least.
    for _, parts in sorted(by_lowest_rank.items(), key=lambda item: (-len(item[1]), item[0])):
        runs += _join_nearest(parts, runs)
    for part in without_rank:
        # Paddle's and MXNet's files state no rank. Those from the same time are taken for one job.
        same_time = next((run for run in runs if not gap_ns(run.span, part.span)), None)
        if same_time is None:
            runs.append(part)
        else:
            same_time.add(part.trainers)
    return runs


def _known_parts(trainers: list[Trainer]) -> list[Run]:
    """Group the processes that share a file or a folder of `run`, and a parent with its forks."""
    trainers = sorted(trainers, key=lambda trainer: trainer.span[0])
    leaders = list(range(len(trainers)))

    def leader(index: int) -> int:
        while leaders[index] != index:
            index = leaders[index]
        return index

    first_in: dict[str, int] = {}
    last_alike: dict[tuple[object, ...], int] = {}
    for index, trainer in enumerate(trainers):
        view = trainer.first
        likeness = (view.host, view.command, view.token, view.rank, min(trainer.folders))
        parent = last_alike.get(likeness)
        if parent is not None and _is_forked_from(trainer, trainers[parent]):
            leaders[index] = leader(parent)
        else:
            last_alike[likeness] = index
        paths = [file.files[0] for file in trainer.files]
        for place in (*paths, *filter(file_names.is_run_folder, trainer.folders)):
            leaders[leader(index)] = leader(first_in.setdefault(place, index))
    groups: dict[int, list[Trainer]] = defaultdict(list)
    for index, trainer in enumerate(trainers):
        groups[leader(index)].append(trainer)
    return [Run(group) for group in groups.values()]


def _is_forked_from(child: Trainer, parent: Trainer) -> bool:
    """Whether a process with the same host, command and token joined its parent's training."""
    one, other = parent.first, child.first
    if not one.has_header or one.pid == other.pid or gap_ns(parent.span, child.span):
        return False
    if one.token:
        return True
    # A second job would begin with the same step as the first.
    return len(one.steps) > 0 and one.steps.number.min() < other.steps.number.min(initial=2**62)


def _join_nearest(parts: list[Run], runs: list[Run]) -> list[Run]:
    """Add at most one part to each run, and return those left over. Both are in order of time."""
    pairs = sorted(
        (_distance(part, run, len(parts) == len(runs) and index == run_index), index, run_index)
        for index, part in enumerate(parts)
        for run_index, run in enumerate(runs)
        if _may_join(part, run)
    )
    left_over = dict(enumerate(parts))
    for _, index, run_index in pairs:
        if index in left_over and runs[run_index].ranks.isdisjoint(parts[index].ranks):
            runs[run_index].add(left_over.pop(index).trainers)
    return list(left_over.values())


def _may_join(part: Run, run: Run) -> bool:
    if not run.ranks.isdisjoint(part.ranks):
        return False
    if gap_ns(part.span, run.span) <= _NEAR_NS:
        return True
    # A launcher may start `xprof-tags run` once for each rank, but then it does so at one time.
    has_own_folder = any(map(file_names.is_run_folder, part.folders | run.folders))
    return not has_own_folder and not _commands_differ(part, run)


def _commands_differ(part: Run, run: Run) -> bool:
    """Numbers are ignored, because launchers pass arguments such as `--local-rank=1`."""
    one, other = part.trainers[0].first.command, run.trainers[0].first.command
    if not one or not other or one == other:
        return False
    return re.sub(r"\d+", "", one) != re.sub(r"\d+", "", other)


def _distance(part: Run, run: Run, is_in_turn: bool) -> tuple[int, ...]:
    """Return a key that is smallest for the likeliest pair, with the strongest evidence first.

    `is_in_turn` says that each run has a process of this rank, and both are the Nth in time.
    """
    one, other = part.trainers[0].first, run.trainers[0].first
    gap = gap_ns(part.span, run.span)
    levels = zip(min(part.folders).split(os.sep), min(run.folders).split(os.sep), strict=False)
    shared_levels = list(takewhile(lambda names: names[0] == names[1], levels))
    return (
        -len(shared_levels),
        _commands_differ(part, run),
        gap > 0,
        gap > 0 and not is_in_turn,
        gap > _NEAR_NS,
        one.command != other.command,
        # A launcher starts its ranks together, so their pids are close.
        abs(one.pid - other.pid) if one.host == other.host else 0,
        gap,
        abs(part.span[0] - run.span[0]),
    )
