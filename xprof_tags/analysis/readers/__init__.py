"""Finds trace files, recognises their formats by content, and reads them into one `Trace`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from xprof_tags.analysis.model import Trace, TraceError
from xprof_tags.analysis.readers import chrome, cprofile, nsys, views
from xprof_tags.analysis.readers.files import NotATraceError, ProgressCallback, open_file


def read(paths: Iterable[str], progress: ProgressCallback = lambda path, fraction: None) -> Trace:
    """Read files and folders. A file that is reached through several paths is read once."""
    trace = Trace()
    already_read: set[str] = set()
    for path in paths:
        is_folder = os.path.isdir(path)
        has_trace = False
        for file in _files_in(path) if is_folder else [path]:
            real_path = os.path.realpath(file)
            if real_path not in already_read:
                try:
                    _read_file(file, trace, progress)
                except NotATraceError:
                    if not is_folder:
                        raise
                    continue  # A folder may also hold logs and checkpoints.
                already_read.add(real_path)
                trace.files.append(file)
            has_trace = True
        if not has_trace:
            raise TraceError(f"{path}: This folder contains no trace files.")
    trace.processes = views.one_each(trace.processes)
    return trace


def _files_in(folder: str) -> Iterator[str]:
    """Yield the regular files under a folder, in a stable order."""
    for parent, subfolders, names in os.walk(folder):
        subfolders.sort()
        # Skip an nsys report that has an export beside it. The export has the same events, and
        # can be read without nsys.
        exported_reports = {
            name.removesuffix(".sqlite") + ".nsys-rep" for name in names if name.endswith(".sqlite")
        }
        paths = (os.path.join(parent, name) for name in sorted(set(names) - exported_reports))
        yield from filter(os.path.isfile, paths)


def _read_file(path: str, trace: Trace, progress: ProgressCallback) -> None:
    try:
        with open_file(path, progress) as file:
            if nsys.recognizes(file.head):
                nsys.read(file, trace)
            elif cprofile.recognizes(file.head):
                cprofile.read(file, trace)
            else:
                chrome.read(file, trace)
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror or error}.") from None
