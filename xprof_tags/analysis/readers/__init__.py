"""Finds trace files, tells them apart by their content, and reads them into one `Trace`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from xprof_tags.analysis.model import Trace, TraceError
from xprof_tags.analysis.readers import chrome, cprofile, nsys, views
from xprof_tags.analysis.readers.files import ForeignFile, Progress, open_file


def read(paths: Iterable[str], progress: Progress = lambda path, done: None) -> Trace:
    trace = Trace()
    seen: set[str] = set()
    for path in paths:
        is_folder = os.path.isdir(path)
        found = 0
        for file in _walk(path) if is_folder else [path]:
            if (real := os.path.realpath(file)) not in seen:
                try:
                    _read_file(file, trace, progress)
                except ForeignFile:
                    if not is_folder:
                        raise
                    continue  # Folders hold logs and checkpoints too.
                seen.add(real)
                trace.files.append(file)
            found += 1
        if not found:
            raise TraceError(f"{path}: this folder holds no trace.")
    trace.processes = views.one_each(trace.processes)
    return trace


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        # A report's export holds the same, and can be read without nsys.
        exported = {name[:-7] + ".nsys-rep" for name in names if name.endswith(".sqlite")}
        paths = (os.path.join(parent, name) for name in sorted(set(names) - exported))
        yield from filter(os.path.isfile, paths)


def _read_file(path: str, trace: Trace, progress: Progress) -> None:
    try:
        with open_file(path, progress) as file:
            reader = next((each for each in (nsys, cprofile) if each.knows(file.head)), chrome)
            reader.read(file, trace)
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror or error}.") from None
