"""Each thread's stack of open ranges.

A push leaves an entry that says what was done. A pop undoes what its entry says and nothing else,
so the two stay balanced even if the window opens or closes in between.
"""

from __future__ import annotations

import threading
from typing import Any

#: `(owner, tag, step, emitter, recorder's token)`. The owner is whatever will close the
#: range: a `with` block's range object, a layer call, or `PUSHED`. In the entry of a range that
#: isn't recorded, all the rest is None. It is a plain tuple because a named one is slow to make.
Entry = tuple[Any, Any, Any, Any, Any]
OWNER, TAG = 0, 1

#: The owner of the entries that `range_push` makes.
PUSHED = object()


class HookOwner:
    """An owner that is closed by a hook which may be skipped. It ends with the range around it."""


#: Every thread's stack by thread id, so that a closing window can clip what is open on any.
all_stacks: dict[int, list[Entry]] = {}


class _Registration:
    """Keeps a stack in `all_stacks` until its thread ends with nothing open."""

    def __init__(self, thread_id: int, entries: list[Entry]) -> None:
        self._thread_id, self._entries = thread_id, entries
        self._all_stacks = all_stacks  # Globals may be gone by the time of `__del__`.
        all_stacks[thread_id] = entries

    def __del__(self) -> None:
        if not self._entries and self._all_stacks.get(self._thread_id) is self._entries:
            del self._all_stacks[self._thread_id]


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.stack: list[Entry] = []
        self.id = threading.get_native_id()
        self._registration = _Registration(self.id, self.stack)


thread = _ThreadState()


def placeholder(owner: object) -> Entry:
    """The entry of a range that isn't recorded. The window may open before its pop comes."""
    return (owner, None, None, None, None)


def push_placeholder(owner: object) -> None:
    thread.stack.append(placeholder(owner))


def forget_after_fork() -> None:
    """In a forked child, leave the ranges that are open for the parent to close."""
    thread.stack[:] = [placeholder(entry[OWNER]) for entry in thread.stack]
    thread.id = threading.get_native_id()
    all_stacks.clear()
    all_stacks[thread.id] = thread.stack
