"""A file in which a job's processes tell `xprof-tags run`, and each other, what has happened."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

#: The environment variable that holds the file's path.
VARIABLE = "_XPROF_TAGS_JOURNAL"
#: The events: profiling is on, the window opened or shut, and a forked worker ran under nsys.
ON, OPENED, SHUT, FORKED = "on", "opened", "shut", "forked"
#: The variable with the names of `--tag`, and the event that has a found name's position in it.
TAGS_VARIABLE, TAGGED = "_XPROF_TAGS_FUNCTIONS", "tagged"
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
    #: How many windows are open, in all processes.
    open_count: int = 0
    #: The positions of the names of `--tag` that some process found.
    tagged: frozenset[int] = frozenset()


def note(event: str, rank: int = 0) -> bool:
    """Add an event to the journal. Returns whether this process was started by `run`."""
    path = os.environ.get(VARIABLE)
    if path:
        with suppress(OSError), open(path, "a") as file:
            file.write(f"{event} {rank}\n")
    return bool(path)


def read(path: str) -> Journal:
    ranks: dict[str, set[int]] = {}
    open_count = 0
    with suppress(OSError), open(path) as file:
        for line in file:
            event, _, rank = line.strip().partition(" ")
            if rank.isdecimal():  # A full disk can cut a line short.
                ranks.setdefault(event, set()).add(int(rank))
                open_count += (event == OPENED) - (event == SHUT)
    yet_to_close = frozenset(ranks.get(STEPPING, set()) - ranks.get(CLOSED, set()))
    opened = ranks.get(OPENED, set())
    events, tagged = frozenset(ranks), frozenset(ranks.get(TAGGED, ()))
    return Journal(ON in ranks, opened, FORKED in ranks, events, yet_to_close, open_count, tagged)
