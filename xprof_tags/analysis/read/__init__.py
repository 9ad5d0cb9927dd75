"""Finds trace files, recognises their formats by content, and reads them into one `Trace`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from xprof_tags._base.names import UNFINISHED_SUFFIX
from xprof_tags.analysis.model import Names, Process, Trace, TraceError
from xprof_tags.analysis.model.text import listed
from xprof_tags.analysis.read import cprofile, exports, file_names, nsys, runs, skimming, views
from xprof_tags.analysis.read.files import NotATraceError, ProgressCallback, open_file

_MAX_RANKS_NAMED = 3


def read(
    paths: Iterable[str],
    progress: ProgressCallback = lambda path, fraction: None,
    *,
    latest: bool = False,
    may_skim: bool = False,
) -> Trace:
    """Read files and folders. A file that is reached through several paths is read once.

    Of the runs in a folder, only the newest is kept. A warning says so, unless `latest` is set.
    With `may_skim`, most ranks of a very large run in a folder are known only by their totals.
    """
    trace = Trace()
    reader = _FileReader(trace.names, progress)
    used: dict[str, Trace] = {}
    paths = list(paths)
    trace.is_one_chosen_file = len(paths) == 1 and not os.path.isdir(paths[0])
    for path in paths:
        if not os.path.isdir(path):
            files = [reader.read(path)]
        else:
            files, damaged = _read_folder(path, reader, may_skim)
            *older, newest = runs.find(files)
            runs.check_that_none_is_newer(path, newest)
            files = newest.files
            if older and not latest:
                trace.warnings.append(
                    f"{path}: This folder holds {len(older) + 1:,} runs. Only the newest is used: "
                    f"{newest.describe()}. For another one, give its folder or its files."
                )
            trace.missing += [
                f"{error} The report leaves out this file."
                for file, error in damaged.items()
                if not runs.is_of_older_run(file, older, newest)
            ]
        used.update((file.files[0], file) for file in files)
    found = runs.find(list(used.values()))
    if len(found) > 1:
        trace.warnings.append(
            f"These paths hold {len(found):,} runs, whose processes are shown apart. Give the "
            "files of one run, or use `xprof-tags diff` to compare two."
        )
    trace.missing = list(dict.fromkeys(trace.missing))
    trace.warnings = list(dict.fromkeys(trace.warnings + trace.missing))
    for file in used.values():
        trace.extend(file)
    trace.seen_files = list(dict.fromkeys(reader.seen_files))
    trace.warnings += _warnings_of_ranks(trace.processes)
    with_events = [process for process in trace.processes if process.source != "cprofile"]
    trace.processes = views.one_each(with_events)
    runs.assign_workers(trace.processes)
    return trace


def _warnings_of_ranks(processes: list[Process]) -> Iterator[str]:
    cut_short = [process for process in processes if process.cut_short]
    ranks = sorted({process.rank for process in cut_short})
    if len(ranks) > _MAX_RANKS_NAMED:
        yield (
            f"{len(ranks):,} ranks ({listed(ranks, _MAX_RANKS_NAMED)}) never closed their windows, "
            "so they were killed or are still running. The report covers their completed steps."
        )
    for process in cut_short if len(ranks) <= _MAX_RANKS_NAMED else ():
        yield (
            f"{process.path}: Rank {process.rank} never closed its window, so it was killed or "
            "is still running. The report covers the steps that it completed."
        )
    if skimmed := {each.rank for each in processes if each.kept and not len(each.kept.start)}:
        yield (
            f"Only the totals of {len(skimmed):,} ranks were read. The findings come from the "
            "others: the lowest, the oddest and some usual ones. For more on a rank, give its file."
        )


def is_trace(path: str, *, count_exports: bool) -> bool:
    """Whether a file is a trace of any kind, whole or damaged. It reads no more than it must."""
    from xprof_tags.analysis.read.json_events import JsonEventStream

    try:
        with open_file(path, lambda path, fraction: None) as file:
            if exports.recognizes(file):
                return count_exports
            is_nsys = nsys.recognizes(file.head) or nsys.STREAM_MAGIC in file.head[:64]
            if not (is_nsys or cprofile.recognizes(file.head)):
                next(iter(JsonEventStream(file)))
    except NotATraceError:
        return file_names.promises_a_trace(path)
    except TraceError:
        pass
    return True


class _ExportError(NotATraceError):
    """The file is one of our own exports, and those were not asked for."""


class _FileReader:
    """Reads each file into a `Trace` of its own, so that it can be left out as a whole."""

    def __init__(self, names: Names, progress: ProgressCallback) -> None:
        self.seen_files: list[str] = []
        self._names = names
        self._report_progress = progress
        #: Which of how many files is being read.
        self.position = 0, 1
        self._by_real_path: dict[str, Trace] = {}

    def read(self, path: str, *, allow_export: bool = True) -> Trace:
        real_path = os.path.realpath(path)
        if real_path not in self._by_real_path:
            self._by_real_path[real_path] = self._read_new(path, allow_export)
            self.seen_files.append(path)
        return self._by_real_path[real_path]

    def skim(self, path: str) -> Trace:
        """A file that can't be skimmed is read."""
        self._progress(path, 0)
        with suppress(OSError):
            if skimming.skim(path, trace := Trace(names=self._names, files=[path])):
                self.seen_files.append(path)
                return trace
        return self.read(path)

    def _progress(self, path: str, fraction: float) -> None:
        index, count = self.position
        self._report_progress(path, (index + fraction) / count)

    def _read_new(self, path: str, allow_export: bool) -> Trace:
        trace = Trace(names=self._names, files=[path])
        try:
            with open_file(path, self._progress) as file:
                if nsys.recognizes(file.head):
                    nsys.read(file, trace)
                elif cprofile.recognizes(file.head):
                    cprofile.read(file, trace)
                elif allow_export or not exports.recognizes(file):
                    # Importing msgspec would add to the time of every other command and format.
                    from xprof_tags.analysis.read import chrome

                    chrome.read(file, trace)
                else:
                    raise _ExportError
        except OSError as error:
            raise TraceError(f"{path}: {error.strerror or error}.") from None
        return trace


class _PathContent(NamedTuple):
    files: list[Trace]
    #: Why each damaged file could not be read, by its path.
    damaged: dict[str, str]


def _read_folder(folder: str, reader: _FileReader, may_skim: bool) -> _PathContent:
    """Read the traces under a folder. Our own exports are read only if there is nothing else."""
    files: dict[str, Trace] = {}
    damaged: dict[str, str] = {}
    found_exports = []

    def add(path: str, *, allow_export: bool = False, skims: bool = False) -> None:
        try:
            files[path] = (
                reader.skim(path) if skims else reader.read(path, allow_export=allow_export)
            )
        except _ExportError:
            found_exports.append(path)
        except TraceError as error:
            if not os.path.exists(path):  # A running job has just deleted it.
                return
            # A folder may also hold logs and checkpoints.
            if not isinstance(error, NotATraceError) or file_names.promises_a_trace(path):
                damaged[path] = str(error)
                reader.seen_files.append(path)

    paths = list(_files_in(folder))
    large = skimming.traces_to_skim(paths) if may_skim else {}
    for index, path in enumerate(paths):
        reader.position = index, len(paths)
        # An nsys report's export has the same events, and can be read without nsys.
        if path.endswith(".nsys-rep") and path.removesuffix(".nsys-rep") + ".sqlite" in files:
            reader.seen_files.append(path)
        elif path not in large or not large[path].worker:
            add(path, skims=path in large)
    if large and files:
        newest = runs.find(list(files.values()))[-1].files
        ranks = skimming.ranks_to_read([each for file in newest for each in file.processes])
        of_newest = {file.files[0] for file in newest}
        paths = [
            path
            for path, name in large.items()
            if name.rank in ranks and (name.worker or path in of_newest)
        ]
        for index, path in enumerate(paths):
            reader.position = index, len(paths)
            add(path)
    reader.position = 0, 1
    if not files:
        for path in found_exports:
            add(path, allow_export=True)
    if files:
        return _PathContent(list(files.values()), damaged)
    if not damaged:
        raise TraceError(f"{folder}: This folder contains no trace files.")
    first_error, *other_errors = damaged.values()
    if other_errors:
        first_error += f" None of the {len(damaged):,} trace files in {folder} can be read."
    raise TraceError(first_error)


def _files_in(folder: str) -> Iterator[str]:
    """Yield the regular files under a folder, in a stable order and with nsys's reports last."""
    for parent, subfolders, names in os.walk(folder):
        subfolders.sort()
        names.sort(key=lambda name: (name.endswith(".nsys-rep"), name))
        # These are the copy that a running job is thinning its trace into, and on NFS the old file.
        names = [n for n in names if not (n.endswith(UNFINISHED_SUFFIX) or n.startswith(".nfs"))]
        yield from filter(os.path.isfile, (os.path.join(parent, name) for name in names))
