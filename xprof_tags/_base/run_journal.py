"""How a job tells `xprof-tags run` what happened, so that an empty capture can be explained."""

from __future__ import annotations

import os
from contextlib import suppress

VARIABLE = "_XPROF_TAGS_JOURNAL"
ON, OPENED, FORKED = "on", "opened", "forked"
#: For each event, the ranks that it happened on.
Entries = dict[str, set[int]]


def note(event: str, rank: int = 0) -> bool:
    """Whether `run` is listening."""
    path = os.environ.get(VARIABLE)
    if path:
        with suppress(OSError), open(path, "a") as file:
            file.write(f"{event} {rank}\n")
    return bool(path)


def read(path: str) -> Entries:
    entries: Entries = {event: set() for event in (ON, OPENED, FORKED)}
    with suppress(OSError), open(path) as file:
        for event, rank in map(str.split, file):
            entries[event].add(int(rank))
    return entries
