"""Tells the tag that causes a delay from those in which other ranks wait for it."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import TypeVar

from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.model import tag_names

_MAX_PEERS = 32
T = TypeVar("T")


class Suspicion(IntEnum):
    """How likely a tag's extra time is to be the rank's own work, and not a wait for others."""

    WAITS = 0
    MAY_WAIT = 1
    ORDINARY = 2
    #: A loader seldom holds a collective.
    LOADER = 3
    #: A tag that most ranks don't have can't hold one.
    OWN_WORK = 4


def peers_of(rank: T, ranks: list[T]) -> list[T]:
    """Return the other ranks. Among many, some say as much about what is usual as all do."""
    return [other for other in ranks[:: math.ceil(len(ranks) / _MAX_PEERS)] if other is not rank]


def suspicion(row: Row | None, others: list[Rank]) -> Suspicion:
    """Judge a row by its name. None stands for untagged time."""
    if row is None:
        return Suspicion.ORDINARY
    path = row.path
    if any(map(tag_names.waits_for_ranks, path)):
        return Suspicion.WAITS
    if is_exclusive(row, others):
        return Suspicion.OWN_WORK
    if any(map(tag_names.is_loader, path)):
        return Suspicion.LOADER
    may_wait = any(map(tag_names.may_wait_for_ranks, path))
    return Suspicion.MAY_WAIT if may_wait else Suspicion.ORDINARY


def is_exclusive(row: Row, others: list[Rank]) -> bool:
    """Whether most of the other ranks lack this row."""
    having = sum(other.row_at(row.path, row.place) is not None for other in others)
    return 2 * having < len(others)
