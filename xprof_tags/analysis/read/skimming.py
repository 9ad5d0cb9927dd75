"""Reads only the totals of most ranks, where a run has too many large traces to read them all."""

from __future__ import annotations

import os
from collections import Counter, defaultdict

import numpy as np

from xprof_tags._base import names
from xprof_tags._base.names import FULL_RANKS
from xprof_tags.analysis.model import EMPTY_COLUMN, Kept, Process, Trace
from xprof_tags.analysis.model.totals import oddness
from xprof_tags.analysis.read import file_names

#: At most so many ranks are read in full for being odd.
_MOST_ODD_RANKS = 6
#: Smaller runs are read in full.
SKIM_FROM_BYTES = 300_000_000
_HEADER_BYTES = 1 << 16
#: How much of a file's end is searched. After an interrupt, many samples may follow a hang's line.
_TAIL_BYTES, _LONGEST_TAIL_BYTES = 1 << 19, 1 << 23


def _start_of(phase: str, name: str, category: str = "") -> bytes:
    start = f'\n{{"ph":"{phase}","name":"{name}",'
    return (start + f'"cat":"{category}"' * bool(category)).encode()


_TOTALS = _start_of("M", names.TOTALS)
_LINES_OF_THE_END = [
    *(_start_of("M", name) for name in (names.HANG, names.ERROR, names.MACHINE)),
    *(
        _start_of(phase, name, names.DOMAIN)
        for name in (names.STEP, names.WINDOW)
        for phase in "be"
    ),
]


def traces_to_skim(paths: list[str]) -> dict[str, file_names.RecordedName]:
    """Return the built-in traces among a folder's files, if there are too many to read."""
    parsed = {path: file_names.parse(path) for path in paths if path.endswith(".trace.json")}
    traces = {path: name for path, name in parsed.items() if name is not None}
    if len({name.rank for name in traces.values()}) <= FULL_RANKS:
        return {}
    sizes = (os.path.getsize(path) for path in traces if os.path.exists(path))
    return traces if sum(sizes) >= SKIM_FROM_BYTES else {}


def skim(path: str, trace: Trace) -> bool:
    """Read a trace's header, its last totals, and how it ends. Returns whether it has those."""
    from xprof_tags.analysis.read import chrome
    from xprof_tags.analysis.read.events import DECODE_ERRORS, decode_events

    with open(path, "rb") as file:
        header = _last_line(b"".join(file.readline(_HEADER_BYTES) for _ in range(2)), b"\n{")
        for length in (_TAIL_BYTES, _LONGEST_TAIL_BYTES):
            file.seek(max(file.seek(0, os.SEEK_END) - length, 0))
            totals = _last_line(tail := file.read(length), _TOTALS)
            if totals and b'"interrupted":true' not in totals:
                break
    lines = [header, totals, *(_last_line(tail, start) for start in _LINES_OF_THE_END)]
    try:
        events = decode_events(b"[%b]" % b",".join(filter(None, lines)))
    except DECODE_ERRORS:
        return False
    chrome.read_skimmed(path, events, trace)
    if len(trace.processes) != 1 or not trace.processes[0].totals:
        return False
    (process,) = trace.processes
    process.kept = Kept(EMPTY_COLUMN, EMPTY_COLUMN, np.zeros(0, bool))
    process.span = process.totals[-1].start_ns, process.totals[-1].end_ns
    return True


def _last_line(text: bytes, start: bytes) -> bytes:
    """Return the last whole line that begins so, without its comma, or nothing."""
    begin = text.rfind(start, 0, text.rfind(b"\n"))
    return b"" if begin < 0 else text[begin + 1 : text.find(b"\n", begin + 1)].rstrip(b",\r")


def ranks_to_read(processes: list[Process]) -> set[int]:
    """Choose the lowest rank, the oddest ones, and usual ones to compare those with."""
    total_ns: dict[int, Counter[str | None]] = defaultdict(Counter)
    step_counts: Counter[int] = Counter()
    for process in processes:
        times = total_ns[process.rank]
        for kind in process.totals[-1].kinds if process.totals else ():
            sums = kind.device if kind.device.count else kind.host
            step_counts[process.rank] += sums.count
            times.update({path[0]: time_ns for path, _, time_ns in sums.tags if len(path) == 1})
            times[None] += sums.untagged_ns
    ranks = sorted(total_ns)
    means = [
        {part: time_ns / max(step_counts[rank], 1) for part, time_ns in total_ns[rank].items()}
        for rank in ranks
    ]
    by_oddness = [ranks[index] for index in np.argsort(-oddness(means), kind="stable").tolist()]
    odd, usual = by_oddness[:_MOST_ODD_RANKS], by_oddness[_MOST_ODD_RANKS:]
    spread = usual[:: max(len(usual) // (FULL_RANKS - _MOST_ODD_RANKS), 1)][1:]
    return set(list(dict.fromkeys([*ranks[:1], *odd, *spread, *usual]))[:FULL_RANKS])
