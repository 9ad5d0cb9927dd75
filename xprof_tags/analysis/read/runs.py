"""Sorts files into runs, and their events into processes.

A run is one launch of a job, with all its ranks and workers. The header of each file has the run's
id. One rule joins what has none in common, such as older files, or hosts that each had a launcher:
parts with different ranks that ran at the same time are one run.
"""

from __future__ import annotations

import os
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

import numpy as np

from xprof_tags.analysis.model import Process, Trace, TraceError
from xprof_tags.analysis.model.text import cut_middle
from xprof_tags.analysis.read import file_names, views

#: The windows of ranks that aren't in step may be this far apart.
_NEAR_NS = 60 * 10**9
Span = tuple[int, int]


@dataclass(eq=False)
class Run:
    """The views of some main processes, and the files that belong to them."""

    views: list[Process] = field(default_factory=list)
    files: list[Trace] = field(default_factory=list)
    span: Span = (2**62, 0)
    #: The ranks that the files state.
    ranks: set[int] = field(default_factory=set)

    def add(self, added: list[Process]) -> Run:
        self.views += added
        for view in added:
            self.span = min(self.span[0], view.span[0]), max(self.span[1], view.span[1])
            self.ranks.update([view.rank] * view.has_rank)
        return self

    @property
    def first(self) -> Process:
        return self.views[0]

    def describe(self) -> str:
        """As in: 2025-03-01 14:02:11 on node1, `python train.py`, in out/run-1."""
        view, parts = self.first, []
        if view.has_wall_clock:
            parts.append(f"{datetime.fromtimestamp(self.span[0] // 10**9):%Y-%m-%d %H:%M:%S}")
        parts += [f"on {view.host}"] * bool(view.host)
        parts += [f"`{cut_middle(view.program, 80)}`"] if view.program else []
        return ", ".join([*parts, f"with {view.path}"])


def find(files: list[Trace]) -> list[Run]:
    """Sort files into runs, with the newest last. It also sets the main processes' `main_id`."""
    runs: list[Run] = []
    for part in sorted(_parts_with_one_id(_main_processes(files)), key=lambda part: part.span):
        joinable = [run for run in runs if _are_one_run(run, part)]
        if joinable:
            min(joinable, key=lambda run: _gap_ns(run.span, part.span)).add(part.views)
        else:
            runs.append(part)
    if len(runs) <= 1:
        return [Run(runs[0].views, files, runs[0].span) if runs else Run([], files)]
    run_of_view = {view: run for run in runs for view in run.views}
    for file in files:
        known = (run_of_view[view] for view in file.processes if view in run_of_view)
        (next(known, None) or _nearest_run(file, runs)).files.append(file)
    with_files = [run for run in runs if run.files]
    return sorted(with_files, key=lambda run: (run.first.has_wall_clock, run.span))


def _main_processes(files: list[Trace]) -> list[Run]:
    """Group the views that are of one main process: its windows, from each of its recorders."""
    by_pid: dict[int, list[Run]] = defaultdict(list)
    found = [view for file in files for view in file.processes if not view.worker]
    count = 0
    for view in sorted(found, key=lambda view: (not view.has_header, view.span)):
        candidates = [each for each in by_pid[view.pid] if _may_have_written(each, view)]
        if candidates:
            process = min(candidates, key=lambda each: _gap_ns(each.span, view.span))
            view.main_id = process.add([view]).first.main_id
        else:
            view.main_id, count = count, count + 1
            if view.span != (0, 0):
                by_pid[view.pid].append(Run().add([view]))
    return [process for group in by_pid.values() for process in group]


def _may_have_written(process: Run, view: Process) -> bool:
    """Whether a view with the same pid is of this process, and not of one in another container."""
    first = process.first
    if views.on_different_hosts(first, view) or first.path == view.path:
        return False
    if first.has_rank and view.has_rank and first.rank != view.rank:
        return False
    identities = {(each.token, each.run.id, each.command) for each in (first, view)}
    if view.has_header and len(identities) > 1:
        return False
    is_beside = _folder(first.path) == _folder(view.path) and view.pid != 0  # 0 is no real pid.
    return is_beside or not _gap_ns(process.span, view.span)


def _parts_with_one_id(processes: list[Run]) -> list[Run]:
    """A process with no id goes with the others in its file, or in its folder of `run`."""
    groups: dict[object, list[Run]] = defaultdict(list)
    key_of_place: dict[str, object] = {}
    for process in sorted(processes, key=lambda each: each.first.run.id is None):
        paths = [view.path for view in process.views]
        places = [*paths, *filter(file_names.is_run_folder, map(_folder, paths))]
        inherited = (key_of_place[place] for place in places if place in key_of_place)
        key = process.first.run.id or next(inherited, process.first.token or process)
        key_of_place |= dict.fromkeys(places, key)
        groups[key].append(process)
    parts = []
    for group in groups.values():
        parts.append(Run())
        for process in sorted(group, key=lambda each: each.span):
            # One shell may launch a job twice, and one process may record into two folders.
            view, part = process.first, parts[-1]
            has_ranks = view.run.id is not None and (view.run.world_size or 1) > 1
            is_again = has_ranks or any(view.pid == other.pid for other in part.views)
            if is_again and process.ranks & part.ranks and process.span[0] > part.span[1]:
                parts.append(Run())
            parts[-1].add(process.views)
    return parts


def _are_one_run(run: Run, part: Run) -> bool:
    if not (run.ranks and part.ranks):
        return not _gap_ns(run.span, part.span)
    sizes = {run.first.run.world_size, part.first.run.world_size} - {None}
    may_be_one_job = len(sizes) <= 1 and sizes != {1} and run.ranks.isdisjoint(part.ranks)
    is_old = not (run.first.run.id or part.first.run.id)
    places = {(_folder(each.first.path), each.first.program) for each in (run, part)}
    is_near = _gap_ns(run.span, part.span) <= _NEAR_NS or (is_old and len(places) == 1)
    return may_be_one_job and is_near


def _nearest_run(file: Trace, runs: list[Run]) -> Run:
    """The run of a file that has no main process, such as a worker's."""
    view = next(iter(file.processes), None)
    name = file_names.parse(file.files[0])
    span = view.span if view and view.span != (0, 0) else (name.time_ns if name else 0,) * 2

    def distance(run: Run) -> tuple[bool, bool, int]:
        has_id = view is not None and any(each.run.id == view.run.id for each in run.views)
        is_beside = any(_folder(each.path) == _folder(file.files[0]) for each in run.views)
        return not has_id, not is_beside, _gap_ns(run.span, span)

    return min(runs, key=distance)


def assign_workers(processes: list[Process]) -> None:
    """Give each worker the window of its main process that overlaps it most."""
    windows: dict[tuple[int, int | None], list[Process]] = defaultdict(list)
    for process in processes:
        if not process.worker:
            windows[process.rank, process.pid].append(process)
            windows[process.rank, None].append(process)
    spans = {key: np.array([each.span for each in group]).T for key, group in windows.items()}
    for worker in (process for process in processes if process.worker):
        keys = [(worker.rank, worker.run.main_pid), (worker.rank, None)]
        if key := next((key for key in keys if key in windows), None):
            (start, end), (their_start, their_end) = worker.span, spans[key]
            overlap_ns = np.minimum(end, their_end) - np.maximum(start, their_start)
            worker.main = windows[key][overlap_ns.argmax()]
        worker.main_id = worker.main.main_id if worker.main else -1 - worker.rank


def is_of_older_run(path: str, older: list[Run], newest: Run) -> bool:
    """Whether a damaged file's folder or name shows that it is not of the newest run."""

    def times_beside(run: Run) -> list[int]:
        beside = [file.files[0] for file in run.files if _folder(file.files[0]) == _folder(path)]
        return [name.time_ns if (name := file_names.parse(each)) else 0 for each in beside]

    older_times = [time for run in older for time in times_beside(run)]
    if not (older_times and (newest_times := times_beside(newest))):
        return bool(older_times)
    name = file_names.parse(path)
    return name is not None and name.time_ns < min(newest_times)


def check_that_none_is_newer(folder: str, newest: Run) -> None:
    """Raise if `xprof-tags run` was started after the newest run, and has left no trace."""
    ends = [each.span[1] for file in newest.files for each in file.processes if each.has_wall_clock]
    for name in sorted(os.listdir(folder), reverse=True):
        path, start_ns = os.path.join(folder, name), file_names.start_of_run(name)
        is_later = start_ns is not None and start_ns > max(ends, default=start_ns)
        # A name's time is in the zone of the machine that recorded, so a copy may seem later.
        if is_later and not any(file.files[0].startswith(path) for file in newest.files):
            raise TraceError(
                f"{path}: This is the newest run, and it has no trace that can be read. Record it "
                "again, or give the path of an older run."
            )


def _gap_ns(one: Span, other: Span) -> int:
    """Return the time between two spans, or 0 if they overlap."""
    return max(one[0] - other[1], other[0] - one[1], 0)


def _folder(path: str) -> str:
    return os.path.dirname(os.path.abspath(path))
