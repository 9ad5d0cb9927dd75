"""Names and labels the recorders' files, so that no process or run ever takes another's."""

from __future__ import annotations

import itertools
import os
import re
import socket
import time
from contextlib import suppress

FORMAT = 1


def host() -> str:
    return socket.gethostname()


def header(rank: int, backend: str, offset: int, *, worker: bool = False) -> dict[str, object]:
    """What a trace says of itself. `offset` turns its times into nanoseconds since the epoch."""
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


def safe(words: str) -> str:
    return re.sub(r"[^\w.]+", "_", words, flags=re.ASCII)[:64]


def reserve(folder: str, stem: str, suffix: str) -> str:
    """Make a new, empty file, and return its path."""
    os.makedirs(folder, exist_ok=True)
    for number in itertools.count(1):
        path = os.path.join(folder, f"{stem}-{number}{suffix}")
        with suppress(FileExistsError), open(path, "x"):
            return path
    raise AssertionError


def discard(path: str | None) -> None:
    """Remove a file that was left half written, and would spoil the report of its folder."""
    with suppress(OSError):
        os.unlink(path or "")
