"""Takes a lock without the risk of waiting for good.

The library has a single lock, which the router owns. The garbage collector can finalise a generator
on any thread at any moment, and so end a range or a step while that thread is in the middle of
anything. With two locks, two threads could then take them in opposite orders. For the same reason,
code that a finaliser may run never waits long: its thread may hold another library's lock.
"""

from __future__ import annotations

import threading
from collections.abc import Callable


def call_if_acquired(lock: threading.RLock, timeout_s: float, action: Callable[[], None]) -> None:
    """Call `action` with `lock` held, or do nothing if it can't be had in time."""
    acquired: list[bool] = []
    try:
        # This acquires and notes the result in one C call. A KeyboardInterrupt between the two
        # would leave the lock held.
        acquired.extend(map(lock.acquire, [True], [timeout_s]))
        if acquired == [True]:
            action()
    finally:
        if acquired == [True]:
            lock.release()
