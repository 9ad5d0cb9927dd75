"""Each thread's open ranges. A pop undoes what its entry says was done, and nothing else."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from xprof_tags._base import log

if TYPE_CHECKING:
    from xprof_tags._ranges import LiveRange

#: The owner of the entries that `range_push` makes. A `with` block's owner is its range.
PUSHED = object()
#: (owner, range, hook, recorder, recorder's token). A skipped range has only an owner.
Entry = tuple[object, "LiveRange | None", Any, Any, Any]
SKIPPED_PUSH: Entry = (PUSHED, None, None, None, None)


#: Every thread's stack, so that a closing window can clip what is open on any of them.
stacks: dict[int, list[Entry]] = {}


class Loose:
    """An owner whose closing hook may never come. Its range ends with the one around it."""


class _Listing:
    """Keeps a stack in `stacks` until its thread ends with nothing open."""

    def __init__(self, tid: int, stack: list[Entry]) -> None:
        self._place = stacks, tid, stack
        stacks[tid] = stack

    def __del__(self) -> None:
        listed, tid, stack = self._place
        if not stack and listed.get(tid) is stack:
            del listed[tid]


class _Thread(threading.local):
    def __init__(self) -> None:
        self.stack: list[Entry] = []
        self.id = threading.get_native_id()
        self._listing = _Listing(self.id, self.stack)


thread = _Thread()


def skip(owner: object) -> None:
    """Hold the place of a range that isn't recorded, since the window may open before its pop."""
    thread.stack.append((owner, None, None, None, None))


def pop(owner: object, *, unwinding: bool = False) -> None:
    """Close `owner`'s newest range on this thread.

    When an exception is `unwinding` a block, the pushes made inside have lost their pops.
    """
    stack = thread.stack
    index = len(stack) - 1
    while index >= 0 and stack[index][0] is not owner:
        index -= 1
    if index < 0:
        log.warn_once(
            "stray pop",
            "A range was closed that isn't open on this thread, so nothing was done. Pair each "
            "pop with a push, and use range_start() and range_end() to cross threads.",
        )
        return
    while len(stack) - 1 > index and (
        isinstance(stack[-1][0], Loose) or (unwinding and stack[-1][0] is PUSHED)
    ):
        _end(stack.pop())
    entry = stack.pop(index)
    if entry[1] is not None and index < len(stack) and any(e[1] for e in stack[index:]):
        log.warn_once(
            "order",
            f"The range {entry[1].label!r} closed before one that was opened inside it, so NVTX "
            "tools will swap their ends. In coroutines use `async with`; for other ranges that "
            "overlap, range_start() and range_end().",
        )
    _end(entry)


def release(owner: Loose, *, unwinding: bool = False) -> None:
    """Close `owner`'s range, unless it has been closed for it."""
    if any(entry[0] is owner for entry in reversed(thread.stack)):
        pop(owner, unwinding=unwinding)


def end_early(wanted: Callable[[LiveRange], bool]) -> None:
    """End this thread's ranges now, and leave their places for the pops that may yet come."""
    stack = thread.stack
    for index in reversed(range(len(stack))):
        owner, live, *_ = entry = stack[index]
        if live is not None and wanted(live):
            stack[index] = (owner, None, None, None, None)
            live.end(entry)


def disown() -> None:
    """After a fork: the open ranges are the parent's to close."""
    thread.stack[:] = [(entry[0], None, None, None, None) for entry in thread.stack]
    thread.id = threading.get_native_id()
    stacks.clear()
    stacks[thread.id] = thread.stack


def _end(entry: Entry) -> None:
    if entry[1] is not None:
        entry[1].end(entry)
