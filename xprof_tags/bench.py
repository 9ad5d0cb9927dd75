"""Micro-benchmarks: what does my subclass, wrapper or annotation cost?"""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from xprof_tags import _config, _registry

__all__ = ["Comparison", "Timing", "compare"]


class Timing(NamedTuple):
    """One case's time for a call. The statistics are over the rounds."""

    name: str
    min_ns: float
    mean_ns: float
    median_ns: float
    std_ns: float
    ratio: float  #: its median over the first case's
    loops: int  #: calls in each round
    profile: str | None  #: the path of its cProfile, if one was asked for


class Comparison(dict[str, Timing]):
    """Each case's `Timing`, by name. It prints as a table."""

    def __str__(self) -> str:
        from xprof_tags.analysis.text import duration, visible

        rows: list[tuple[str, ...]] = [("case", "min", "mean", "median", "std", "ratio")]
        for timing in self.values():
            rows.append((visible(timing.name), *map(duration, timing[1:5]), f"{timing.ratio:.2f}"))
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            row[0].ljust(width) + "".join(cell.rjust(9) for cell in row[1:]) for row in rows
        )


def compare(
    cases: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 21,
    round_seconds: float = 0.02,
    backend: str | None = None,
    profile_dir: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Time functions that take no arguments, against the first of them.

    Each is warmed up, and given as many calls a round as fill `round_seconds`. The cases take
    turns, so that a slow spell of the machine hits them all. A round ends when the backend's
    device or engine is done. With `profile_dir`, one more round of each is saved as a `.prof`.
    """
    if not cases:
        raise ValueError("compare() needs at least one case, such as {'name': function}.")
    if rounds < 2 or not 0 < round_seconds < float("inf"):
        raise ValueError("compare() needs at least 2 rounds, and round_seconds above 0.")
    for name, case in cases.items():
        if not callable(case):
            raise TypeError(f"The case {name!r} is a {type(case).__name__}, not a function.")
        case()  # The first call may import, allocate or compile.
    chosen = _config.resolve({"backend": backend})[0].backend
    engines = _registry.imported() if chosen == "auto" else [_registry.load(chosen)]

    def wait() -> None:
        for engine in engines:
            engine.synchronize()

    def run(case: Callable[[], object], loops: int) -> int:
        wait()
        began = time.perf_counter_ns()
        for _ in itertools.repeat(None, loops):
            case()
        wait()
        return max(time.perf_counter_ns() - began, 1)

    def size(case: Callable[[], object]) -> int:
        loops = 1
        while (took := run(case, loops)) < round_seconds * 1e9 / 4:
            loops *= 2
        return max(1, round(loops * round_seconds * 1e9 / min(took, run(case, loops))))

    names = list(cases)
    loops = {name: size(cases[name]) for name in names}
    samples: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(run(cases[name], loops[name]) / loops[name])

    comparison = Comparison()
    baseline = statistics.median(samples[names[0]])
    for number, (name, times) in enumerate(samples.items()):
        median, path = statistics.median(times), None
        if profile_dir is not None:
            path = _save_profile(profile_dir, number, name, run, cases[name], loops[name])
        comparison[name] = Timing(
            str(name),
            min(times),
            statistics.fmean(times),
            median,
            statistics.stdev(times),
            median / baseline,
            loops[name],
            path,
        )
    return comparison


def _save_profile(
    folder: str | os.PathLike[str],
    number: int,
    name: str,
    function: Callable[..., object],
    *arguments: object,
) -> str:
    from xprof_tags.recorders import cprofile, files

    profile = cprofile.new_profile()
    profile.runcall(function, *arguments)
    path = files.reserve(os.fspath(folder), f"{number}-{files.safe(str(name))}", ".prof")
    profile.dump_stats(path)
    return path
