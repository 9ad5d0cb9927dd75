"""Notices that a job's window has closed, while the job trains on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xprof_tags._base import run_journal

#: A job that ends this soon after its window gets one report, and a late rank can catch up.
_QUIET_S = 3.0


@contextmanager
def watching(journal_path: str, on_closed: Callable[[], None]) -> Iterator[None]:
    """Call `on_closed` once, on another thread, when every window that opened has closed."""
    has_ended = threading.Event()

    def watch() -> None:
        previous = None
        while not has_ended.wait(_QUIET_S):
            journal = run_journal.read(journal_path)
            if journal.opened and not journal.open_count and journal == previous:
                on_closed()
                return
            previous = journal

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()
