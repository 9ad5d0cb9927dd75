"""Closes the ranges on a thread's stack, also those whose own pop never comes."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any

from xprof_tags._base import log
from xprof_tags._base.stack import OWNER, PUSHED, TAG, Entry, HookOwner, placeholder, thread


def close_range(
    owner: object,
    error_type: type[BaseException] | None = None,
    error: object = None,
    traceback: object = None,
) -> None:
    """Close `owner`'s newest range on this thread. Every push is undone here.

    It is also the `__exit__` of a range, so the last three arguments describe the exception that is
    leaving the range, if there is one.
    """
    entries = thread.stack
    if not entries:
        _warn_of_stray_pop()
        return
    innermost, tag, step, emitter, token = entries.pop()
    if innermost is not owner:
        entries.append((innermost, tag, step, emitter, token))
        _close_from_below(owner, error_type, error)
        return
    if tag is None:
        return
    session = tag.session
    end = emitter.end
    try:
        if session.syncs:
            session.synchronize()  # It may raise an error of the user's own queued work.
    finally:
        try:
            end()
        except Exception as failure:
            emitter.fail(failure)
            session.emitters.pop_with_fallback()
        if session.recorder is not None:
            if error is not None:
                session.error_leaves_range(error, tag, step)
            session.recorder.end(tag, step, token)


def _warn_of_stray_pop() -> None:
    log.warn_once(
        "stray pop",
        "A range was closed that isn't open on this thread, so nothing was done. Pair each "
        "pop with a push, and use range_start() and range_end() to cross threads.",
    )


def _close_from_below(owner: object, error_type: type[BaseException] | None, error: object) -> None:
    """Close a range that isn't the innermost one."""
    entries = thread.stack
    index = len(entries) - 1
    while index >= 0 and entries[index][OWNER] is not owner:
        index -= 1
    if index < 0:
        _warn_of_stray_pop()
        return
    while len(entries) - 1 > index and _has_lost_its_pop(entries[-1][OWNER], error_type):
        close_range(entries[-1][OWNER], error_type, error)
    _, tag, step, _, _ = entries[index]
    if tag is not None and any(inner[TAG] is not None for inner in entries[index + 1 :]):
        log.warn_once(
            "order",
            f"The range {tag.label(step)!r} closed before one that was opened inside it, so NVTX "
            "tools will swap their ends. In coroutines use `async with`; for other ranges that "
            "overlap, use range_start() and range_end().",
        )
    entries.append(entries.pop(index))
    close_range(owner, error_type, error)


def _has_lost_its_pop(owner: object, error_type: type[BaseException] | None) -> bool:
    """Whether an inner range that is still open, as the outer one closes, will stay so."""
    if isinstance(owner, HookOwner):
        return True
    if error_type is None:
        return False
    # An exception skips a `range_pop`. An interrupt can even skip an `__exit__`.
    return owner is PUSHED or issubclass(error_type, KeyboardInterrupt)


def close_if_open(owner: HookOwner, error: BaseException | None = None) -> None:
    """Close `owner`'s range, unless the range around it has done so already."""
    for entry in reversed(thread.stack):
        if entry[OWNER] is owner:
            close_range(owner, None if error is None else type(error), error)
            return


def close_abandoned(*, include_hooks: bool) -> None:
    """Close this thread's ranges that nobody is left to close.

    A KeyboardInterrupt can strike between a push and the start of its `with` block, or before the
    first line of `__exit__`. No Python code can guard those moments. But a running `with` block
    refers to its context manager, so an owner that only this stack refers to was abandoned. A
    range around many steps, such as an epoch, is still referred to and stays open.
    """
    entries = thread.stack
    for index in reversed(range(len(entries))):
        if index >= len(entries) or entries[index][OWNER] is PUSHED:
            continue
        if isinstance(entries[index][OWNER], HookOwner) and not include_hooks:
            continue
        if not _is_owner_referred_to(entries, index):
            _end(entries.pop(index))


def _is_owner_referred_to(entries: list[Entry], index: int) -> bool:
    """Drop the stack's references to an entry's owner for a moment, and see if it survives."""
    reference = weakref.ref(entries[index][OWNER])
    places = [place for place in range(len(entries)) if entries[place][OWNER] is reference()]
    for place in places:
        entries[place] = (_ABANDONED, *entries[place][1:])
    owner = reference()
    if owner is None or owner is _ABANDONED:
        return False
    for place in places:
        entries[place] = (owner, *entries[place][1:])
    return True


class _Abandoned:
    """Stands in for an owner that no longer exists."""


_ABANDONED = _Abandoned()


def end_early(is_wanted: Callable[[Any], bool]) -> None:
    """End this thread's ranges whose session `is_wanted`. Placeholders await their pops."""
    entries = thread.stack
    for index in reversed(range(len(entries))):
        entry = entries[index]
        if entry[TAG] is not None and is_wanted(entry[TAG].session):
            entries[index] = placeholder(entry[OWNER])
            _end(entry)


def _end(entry: Entry) -> None:
    """Close the range of an entry that has been taken off the stack."""
    thread.stack.append(entry)
    close_range(entry[OWNER])
