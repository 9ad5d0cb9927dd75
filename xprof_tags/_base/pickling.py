"""Makes pickles refer to `xprof_tags._pickles`, so that the other modules are free to move."""

from __future__ import annotations

from typing import TypeVar

T = TypeVar("T")


def stored_in_pickles(definition: T) -> T:
    """Decorate a class or function that pickles name. `_pickles` must import it by that name."""
    definition.__module__ = "xprof_tags._pickles"
    return definition
