"""Finds the views that are of one training process: its windows, from each of its recorders."""

from __future__ import annotations

import os
from collections import defaultdict

from xprof_tags.analysis.model import Process, ProcessBuilder, Trace
from xprof_tags.analysis.readers import file_names, views

#: A machine's boot time seems to move only when its wall clock is set, and rarely by this much.
_BOOT_TIME_SLACK_NS = 10 * 10**9
#: The pid of a framework's trace that has no ranges.
_UNKNOWN_PID = 0

Span = tuple[int, int]


def gap_ns(one: Span, other: Span) -> int:
    """Return the time between two spans, or 0 if they overlap."""
    return max(one[0] - other[1], other[0] - one[1], 0)


def folder_of(file: Trace) -> str:
    return os.path.dirname(os.path.abspath(file.files[0]))


class Trainer:
    """One training process."""

    def __init__(self, view: Process, file: Trace) -> None:
        #: The earliest of the views that say most about the process.
        self.first = view
        self.span = view.span
        self.files: list[Trace] = []
        self.folders: set[str] = set()
        self._last_by_recorder: dict[tuple[str, bool], Process] = {}
        self.add(view, file)

    def add(self, view: Process, file: Trace) -> None:
        self.files.append(file)
        self.folders.add(folder_of(file))
        self.span = min(self.span[0], view.span[0]), max(self.span[1], view.span[1])
        self._last_by_recorder[view.source, view.has_header] = view

    def may_have_written(self, view: Process, folder: str) -> bool:
        """Whether a view with the same pid is of this process, and not of one in a container."""
        first = self.first
        if views.on_different_hosts(first, view):
            return False
        if first.has_rank and view.has_rank and first.rank != view.rank:
            return False
        previous = self._last_by_recorder.get((view.source, view.has_header))
        if previous is not None and previous.span != view.span and not _follows(previous, view):
            return False
        # Each `xprof-tags capture` of one process has its own folder, and counts as a run.
        is_beside = folder in self.folders and view.pid != _UNKNOWN_PID
        return is_beside or not gap_ns(self.span, view.span)


def _follows(previous: Process, view: Process) -> bool:
    """Whether one process can have recorded these two windows, one after the other."""
    if previous.token and view.token:
        return previous.token == view.token
    if previous.command != view.command or (previous.cut_short and previous.has_header):
        return False
    if abs((previous.boot_time or 0) - (view.boot_time or 0)) > _BOOT_TIME_SLACK_NS:
        return False
    (_, previous_end), (start, end) = previous.span, view.span
    return previous_end <= start + (end - start) // 2


def find(files: list[Trace]) -> list[Trainer]:
    """Return the training processes that have events or a cProfile in these files."""
    by_pid: dict[int, list[Trainer]] = defaultdict(list)
    found = [
        (view, file)
        for file in files
        for view in file.processes
        if not view.worker and view.span != (0, 0)
    ]
    for view, file in sorted(found, key=lambda item: (not item[0].has_header, item[0].span)):
        folder = folder_of(file)
        candidates = [each for each in by_pid[view.pid] if each.may_have_written(view, folder)]
        if candidates:
            min(candidates, key=lambda each: gap_ns(each.span, view.span)).add(view, file)
        else:
            by_pid[view.pid].append(Trainer(view, file))
    for file in files:
        if not file.processes and (name := file_names.parse(file.files[0])):
            _add_cprofile(file, name, by_pid[name.pid])
    return [trainer for group in by_pid.values() for trainer in group]


def _add_cprofile(file: Trace, name: file_names.RecordedName, with_same_pid: list[Trainer]) -> None:
    """A cProfile file says nothing of its process, but its name does."""

    def distance(trainer: Trainer) -> tuple[bool, int]:
        # Names are compared with names, since both are in the time zone of the recording machine.
        # The file was written when a window closed, so after its process's first file.
        first_name = file_names.parse(trainer.first.path)
        began = first_name.time_ns if first_name else trainer.span[0]
        return began > name.time_ns, abs(name.time_ns - began)

    folder = folder_of(file)
    candidates = [
        each for each in with_same_pid if folder in each.folders and each.first.rank == name.rank
    ]
    if candidates:
        min(candidates, key=distance).files.append(file)
    else:
        view = ProcessBuilder().finish(file.files[0], name.pid)
        view.rank, view.has_rank, view.span = name.rank, True, (name.time_ns, name.time_ns)
        with_same_pid.append(Trainer(view, file))
