"""Chooses which parts of a long trace are kept. It only keeps books, and touches no file.

The trace is cut into blocks of whole steps. Kept are the first blocks, the newest, those with the
slowest steps, and a sample that is spread evenly over the run, from which the findings come.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

#: The offsets of some whole lines in the file: the first byte, and the one after the last.
Piece = tuple[int, int]
#: A start and an end on the trace's clock.
Span = tuple[int, int]

#: How many bytes each reason for keeping may take.
FIRST_BYTES, NEWEST_BYTES, SLOWEST_BYTES, SAMPLE_BYTES = 500_000, 1_000_000, 2_000_000, 4_000_000
TOTALS_BYTES, LASTING_BYTES = 1_000_000, 2_000_000
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def priority(index: int) -> float:
    """A low-discrepancy sequence, so the indexes under any threshold are spread evenly."""
    return index * _GOLDEN_RATIO % 1


@dataclass(eq=False)
class Part:
    """A block or a line of totals, which is kept or dropped as a whole."""

    span: Span
    priority: float
    pieces: list[Piece]
    size: int

    def overlaps(self, span: Span) -> bool:
        return self.span[0] <= span[1] and span[0] <= self.span[1]


class Index:
    """Knows where each part of the trace is in its file."""

    def __init__(self, offset: int, now: int) -> None:
        #: The block that is being written, and the offset at which its latest piece began.
        self.open_block, self._open_offset = Part((now, now), 0, [], 0), offset
        #: The blocks with a lower priority are the sample.
        self.sampled_below = 1.0
        self._blocks: list[Part] = []
        self._totals: list[Part] = []
        self._lasting = Part((0, 0), 0, [], 0)
        self._block_numbers, self._totals_numbers = itertools.count(1), itertools.count()

    def size_of_open_block(self, file_size: int) -> int:
        return self.open_block.size + file_size - self._open_offset

    def end_block(self, now: int, file_size: int, *, in_step: bool) -> None:
        """The blocks of one step have one priority, so that a sample has all or none of them."""
        block = self.open_block
        block.span = block.span[0], now
        _add(block, (self._open_offset, file_size))
        self._blocks.append(block)
        next_priority = block.priority if in_step else priority(next(self._block_numbers))
        self.open_block, self._open_offset = Part((now, now), next_priority, [], 0), file_size

    def add_late_line(self, piece: Piece, since: int) -> None:
        """The line is about the time from `since` on, which earlier blocks may hold."""
        for block in reversed(self._blocks):
            if block.span[1] <= since:
                break
            _add(block, piece)

    def add_lasting_line(self, piece: Piece) -> None:
        """Any block may need the line."""
        if self._lasting.size < LASTING_BYTES:
            _add(self._lasting, piece)

    def add_totals(self, piece: Piece) -> None:
        """The line is no part of its block."""
        _add(self.open_block, (self._open_offset, piece[0]))
        self._open_offset = piece[1]
        self._totals.append(Part((0, 0), priority(next(self._totals_numbers)), [], 0))
        _add(self._totals[-1], piece)

    def thin(self, slowest: Sequence[Span]) -> list[Piece]:
        """Forget what isn't kept, and return the pieces that are, in order."""
        blocks = self._blocks
        candidates = [block for block in blocks if block.priority < self.sampled_below]
        candidates.sort(key=lambda block: block.priority)
        sample = within(candidates, SAMPLE_BYTES)
        if len(sample) < len(candidates):
            self.sampled_below = candidates[len(sample)].priority
        kept = {*sample, *ends_and_slowest(blocks, slowest)}
        self._blocks = [block for block in blocks if block in kept]
        by_priority = sorted(self._totals, key=lambda line: line.priority)
        kept = {*within(by_priority, TOTALS_BYTES), *self._totals[-1:]}
        self._totals = [line for line in self._totals if line in kept]
        return _merged(piece for part in self._parts() for piece in part.pieces)

    def move(self, copied: list[Piece], first_offset: int) -> None:
        """These pieces now follow each other in a new file, from `first_offset` on."""
        old = [start for start, _ in copied]
        new = list(itertools.accumulate((b - a for a, b in copied), initial=first_offset))

        def moved(offset: int) -> int:
            index = bisect.bisect_right(old, offset) - 1
            return new[index] + offset - old[index]

        for part in self._parts():
            part.pieces = [(moved(start), moved(start) + end - start) for start, end in part.pieces]
        self._open_offset = moved(self._open_offset)

    def _parts(self) -> list[Part]:
        return [*self._blocks, *self._totals, self._lasting, self.open_block]


def ends_and_slowest(parts: list[Part], slowest: Sequence[Span]) -> set[Part]:
    """Of parts in order of time, choose the first, the newest, and those in the slowest steps."""
    in_slowest = dict.fromkeys(part for span in slowest for part in parts if part.overlaps(span))
    return {
        *within(parts, FIRST_BYTES),
        *within(parts[::-1], NEWEST_BYTES),
        *within(list(in_slowest), SLOWEST_BYTES),
    }


def within(parts: list[Part], most_bytes: int) -> list[Part]:
    """Return as many of the leading parts as fit, and at least one."""
    sizes = list(itertools.accumulate(part.size for part in parts))
    return parts[: max(bisect.bisect_right(sizes, most_bytes), 1)]


def _add(part: Part, piece: Piece) -> None:
    if piece[0] == piece[1]:
        return
    part.size += piece[1] - piece[0]
    if part.pieces and part.pieces[-1][1] == piece[0]:
        piece = part.pieces.pop()[0], piece[1]
    part.pieces.append(piece)


def _merged(pieces: Iterable[Piece]) -> list[Piece]:
    merged: list[Piece] = []
    for start, end in sorted(pieces):
        if merged and start <= merged[-1][1]:
            merged[-1] = merged[-1][0], max(merged[-1][1], end)
        else:
            merged.append((start, end))
    return merged
