"""Finds trace files, tells them apart by their content, and reads them into one `Trace`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from xprof_tags.analysis.model import Trace, TraceError
from xprof_tags.analysis.readers import chrome
from xprof_tags.analysis.readers.files import ForeignFile, open_file


def read(paths: Iterable[str]) -> Trace:
    trace = Trace()
    seen: set[str] = set()
    for path in paths:
        is_folder = os.path.isdir(path)
        found = 0
        for file in _walk(path) if is_folder else [path]:
            if (real := os.path.realpath(file)) not in seen:
                try:
                    _read_file(file, trace)
                except ForeignFile:
                    if not is_folder:
                        raise
                    continue  # Folders hold logs and checkpoints too.
                seen.add(real)
            found += 1
        if not found:
            raise TraceError(f"{path}: this folder holds no trace.")
    return trace


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        paths = (os.path.join(parent, name) for name in sorted(names))
        yield from filter(os.path.isfile, paths)


def _read_file(path: str, trace: Trace) -> None:
    try:
        with open_file(path) as file:
            chrome.read(file, trace)
    except OSError as error:
        raise TraceError(f"{path}: {error.strerror or error}.") from None
