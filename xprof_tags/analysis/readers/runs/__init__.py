"""Tells apart the runs that a set of files comes from.

Traces have no id of their run, so it is worked out from the fact that a run has one training
process for each rank:

1. `trainers` finds the views that are of one training process.
2. `jobs` puts those processes together into runs.
3. Each remaining file, such as a worker's, goes to the training process that is nearest to it.
"""

from __future__ import annotations

import os
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import datetime

import numpy as np

from xprof_tags.analysis.model import Trace, TraceError
from xprof_tags.analysis.readers import file_names
from xprof_tags.analysis.readers.runs import jobs, trainers
from xprof_tags.analysis.readers.runs.jobs import Run
from xprof_tags.analysis.readers.runs.trainers import Trainer, folder_of
from xprof_tags.analysis.text import cut_middle, pluralize

_MAX_RUNS_NAMED = 5
_MAX_PROGRAM_WIDTH = 80


def find(files: list[Trace]) -> list[Run]:
    """Sort files, each of which has been read into a `Trace`, into runs. The newest is last."""
    found = jobs.assemble(trainers.find(files)) if len(files) > 1 else []
    if len(found) <= 1:
        return [Run(found[0].trainers if found else [], files)]
    run_of_file = {id(file): run for run in found for each in run.trainers for file in each.files}
    nearest = _NearestTrainer([trainer for run in found for trainer in run.trainers])
    for file in files:
        owner = file if id(file) in run_of_file else nearest.to(file).files[0]
        run_of_file[id(owner)].files.append(file)
    return sorted(found, key=lambda run: (run.has_wall_clock, run.span))


class _NearestTrainer:
    """Finds the training process that a file without one of its own belongs to."""

    def __init__(self, all_trainers: list[Trainer]) -> None:
        #: By folder and rank, with None for any.
        self._groups: dict[tuple[str | None, int | None], list[Trainer]] = defaultdict(list)
        for trainer in all_trainers:
            for folder in (*trainer.folders, None):
                for rank in (trainer.first.rank, None):
                    self._groups[folder, rank].append(trainer)
        self._spans = {
            key: np.array([trainer.span for trainer in group]).T
            for key, group in self._groups.items()
        }

    def to(self, file: Trace) -> Trainer:
        process = next((each for each in file.processes if each.span != (0, 0)), None)
        rank = file.processes[0].rank if file.processes else None
        folder = folder_of(file)
        keys = ((folder, rank), (folder, None), (None, rank), (None, None))
        key = next(key for key in keys if key in self._groups)
        start, end = process.span if process else (_time_of(file.files[0]),) * 2
        their_start, their_end = self._spans[key]
        gaps = np.maximum(np.maximum(their_start - end, start - their_end), 0)
        nearest = [self._groups[key][index] for index in np.flatnonzero(gaps == gaps.min())]
        if process is None:
            return nearest[0]
        # Jobs that ran at once. A forked worker has its trainer's command, and a higher pid.
        return min(
            nearest,
            key=lambda trainer: (
                trainer.first.host != process.host,
                trainer.first.command != process.command,
                trainer.first.pid > process.pid,
                abs(trainer.first.pid - process.pid),
            ),
        )


def _time_of(path: str) -> int:
    """Return about when a file was written. A copy keeps the time in the name, if there is one."""
    if name := file_names.parse(path):
        return name.time_ns
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return 0


def is_of_older_run(path: str, older: list[Run], newest: Run) -> bool:
    """Whether a damaged file's folder or name shows that it is not of the newest run."""
    folder = os.path.dirname(os.path.abspath(path))
    if folder not in newest.folders:
        return any(folder in run.folders for run in older)

    def times_in_names(run: Run) -> list[int]:
        parsed = (file_names.parse(file.files[0]) for file in run.files)
        return [name.time_ns for name in parsed if name]

    name = file_names.parse(path)
    return (
        name is not None
        and name.time_ns < min(times_in_names(newest), default=0)
        and any(name.time_ns <= max(times_in_names(run), default=0) for run in older)
    )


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


def describe_folder(folder: str, found: list[Run]) -> str:
    return (
        f"{folder}: This folder holds {len(found):,} runs, and their times are mixed together: "
        f"{_list_runs(found)}. Use --latest for the newest run, or give the path of one run."
    )


def describe_paths(found: list[Run]) -> str:
    return (
        f"These paths hold {len(found):,} runs, and their times are mixed together: "
        f"{_list_runs(found)}. Give the files of one run, or use `xprof-tags diff` to compare two."
    )


def _list_runs(found: list[Run]) -> str:
    newest = found[::-1][:_MAX_RUNS_NAMED]
    runs_in = Counter(folder for run in found for folder in run.folders)
    entries = [
        f"({number}) {_describe(run, shares_folder=max(map(runs_in.__getitem__, run.folders)) > 1)}"
        for number, run in enumerate(newest, 1)
    ]
    if len(found) > len(newest):
        entries.append(f"and {pluralize(len(found) - len(newest), 'older run')}")
    return "; ".join(entries)


def _describe(run: Run, shares_folder: bool) -> str:
    """Describe a run, as in: 2025-03-01 14:02:11 on node1, `python train.py`, 2 ranks, in out."""
    processes = [trainer.first for trainer in run.trainers]
    hosts = list(dict.fromkeys(process.host for process in processes if process.host))
    program = next((process.program for process in processes if process.program), None)
    text = "an unknown date"
    if run.has_wall_clock:
        text = f"{datetime.fromtimestamp(run.span[0] // 10**9):%Y-%m-%d %H:%M:%S}"
    if hosts:
        text += f" on {hosts[0]}"
    if len(hosts) > 1:
        text += f" and {pluralize(len(hosts) - 1, 'other host')}"
    if program:
        text += f", `{cut_middle(program, _MAX_PROGRAM_WIDTH)}`"
    text += f", {len(run.ranks)} ranks" if len(run.ranks) > 1 else f", pid {processes[0].pid}"
    paths = [file.files[0] for file in run.files]
    folders = list(dict.fromkeys(os.path.dirname(path) or "." for path in paths))
    text += f", in {paths[0] if shares_folder and len(paths) == 1 else folders[0]}"
    if len(folders) > 1:
        text += f" and {pluralize(len(folders) - 1, 'other folder')}"
    return text
