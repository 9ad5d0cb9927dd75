"""Names and headers for the recorders' files. No process or run overwrites another's file."""

from __future__ import annotations

import itertools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from xprof_tags._base.names import UNFINISHED_SUFFIX

TIME_FORMAT = "%Y%m%d-%H%M%S"


class WrittenFiles:
    """The files of one profiler. Its workers are other processes, so theirs are found by name."""

    def __init__(self, owner: str | None = None) -> None:
        self.owner = owner or os.urandom(4).hex()
        self._own: list[str] = []

    def add(self, path: str) -> None:
        self._own.append(path)

    def paths(self) -> list[str]:
        found = [path for path in self._own if os.path.exists(path)]
        for folder in dict.fromkeys(map(os.path.dirname, found)):
            found += of_workers(folder, self.owner)
        return [path for path in found if not path.endswith(UNFINISHED_SUFFIX)]


def of_workers(folder: str, owner: str) -> list[str]:
    try:
        names = sorted(os.listdir(folder))
    except OSError:
        return []
    return [os.path.join(folder, name) for name in names if f"-{owner}-" in name]


def host() -> str:
    import socket  # Like the imports below, it would slow `import xprof_tags`.

    return socket.gethostname()


def stem(rank: int, *, worker_of: str | None = None) -> str:
    role = f"rank{rank}-worker-{worker_of}" if worker_of else f"rank{rank}"
    return f"{time.strftime(TIME_FORMAT)}-{role}-{safe(host())}-{os.getpid()}"


def safe(text: str) -> str:
    """`text` as a part of a file name."""
    import re

    return re.sub(r"[^\w.]+", "_", text, flags=re.ASCII)[:64]


def reserve(folder: str, stem: str, suffix: str) -> str:
    """Make a new, empty file, and return its path."""
    os.makedirs(folder, exist_ok=True)
    for number in itertools.count(1):
        path = os.path.join(folder, f"{stem}-{number}{suffix}")
        with suppress(FileExistsError), open(path, "x"):
            return path
    raise AssertionError


@contextmanager
def new_file(folder: str, stem: str, suffix: str) -> Iterator[str]:
    """`reserve` a file, and remove it if writing fails: half a file would spoil the report."""
    path = reserve(folder, stem, suffix)
    try:
        yield path
    except BaseException:
        with suppress(OSError):
            os.unlink(path)
        raise
