"""Decides what pickles hold of the library."""

from __future__ import annotations

import operator
import sys
from typing import Any, TypeVar

T = TypeVar("T")


def stored_in_pickles(definition: T) -> T:
    """Decorate a class or function that pickles name. `_pickles` must import it by that name.

    Pickles then refer to that one module, so that the others are free to move.
    """
    definition.__module__ = "xprof_tags._pickles"
    return definition


def stays_in_program() -> bool:
    """In a reducer: whether it was called for a copy or a child process, and not for a file."""
    return sys._getframe(2).f_globals.get("__name__") in ("copy", "multiprocessing.reduction")


def is_for_cloudpickle() -> bool:
    """In `__class__`: whether cloudpickle asks. It skips the reducer of what seems a function."""
    return "cloudpickle" in sys._getframe(2).f_globals.get("__name__", "")


def reduce_to(value: object) -> tuple[Any, ...]:
    """What a reducer returns in order to be loaded as `value`."""
    return operator.getitem, ((value,), 0)
