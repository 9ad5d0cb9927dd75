"""Reads the built-in trace's totals, and which parts of a long run it has kept."""

from __future__ import annotations

import msgspec
import numpy as np

from xprof_tags._base import names
from xprof_tags.analysis.model import Kept, Process, Totals
from xprof_tags.analysis.read.events import DECODE_ERRORS, Event

LINE_NAMES = (names.TOTALS, names.BLOCK, names.THINNED)
_LIMIT, _MAX_DEPTH = 2**61, 128


class _Block(msgspec.Struct):
    start_ns: int
    end_ns: int
    priority: float


class _Stamp(msgspec.Struct):
    end_ns: int


_decode_totals = msgspec.json.Decoder(Totals, strict=False).decode
_decode_block = msgspec.json.Decoder(_Block, strict=False).decode
_decode_stamp = msgspec.json.Decoder(_Stamp, strict=False).decode


class TotalsLines:
    """Collects these lines for one process, in any order. A malformed one raises ValueError."""

    def __init__(self) -> None:
        #: Whether the header says that steps were dropped.
        self.is_thinned = False
        self._totals: dict[int, bytes] = {}
        self._blocks: list[tuple[int, int, float]] = []
        self._sampled_below = 1.0

    def add(self, event: Event) -> None:
        if event.name == names.TOTALS:
            self._totals[_decode_stamp(event.args).end_ns] = bytes(event.args)
        elif event.name == names.THINNED:
            if not 0 <= (below := float(event.parse_args()["sampled_below"])) <= 1:
                raise ValueError("That is no priority.")
            self._sampled_below = below
        else:
            block = _decode_block(event.args)
            if not 0 <= block.start_ns <= block.end_ns < _LIMIT:
                raise ValueError("The block has no times.")
            self._blocks.append((block.start_ns, block.end_ns, block.priority))

    def finish(self, process: Process, epoch_offset: int) -> int:
        """Returns how many lines were malformed."""
        times, malformed = sorted(self._totals), 0
        for time in times if self.is_thinned else times[-1:]:
            try:
                process.totals.append(_checked(_decode_totals(self._totals[time])))
                process.totals[-1].shift(epoch_offset)
            except DECODE_ERRORS:
                malformed += 1
        if self.is_thinned:
            process.kept = self._kept(epoch_offset)
        return malformed

    def _kept(self, epoch_offset: int) -> Kept:
        blocks = sorted(set(self._blocks))
        # What follows the last block is there too. The sample has both, so that it is up to date.
        blocks.append((blocks[-1][1] if blocks else 0, _LIMIT, 0))
        start, end = np.array([block[:2] for block in blocks], np.int64).T + epoch_offset
        is_sampled = np.array([block[2] < self._sampled_below for block in blocks])
        is_sampled[-2:] = True
        return Kept(start, end, is_sampled)


def _checked(totals: Totals) -> Totals:
    all_sums = [sums for kind in totals.kinds for sums in (kind.host, kind.device, kind.outside)]
    tags = [*totals.before, *totals.around, *(tag for sums in all_sums for tag in sums.tags)]
    slowest = [*totals.slowest_on_host, *totals.slowest_on_device]
    amounts = [
        totals.start_ns,
        totals.end_ns,
        abs(totals.latest_step),
        *(value for tag in tags for value in tag[1:]),
        *(abs(value) for step in slowest for value in step),
        *(value for sums in all_sums for value in (sums.count, sums.total_ns, sums.untagged_ns)),
        *(value for sums in all_sums for bucket in sums.histogram for value in bucket),
        *(value for kind in totals.kinds for value in (kind.batch_samples, *kind.work.values())),
    ]
    if not all(0 <= value < _LIMIT for value in amounts) or not all(
        0 < len(tag[0]) <= _MAX_DEPTH for tag in tags
    ):
        raise ValueError("The totals are damaged.")
    return totals
