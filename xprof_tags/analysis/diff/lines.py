"""Finds the line of code that accounts for most of a slowdown."""

from __future__ import annotations

from collections import defaultdict

from xprof_tags.analysis.diff.comparison import LineChange
from xprof_tags.analysis.measure import LineTime, Rank
from xprof_tags.analysis.model import CodeLine, tag_names

#: The part of the slowdown that a line must have, and by how many standard errors it must grow.
_MIN_PART, _MIN_STANDARD_ERRORS = 0.4, 3


def that_grew(before: Rank, after: Rank, growth_ns: float) -> LineChange | None:
    """`growth_ns` is how much longer a step takes, with the time outside the steps."""
    if growth_ns <= 0 or not (before.lines.were_sampled and after.lines.were_sampled):
        return None
    own, theirs = (_largest_growth(before, after, worker=worker) for worker in (False, True))
    if own is None or own.after_ns - own.before_ns < _MIN_PART * growth_ns:
        return None
    # Where the training thread only waits for its loader, the workers have the line.
    entries = [each for each in after.lines.entries if each.line == own.line]
    is_wait = any(map(tag_names.is_loader, own.path)) and not any(
        each.in_loader for each in entries
    )
    return (
        theirs
        if is_wait and theirs and theirs.after_ns - theirs.before_ns >= _MIN_PART * growth_ns
        else own
    )


def _by_line(rank: Rank, *, worker: bool) -> dict[CodeLine, list[LineTime]]:
    """A wait for the device grows with whatever the device does, and so names no cause."""
    found = defaultdict(list)
    for entry in rank.lines.entries:
        if entry.worker == worker and not entry.waits_for_device:
            found[entry.line].append(entry)
    return found


def _largest_growth(before: Rank, after: Rank, *, worker: bool) -> LineChange | None:
    old, new = (_by_line(rank, worker=worker) for rank in (before, after))
    changes = []
    for line, entries in new.items():
        earlier = old.get(_counterpart(line, list(old), list(new)), [])
        (before_ns, before_variance), (after_ns, after_variance) = (
            _per_step(before, earlier),
            _per_step(after, entries),
        )
        if after_ns - before_ns >= _MIN_STANDARD_ERRORS * (before_variance + after_variance) ** 0.5:
            row = entries[0].row
            changes.append(LineChange(line, row.path if row else (), worker, before_ns, after_ns))
    return max(changes, key=lambda change: change.after_ns - change.before_ns, default=None)


def _counterpart(line: CodeLine, old: list[CodeLine], new: list[CodeLine]) -> CodeLine:
    """An edit moves a line or changes its text, and the runs may be of two checkouts."""

    def in_function(lines: list[CodeLine]) -> list[CodeLine]:
        name = line.file.rpartition("/")[2], line.function
        return [each for each in lines if (each.file.rpartition("/")[2], each.function) == name]

    texts = {each.source for each in in_function(new)} - {None}
    same_text = [each for each in in_function(old) if line.source and each.source == line.source]
    edited = [
        each for each in in_function(old) if each.line == line.line and each.source not in texts
    ]
    unknown = line._replace(line=-1)
    return min(same_text or edited, key=lambda each: abs(each.line - line.line), default=unknown)


def _per_step(rank: Rank, entries: list[LineTime]) -> tuple[float, float]:
    """Return the time in each step after the warm-up, and its variance from sampling."""
    skipped = rank.host.warm_up
    count = max(len(rank.host.numbers) - skipped, 1)
    parts = [each.weights[(each.steps < 0) | (each.steps >= skipped)] / count for each in entries]
    return float(sum(part.sum() for part in parts)), float(sum(part @ part for part in parts))
