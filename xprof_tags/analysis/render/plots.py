"""The series of the page's plots, which the JSON has too, and the JSON's colours."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from xprof_tags import colors
from xprof_tags.analysis.measure import Pass, Rank, Row
from xprof_tags.analysis.measure.memory import Memory
from xprof_tags.analysis.model import Ints

_MAX_PHASES = 10
_MAX_POINTS = 300


class Palette:
    """Gives each uncoloured outermost tag an unused colour while there is one, phases first."""

    def __init__(self, passes: list[Pass]) -> None:
        rows = [row for each in passes for rank in each.ranks for row in rank.rows]
        outermost = [row for row in rows if row.is_phase]
        outermost += [row for row in rows if row.parent is None and not row.is_phase]
        used = {row.color for row in outermost}
        # The first three colours are too bright to use unless the user asks for them.
        unused = [color for color in colors._VALUES[3:] if color not in used]
        self._assigned = {}
        for name in dict.fromkeys(row.name for row in outermost if row.color is None):
            if unused:
                preferred = colors.for_name(name)
                self._assigned[name] = preferred if preferred in unused else unused[0]
                unused.remove(self._assigned[name])

    def of(self, row: Row) -> str:
        color = self._assigned.get(row.name) if row.color is None else row.color
        return f"#{colors.for_name(row.name) if color is None else color:06X}"


class StepPlot(NamedTuple):
    """Each step's time by phase. In a long run, each point is the mean of several steps."""

    steps: list[int]
    step_ns: list[float]
    untagged_ns: list[float]
    phases: dict[Row, list[float]]


def of_steps(rank: Rank) -> StepPlot:
    times = rank.times
    # An entry of a long run's series holds many steps, and a point may take a part of one.
    steps_until = np.r_[0, np.cumsum(times.steps_per_entry)]
    steps_per_point = math.ceil(times.count / min(len(times.numbers), _MAX_POINTS))
    edges = np.r_[np.arange(0, times.count, steps_per_point), times.count]
    entry = np.searchsorted(steps_until, edges[:-1], "right") - 1
    first_steps = times.numbers[entry] - (steps_until[entry + 1] - 1 - edges[:-1])

    def point_means(values: Ints) -> list[float]:
        sums_until = np.interp(edges, steps_until, np.r_[0, np.cumsum(values)])
        return list((np.diff(sums_until) / np.diff(edges)).tolist())

    phases = [row for row in rank.phases if times.share(row) is not None]
    longest = sorted(phases, key=lambda row: -(times.share(row) or 0))[:_MAX_PHASES]
    return StepPlot(
        np.maximum(first_steps, times.first_and_last[0]).tolist(),
        point_means(times.step_ns),
        point_means(times.untagged_ns),
        {row: point_means(times.of(row)) for row in phases if row in longest},
    )


def of_memory(memory: Memory) -> tuple[list[int], list[int]]:
    """Return steps and the bytes in use after them. A long run is thinned, but keeps its last."""
    stride = max(math.ceil(len(memory.used) / _MAX_POINTS), 1)
    return memory.numbers[::-stride][::-1].tolist(), memory.used[::-stride][::-1].tolist()
