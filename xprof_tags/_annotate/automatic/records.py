"""What is known of the program's loaders, iterators, layers and optimizers.

It is kept beside those objects, and not on them, so that their copies and pickles don't change.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

R = TypeVar("R")


@dataclass(eq=False)
class Loader:
    #: Whether one of its batches has led to an update.
    trains: bool = False
    evaluates: bool = False
    #: Whether its evaluation leaves gradients on, and shows only in that no backward pass follows.
    evaluates_with_gradients: bool = False
    #: Whether it only looked like a wrapper of a loader, and is a trainer that yields.
    runs_training: bool = False
    #: Whether every loop over it has shown its end, or None if there has been no such loop.
    shows_end: bool | None = None
    #: What the loader says, and whether a batch's first dimension has borne that out.
    batch_size: int | None = None
    has_samples_first: bool = False


@dataclass(eq=False)
class Pass:
    """One iterator over a loader."""

    loader: Loader = field(default_factory=Loader)
    #: Whether it is from a subclass or a wrapper of the framework's loader.
    is_wrapped: bool = False
    trains: bool = False
    evaluates: bool = False
    #: Whether a step has taken more batches from it than it has learned from.
    reads_ahead: bool = False
    #: False once the iterator is exhausted or deleted.
    is_under_way: bool = True
    #: Whether a `for` statement takes its batches.
    is_in_loop: bool = False
    #: Whether it is deleted when that loop is left early.
    ends_with_loop: bool = True

    def will_show_end(self) -> bool:
        """Whether a range that lasts as long as it does would hold nothing but its loop."""
        learned = self.loader.shows_end
        return self.is_in_loop and (self.ends_with_loop if learned is None else learned)


@dataclass(eq=False)
class Layer:
    #: Whether a backward pass has followed a call of it, and its mode in the last such call.
    is_trained: bool = False
    trains_in_eval_mode: bool = False
    #: Whether training steps call it without gradients, as they do a teacher or a target network.
    assists_training: bool = False
    #: How many steps had been updated when it was last taken for evaluation on a weak sign.
    evaluated_after: int | None = None


class Optimizer:
    """Stands for one optimizer, without keeping it alive."""


class Records(Generic[R]):
    """A record for each living object. It goes by identity, as a user's class may have no hash."""

    def __init__(self, on_delete: Callable[[R], None] = lambda record: None) -> None:
        self._entries: dict[int, tuple[weakref.ref[object], R]] = {}
        self._on_delete = on_delete

    def get(self, obj: object) -> R | None:
        entry = self._entries.get(id(obj))
        return None if entry is None else entry[1]

    def put(self, obj: object, record: R) -> R:
        key = id(obj)

        def forget(reference: object) -> None:
            self._entries.pop(key, None)
            self._on_delete(record)

        self._entries[key] = (weakref.ref(obj, forget), record)
        return record

    def of_any(self, objects: Iterable[object]) -> list[R]:
        return [self._entries[key][1] for key in map(id, objects) if key in self._entries]

    def __len__(self) -> int:
        return len(self._entries)
