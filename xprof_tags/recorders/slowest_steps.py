"""Tells a process's workers when its slowest steps ran, so that they keep their ranges of then."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Sequence

#: In the page that a process shares with its workers: up to 32 starts and ends, and then zeros.
AREA = slice(16, 528)
_SPAN = struct.Struct("qq")


class SlowestSteps:
    """A worker may read them while they change. It then only keeps another part of its trace."""

    def __init__(self, pages: Sequence[mmap.mmap | bytes] = ()) -> None:
        self.pages = pages

    def publish(self, spans: list[tuple[int, int]]) -> None:
        size = AREA.stop - AREA.start
        data = b"".join([_SPAN.pack(*span) for span in spans])[:size].ljust(size, b"\0")
        for page in self.pages:
            if isinstance(page, mmap.mmap):
                page[AREA] = data

    def read(self) -> list[tuple[int, int]]:
        return [span for page in self.pages for span in _SPAN.iter_unpack(page[AREA]) if any(span)]
