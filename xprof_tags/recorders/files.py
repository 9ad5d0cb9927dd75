"""Names and headers for the recorders' files. No process or run overwrites another's file."""

from __future__ import annotations

import itertools
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FORMAT = 1


def host() -> str:
    return socket.gethostname()


def header(rank: int, backend: str, offset: int, *, worker: bool = False) -> dict[str, object]:
    """A trace's metadata. Adding `offset` to its times gives nanoseconds since the epoch."""
    return {
        "format": FORMAT,
        "rank": rank,
        "host": host(),
        "backend": backend,
        "worker": worker,
        "epoch_offset_ns": offset,
    }


def stem(rank: int, *, worker: bool = False) -> str:
    role = f"rank{rank}-worker" if worker else f"rank{rank}"
    return f"{time.strftime('%Y%m%d-%H%M%S')}-{role}-{safe(host())}-{os.getpid()}"


def safe(text: str) -> str:
    """`text` as a part of a file name."""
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
