"""A file in which a job tells `xprof-tags run` what happened, to explain an empty capture."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import NamedTuple

#: The environment variable that holds the file's path.
VARIABLE = "_XPROF_TAGS_JOURNAL"
#: The events: profiling is on, the window opened, and a forked worker ran under an NVTX tool.
ON, OPENED, FORKED = "on", "opened", "forked"


class Journal(NamedTuple):
    enabled: bool
    #: The ranks on which the window opened.
    opened: set[int]
    forked: bool


def note(event: str, rank: int = 0) -> bool:
    """Add an event to the journal. Returns whether this process was started by `run`."""
    path = os.environ.get(VARIABLE)
    if path:
        with suppress(OSError), open(path, "a") as file:
            file.write(f"{event} {rank}\n")
    return bool(path)


def read(path: str) -> Journal:
    ranks: dict[str, set[int]] = {ON: set(), OPENED: set(), FORKED: set()}
    with suppress(OSError), open(path) as file:
        for line in file:
            event, _, rank = line.strip().partition(" ")
            if event in ranks and rank.isdecimal():  # A full disk can cut a line short.
                ranks[event].add(int(rank))
    return Journal(bool(ranks[ON]), ranks[OPENED], bool(ranks[FORKED]))
