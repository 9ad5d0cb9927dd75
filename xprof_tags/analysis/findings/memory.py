"""Finds memory that grows from step to step, and the tag that leaks it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.findings.base import Problem
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.model import Ints
from xprof_tags.analysis.model.text import join, size

_MIN_STEPS = 8
#: The least growth per step that counts. Resident memory also moves with malloc's caches.
_MIN_ALLOCATOR_BYTES, _MIN_RESIDENT_BYTES = 64 << 10, 256 << 10
_MAX_TAGS_NAMED = 3
_RESIDENT_CAVEAT = (
    "That is only a hint: one tag may keep memory that another has freed, and the other then has "
    "to get more. Look there first, and then in the rest of the step,"
)


class _Part(NamedTuple):
    """What a tag leaves allocated per step. With no row, it is the code between the tags."""

    row: Row | None
    net_bytes: float


class _Suspects(NamedTuple):
    parts: list[_Part]
    #: Whether they leave just what leaks. If not, they leave more, and others free most of it.
    add_up: bool


def growth(rank: Rank) -> Iterator[Problem]:
    if (memory := rank.memory) is None:
        return
    used, is_allocator = memory.used, memory.kind == "allocator"
    for steps in np.split(np.arange(len(used)), np.flatnonzero(memory.begins_run)[1:]):
        rate = _steady_growth(used[steps], is_allocator) if len(steps) >= _MIN_STEPS else 0
        if rate < (_MIN_ALLOCATOR_BYTES if is_allocator else _MIN_RESIDENT_BYTES):
            continue
        later = steps[len(steps) // 2 :]
        actual_rate = int(used[later[-1]] - used[later[0] - 1]) / len(later)
        net = {
            row: total / len(later) for row, total in memory.net_bytes(later[0], later[-1]).items()
        }
        suspects = _find_leak(rank, net, rate, actual_rate)
        what = "allocated" if is_allocator else "resident"
        where = "Look there" if is_allocator else _RESIDENT_CAVEAT
        yield Problem(
            rate,
            f"{what} memory grows by {size(rate)} per step, to {size(int(used[steps[-1]]))}, "
            f"and does not level off. {_describe(suspects)}",
            f"{where} for something that is kept from step to step, such as a list of "
            "outputs, or a loss that is stored with its graph. Store loss.item() instead.",
        )


def _steady_growth(used: Ints, is_allocator: bool) -> float:
    """Return the growth per step late in the run, or 0 if it levels off or is not steady."""
    # Each quarter's minimum ignores what comes and goes, such as a large batch or garbage.
    quarter = len(used) // 4
    floors = used[-3 * quarter :].reshape(3, quarter).min(axis=1)
    earlier, later = (np.diff(floors) / quarter).tolist()
    rate: float = (earlier + later) / 2
    least_later = (0.7 if is_allocator else 0.5) * earlier  # Resident memory grows in jumps.
    if min(earlier, later) <= 0 or later < least_later or earlier < 0.25 * later:
        return 0
    if used[-max(quarter // 2, 1) :].max() - used[-quarter - 1 :].min() < 0.5 * rate * quarter:
        return 0
    # It has also levelled off if it has now paused for longer than it did while it grew.
    second_half = used[len(used) // 2 - 1 :]
    highs = np.flatnonzero(np.diff(np.maximum.accumulate(second_half)) > 0) + 1
    pauses = np.diff(np.r_[0, highs, len(second_half) - 1])
    return rate if len(highs) and pauses[-1] <= pauses[:-1].max() + 1 else 0


def _find_leak(rank: Rank, net: dict[int, float], rate: float, step_net: float) -> _Suspects:
    """Choose among the phases, and then among the children for as long as one of them is clear."""
    children: dict[int | None, list[_Part]] = {}
    measured_ancestor: dict[int | None, int | None] = {None: None}
    for row in rank.rows:
        above = measured_ancestor[row.parent.index if row.parent else None]
        measured_ancestor[row.index] = row.index if row.index in net else above
        if row.index in net:
            children.setdefault(above, []).append(_Part(row, net[row.index]))

    def choose_within(parent: int | None, parent_net: float) -> _Suspects:
        parts = children.get(parent, [])
        rest = _Part(None, parent_net - sum(part.net_bytes for part in parts))
        return _choose([*parts, rest], rate)

    suspects = choose_within(None, step_net)
    while suspects.add_up and len(suspects.parts) == 1 and (parent := suspects.parts[0].row):
        inner = choose_within(parent.index, net[parent.index])
        if len(inner.parts) != 1 or inner.parts[0].row is None:
            break
        suspects = inner
    return suspects


def _choose(parts: list[_Part], rate: float) -> _Suspects:
    """Return the parts that explain a leak of `rate` bytes per step, largest first."""
    growing = [part for part in parts if part.net_bytes > 0.1 * rate]
    growing.sort(key=lambda part: -part.net_bytes)
    # What one part allocates and another frees, as forward and backward do, is no leak.
    for freeing in (part for part in parts if part.net_bytes < -0.1 * rate):
        matches = [each for each in growing if abs(each.net_bytes + freeing.net_bytes) < 0.1 * rate]
        if len(matches) == 1 and len(growing) > 1:
            growing.remove(matches[0])
    small = [part for part in growing if part.net_bytes <= 1.25 * rate]
    if alone := [part for part in small if part.net_bytes >= 0.75 * rate]:
        return _Suspects(alone, add_up=len(alone) == 1)
    if 0.75 * rate <= sum(part.net_bytes for part in small) <= 1.25 * rate:
        return _Suspects(small, add_up=True)
    return _Suspects([part for part in growing if part not in small] or small, add_up=False)


def _describe(suspects: _Suspects) -> str:
    if not suspects.parts:
        return "No tag accounts for it."
    places = [
        (f'in "{"/".join(part.row.path)}"' if part.row else "outside all tags")
        + f" ({size(part.net_bytes, signed=True)} per step)"
        for part in suspects.parts[:_MAX_TAGS_NAMED]
    ]
    if suspects.add_up:
        return f"It is left allocated {join(places)}."
    return f"The step frees only part of what is allocated {join(places, 'or')}."
