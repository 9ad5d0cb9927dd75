"""Wraps another library's function for a while."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def wrap(
    owner: object,
    name: str,
    *,
    before: Callable[[], None] | None = None,
    after: Callable[[], None] | None = None,
) -> Callable[[], None]:
    """Call `before` and `after` around each call of `owner.name`. Returns what undoes that.

    If someone else has patched the attribute in the meantime, undoing keeps their patch. Ours
    then stays underneath it, and only passes calls on.
    """
    original = getattr(owner, name)

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        if before is not None:
            before()
        try:
            return original(*args, **kwargs)
        finally:
            if after is not None:
                after()

    restore = replace(owner, name, patched)

    def undo() -> None:
        nonlocal before, after
        before = after = None
        restore()

    return undo


def replace(owner: object, name: str, replacement: object) -> Callable[[], None]:
    """Set `owner.name`. Returns what undoes that, unless someone else has set it since."""
    own = vars(owner).get(name)

    def restore() -> None:
        if vars(owner).get(name) is not replacement:
            return
        if own is None:  # It was inherited.
            delattr(owner, name)
        else:
            setattr(owner, name, own)

    setattr(owner, name, replacement)
    return restore
