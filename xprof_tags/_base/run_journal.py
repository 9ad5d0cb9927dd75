"""A file in which a job's processes tell `xprof-tags run`, and each other, what has happened."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

#: The environment variable that holds the file's path.
VARIABLE = "_XPROF_TAGS_JOURNAL"
#: The events: profiling is on, the window opened, and a forked worker ran under an NVTX tool.
ON, OPENED, FORKED = "on", "opened", "forked"
#: The events of `--auto`. The start-up script of `run` notes the first two: that it ran, and that
#: its Python lacks this library. Then come: a framework is watched, a layer was called, and a
#: step was found or was reported by the script.
STARTED, NO_LIBRARY = "started", "no-library"
WATCHING, SAW_LAYER, FOUND_STEP = "watching", "saw-layer", "found-step"
#: These two have a pid in place of the rank: a process reports steps, and its window has closed.
STEPPING, CLOSED = "stepping", "closed"

#: `run` sets this variable if its nsys doesn't wait for the CUDA profiler. The value says whether
#: nsys stops after the first window.
NSYS_VARIABLE, NSYS_STOPS, NSYS_GOES_ON = "_XPROF_TAGS_NSYS", "stops", "goes-on"


class Journal(NamedTuple):
    enabled: bool
    #: The ranks on which the window opened.
    opened: set[int]
    forked: bool
    #: Every event that any process noted.
    events: frozenset[str] = frozenset()
    #: The pids of the processes that report steps, and whose first window hasn't closed.
    yet_to_close: frozenset[int] = frozenset()


def note(event: str, rank: int = 0) -> bool:
    """Add an event to the journal. Returns whether this process was started by `run`."""
    path = os.environ.get(VARIABLE)
    if path:
        with suppress(OSError), open(path, "a") as file:
            file.write(f"{event} {rank}\n")
    return bool(path)


def read(path: str) -> Journal:
    ranks: dict[str, set[int]] = {}
    with suppress(OSError), open(path) as file:
        for line in file:
            event, _, rank = line.strip().partition(" ")
            if rank.isdecimal():  # A full disk can cut a line short.
                ranks.setdefault(event, set()).add(int(rank))
    yet_to_close = frozenset(ranks.get(STEPPING, set()) - ranks.get(CLOSED, set()))
    opened = ranks.get(OPENED, set())
    return Journal(ON in ranks, opened, FORKED in ranks, frozenset(ranks), yet_to_close)
