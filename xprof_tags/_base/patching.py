"""Wraps another library's function for a while."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any


def call_before(owner: object, name: str, callback: Callable[[], None]) -> Callable[[], None]:
    """Call `callback` before each call of `owner.name`. Returns the function that undoes that.

    If someone else has patched the attribute in the meantime, undoing keeps their patch. Ours
    then stays underneath it, and only passes calls on.
    """
    original = getattr(owner, name)
    callbacks = [callback]

    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        for active in callbacks[:]:
            active()
        return original(*args, **kwargs)

    def undo() -> None:
        callbacks.clear()
        if getattr(owner, name, None) is patched:
            setattr(owner, name, original)

    setattr(owner, name, patched)
    return undo
