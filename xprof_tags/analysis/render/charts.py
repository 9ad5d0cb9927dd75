"""Lays out the pages' charts: their colours, axes and shapes. `charts.html.jinja` draws them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.gpu import Gpu
from xprof_tags.analysis.measure.memory import Memory
from xprof_tags.analysis.measure.slow_steps import numbers_restart
from xprof_tags.analysis.model import Place
from xprof_tags.analysis.model.text import cut_middle, duration
from xprof_tags.analysis.render import plots, shared

#: Classes in page.css. There are few, because no more stay apart for colour-blind readers.
_COLORS = ("orange", "blue", "sky", "red", "green", "yellow", "pink")
_OTHER, _UNTAGGED = "other", "untagged"
_GPU_COLORS = ("compute", "communication", _OTHER, _UNTAGGED)
_MIB, _GIB = 1 << 20, 1 << 30
_MAX_TICKS = 6
_MAX_NAME_WIDTH = 40
#: A smaller share of a chart would be invisible.
_MIN_SHARE = 0.001
#: A warm-up that is this many times as long as any other step would flatten them, and is cut off.
_CUT_OFF_RATIO = 2


class Colors:
    """Gives the largest outermost tags a colour each, which their children share.

    The trace's own colours aren't used: two tags may have the same, or red and green.
    """

    def __init__(self, ranks: Iterable[Rank]) -> None:
        shares: dict[str, float] = {}
        for rank in ranks:
            for row in rank.rows:
                if row.is_phase or (row.parent is None and row.place is Place.OUTSIDE_STEPS):
                    share = rank.times.share(row) or rank.outside.share(row.outside_ns)
                    shares[row.name] = max(shares.get(row.name, 0), share)
        largest = sorted(shares, key=lambda name: -shares[name])[: len(_COLORS)]
        # In the order in which they run, so that the usual phases look the same in every report.
        self._of_name = dict(zip(filter(largest.__contains__, shares), _COLORS, strict=False))

    def of(self, row: Row) -> str:
        return _OTHER if row.worker else self._of_name.get(row.path[0], _OTHER)


class Part(NamedTuple):
    """A part of one horizontal bar."""

    name: str
    color: str
    ns: float
    share: float


def step_parts(rank: Rank, colors: Colors) -> list[Part]:
    """Split the mean step into its phases. Without steps, it is all of the tagged time."""
    times = rank.times
    shares = {(row.name, colors.of(row)): times.share(row) or 0 for row in rank.phases}
    shares = {key: share for key, share in shares.items() if key[1] != _OTHER}
    untagged = times.share(None) or 0
    other = sum(times.share(row) or 0 for row in rank.phases if colors.of(row) == _OTHER)
    shares |= {("(other tags)", _OTHER): other, ("(untagged)", _UNTAGGED): untagged}
    step_ns = times.mean_ns if rank.has_steps else 0
    return [
        Part(*key, share * step_ns, share) for key, share in shares.items() if share >= _MIN_SHARE
    ]


def outside_parts(rank: Rank, colors: Colors) -> list[Part]:
    """Split the time outside the steps. The shares are of the whole run."""
    times_ns: dict[tuple[str, str], float] = defaultdict(float)
    for row in rank.rows_in(Place.OUTSIDE_STEPS):
        if row.parent is None:
            color = colors.of(row)
            times_ns["(other tags)" if color == _OTHER else row.name, color] += row.outside_ns
    times_ns["(untagged)", _UNTAGGED] = rank.outside.untagged_ns
    parts = (Part(*key, ns, rank.outside.share(ns)) for key, ns in times_ns.items())
    return [part for part in parts if part.share >= _MIN_SHARE]


def gpu_parts(gpu: Gpu) -> list[Part]:
    parts = zip(shared.breakdown_parts(gpu), _GPU_COLORS, strict=True)
    return [Part(name, color, ns, share) for (name, ns, share), color in parts]


class Shape(NamedTuple):
    name: str
    color: str
    #: An SVG path, in which each column is 1 wide and the chart is 1 high.
    path: str


class Chart(NamedTuple):
    """A chart with a column for each step or rank."""

    #: What a column is, and each one's number.
    noun: str
    numbers: list[int]
    #: The labels of the vertical axis, from the bottom up and evenly spaced.
    ticks: list[str]
    shapes: list[Shape]
    #: The lines of each column's tooltip.
    tips: list[list[str]]
    note: str = ""

    def labelled_columns(self) -> list[int]:
        count = len(self.numbers)
        return [int(x) for x in _ticks(0, max(count - 1, _MAX_TICKS)) if x < count]

    def columns_numbered(self, numbers: Iterable[int]) -> list[int]:
        return list(np.flatnonzero(np.isin(self.numbers, list(numbers))).tolist())

    def marks(self, columns: Iterable[int]) -> str:
        """Return an SVG path that fills these columns."""
        return "".join(f"M{x} 0h1v1h-1z" for x in sorted(set(columns)))


def of_steps(rank: Rank, colors: Colors, compared: Iterable[Rank] = ()) -> Chart:
    """Stack each step's phases. The axis also fits the steps of the `compared` ranks."""
    plot = plots.of_steps(rank)
    series = {
        (row.name, colors.of(row)): times
        for row, times in plot.phases.items()
        if colors.of(row) != _OTHER
    }
    rest_ns = np.subtract(plot.step_ns, np.sum([plot.untagged_ns, *series.values()], axis=0))
    series["(other tags)", _OTHER] = np.maximum(rest_ns, 0).tolist()
    series["(untagged)", _UNTAGGED] = plot.untagged_ns
    top_ns = max(map(_highest_step_ns, {rank, *compared}))
    chart = _stack("step", plot.steps, plot.step_ns, series, top_ns)
    notes = ["Each bar is the mean of several steps."] * (len(plot.steps) < rank.times.count)
    if max(plot.step_ns) > top_ns:
        longest = duration(int(rank.times.step_ns.max()))
        notes.append(f"The warm-up is cut off: a step takes up to {longest}.")
    return chart._replace(note=" ".join(notes))


def _highest_step_ns(rank: Rank) -> float:
    """Return the time that the axis of a rank's steps must reach."""
    step_ns = plots.of_steps(rank).step_ns
    first_steady = columns_of(rank, [rank.times.warm_up])[0]
    if rank.times.warm_up and len(step_ns) < rank.times.count:
        first_steady += 1  # That bar may be a mean with the warm-up.
    steady_ns = max(step_ns[first_steady:], default=max(step_ns))
    return steady_ns if max(step_ns) > _CUT_OFF_RATIO * steady_ns else max(step_ns)


def columns_of(rank: Rank, steps: Sequence[int]) -> list[int]:
    """Return the columns of `of_steps` that hold the steps with these indexes."""
    starts, numbers, indexes = plots.of_steps(rank).steps, rank.times.numbers, np.array(steps, int)
    if numbers_restart(numbers):
        return list((indexes // math.ceil(len(numbers) / len(starts))).tolist())
    return list((np.searchsorted(starts, numbers[indexes], "right") - 1).tolist())


def of_ranks(ranks: list[Rank], colors: Colors) -> Chart:
    """Stack the phases of each rank's mean step."""
    series: dict[tuple[str, str], list[float]] = defaultdict(lambda: [0] * len(ranks))
    for column, rank in enumerate(ranks):
        for part in step_parts(rank, colors):
            series[part.name, part.color][column] = part.ns
    means_ns = [rank.times.mean_ns if rank.has_steps else 0 for rank in ranks]
    chart = _stack("rank", [rank.number for rank in ranks], means_ns, series, max(means_ns))
    # The table of ranks has the phases' times, so the tooltips can save that space.
    return chart._replace(tips=[lines[:1] for lines in chart.tips])


def of_memory(memory: Memory) -> Chart:
    """The axis spans only the values, because a leak is small beside the model."""
    steps, used = plots.of_memory(memory)
    low, high = min(used), max(max(used), min(used) + _MIB)
    unit, per_unit = ("GiB", _GIB) if high - low >= _GIB else ("MiB", _MIB)
    ticks = _ticks(low / per_unit, high / per_unit)
    heights = [(ticks[-1] - each / per_unit) / (ticks[-1] - ticks[0]) for each in used]
    path = "M" + "L".join(f"{x} {y:.3f}h1" for x, y in enumerate(heights))
    tips = [
        [f"step {step}: {round(each / _MIB, 2):,.10g}MiB"]
        for step, each in zip(steps, used, strict=True)
    ]
    labels = [f"{tick:,.10g}{unit}" for tick in ticks]
    return Chart("step", steps, labels, [Shape("", "line", path)], tips)


def _stack(
    noun: str,
    numbers: list[int],
    totals_ns: list[float],
    series: dict[tuple[str, str], list[float]],
    top_ns: float,
) -> Chart:
    """`series` has each column's time, by a name and its colour."""
    ticks = _ticks(0, max(top_ns, 1))
    tips = [[f"{noun} {n}: {duration(ns)}"] for n, ns in zip(numbers, totals_ns, strict=True)]
    # Narrow bars have no gaps, which would only flicker.
    gap = 0.15 if len(numbers) <= 100 else 0
    tops, shapes = [1.0] * len(numbers), []
    for (name, color), times_ns in series.items():
        path = ""
        for x, ns in enumerate(times_ns):
            tops[x] -= (height := ns / ticks[-1])
            if height >= _MIN_SHARE:
                path += f"M{x + gap / 2:g} {tops[x]:.4f}h{1 - gap:g}v{height:.4f}h{gap - 1:g}z"
                tips[x].append(f"{cut_middle(name, _MAX_NAME_WIDTH)}: {duration(ns)}")
        if path:
            shapes.append(Shape(name, color, path))
    return Chart(noun, numbers, ["0", *map(duration, ticks[1:])], shapes, tips)


def _ticks(low: float, high: float) -> list[float]:
    """Return a few evenly spaced round numbers that span a range."""
    least = (high - low) / _MAX_TICKS
    power = 10 ** math.floor(math.log10(least))
    gap = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least)
    return [count * gap for count in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
