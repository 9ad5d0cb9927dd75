"""Micro-benchmarks that measure what a subclass, a wrapper or an annotation costs."""

from __future__ import annotations

import itertools
import os
import statistics
import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

from xprof_tags._base import graph_captures
from xprof_tags._runtime import device
from xprof_tags._settings import config, registry

__all__ = ["Comparison", "Timing", "compare"]


class Timing(NamedTuple):
    """The time that one call of a benchmark case takes. The statistics are over the rounds.

    Attributes:
        name: The case's name.
        min_ns: The time per call in the fastest round, in nanoseconds.
        mean_ns: The mean time per call.
        median_ns: The median time per call.
        std_ns: The standard deviation of the rounds' times per call.
        ratio: This case's median divided by the first case's median.
        loops: The number of calls in each round.
        profile: The path of the case's cProfile file, or None without `profile_dir`.

    Example:
        >>> from xprof_tags.bench import compare
        >>> timing = compare({"list": list}, rounds=2)["list"]
        >>> timing.name, timing.ratio
        ('list', 1.0)
    """

    name: str
    min_ns: float
    mean_ns: float
    median_ns: float
    std_ns: float
    ratio: float
    loops: int
    profile: str | None


class Comparison(dict[str, Timing]):
    """The result of `compare`: a dict from each case's name to its `Timing`. It prints as a table.

    Example:
        >>> from xprof_tags.bench import compare
        >>> result = compare({"list": list, "set": set}, rounds=2)
        >>> list(result)
        ['list', 'set']
        >>> print(result)  # doctest: +SKIP
        case      min     mean   median      std    ratio
        list     41ns   41.5ns   41.5ns  0.707ns     1.00
        set      52ns     53ns     53ns   1.41ns     1.28
    """

    def __str__(self) -> str:
        from xprof_tags.analysis.model.text import duration, visible

        rows: list[tuple[str, ...]] = [("case", "min", "mean", "median", "std", "ratio")]
        for timing in self.values():
            times = (timing.min_ns, timing.mean_ns, timing.median_ns, timing.std_ns)
            rows.append((visible(timing.name), *map(duration, times), f"{timing.ratio:.2f}"))
        name_width = max(len(row[0]) for row in rows)
        return "\n".join(
            name.ljust(name_width) + "".join(cell.rjust(9) for cell in cells)
            for name, *cells in rows
        )


def compare(
    cases: Mapping[str, Callable[[], object]],
    *,
    rounds: int = 21,
    round_seconds: float = 0.02,
    backend: str | None = None,
    profile_dir: str | os.PathLike[str] | None = None,
) -> Comparison:
    """Time several functions and compare each with the first.

    Each case is warmed up first. The cases then take turns, round by round, so that a temporary
    slowdown of the machine affects them all alike. A round's time includes waiting for the work
    that it queued on the framework's device or engine.

    Args:
        cases: Functions that take no arguments, by name. The first one is the baseline.
        rounds: How many times each case is measured. It must be at least 2.
        round_seconds: Roughly how long each round lasts. A case is called as often as fits.
        backend: The framework to wait for, such as `"torch"`. The default is the `backend`
            setting, whose own default waits for every framework that has been imported.
        profile_dir: If given, one extra round of each case runs under cProfile, and is saved in
            this folder as a `.prof` file.

    Returns:
        Each case's `Timing` by name, in the order of `cases`.

    Raises:
        ValueError: If `cases` is empty, or `rounds` or `round_seconds` is out of range.
        TypeError: If a case is not callable.
        ConfigError: If `backend` is not a valid backend.

    Example:
        >>> from xprof_tags.bench import compare
        >>> cases = {"short": lambda: sum(range(10)), "long": lambda: sum(range(10_000))}
        >>> compare(cases, rounds=5)["long"].ratio > 1
        True
    """
    if not cases:
        raise ValueError("compare() needs at least one case, such as {'name': function}.")
    if rounds < 2:
        raise ValueError(f"rounds must be at least 2, but it is {rounds!r}.")
    if not 0 < round_seconds < float("inf"):
        raise ValueError(f"round_seconds must be positive and finite, but it is {round_seconds!r}.")
    for name, case in cases.items():
        if not callable(case):
            raise TypeError(
                f"The case {name!r} has the type {type(case).__name__}, which is not callable. "
                "Pass a function that takes no arguments, such as a lambda."
            )
        case()  # Warm up, because the first call may import, allocate or compile.
    chosen = config.resolve({"backend": backend})[0].backend
    engines = registry.backends_in_use() if chosen == "auto" else [registry.load(chosen)]
    device.watch_graph_captures(engines)

    def synchronize() -> None:
        with graph_captures.between_captures():
            for engine in engines:
                engine.synchronize()

    def time_round(case: Callable[[], object], loops: int) -> int:
        synchronize()
        start_ns = time.perf_counter_ns()
        for _ in itertools.repeat(None, loops):
            case()
        synchronize()
        return max(time.perf_counter_ns() - start_ns, 1)

    def calibrate_loops(case: Callable[[], object]) -> int:
        """Return the number of calls that take about `round_seconds`."""
        loops = 1
        while (elapsed_ns := time_round(case, loops)) < round_seconds * 1e9 / 4:
            loops *= 2
        # Measure once more, in case a pause of the machine ended the doubling early.
        elapsed_ns = min(elapsed_ns, time_round(case, loops))
        return max(1, round(loops * round_seconds * 1e9 / elapsed_ns))

    names = list(cases)
    loops = {name: calibrate_loops(cases[name]) for name in names}
    samples: dict[str, list[float]] = {name: [] for name in names}
    for round_number in range(rounds):
        first = round_number % len(names)  # Rotate the order, so that no case is always first.
        for name in names[first:] + names[:first]:
            samples[name].append(time_round(cases[name], loops[name]) / loops[name])

    comparison = Comparison()
    baseline = statistics.median(samples[names[0]])
    for number, (name, times) in enumerate(samples.items()):
        median, path = statistics.median(times), None
        if profile_dir is not None:
            path = _save_profile(profile_dir, number, name, time_round, cases[name], loops[name])
        comparison[name] = Timing(
            name=str(name),
            min_ns=min(times),
            mean_ns=statistics.fmean(times),
            median_ns=median,
            std_ns=statistics.stdev(times),
            ratio=median / baseline,
            loops=loops[name],
            profile=path,
        )
    return comparison


def _save_profile(
    folder: str | os.PathLike[str],
    number: int,
    name: str,
    function: Callable[..., object],
    *arguments: object,
) -> str:
    """Run `function` under cProfile, save the profile in `folder`, and return its path."""
    from xprof_tags.recorders import cprofile, files

    profile = cprofile.new_profile()
    profile.runcall(function, *arguments)
    path = files.reserve(os.fspath(folder), f"{number}-{files.safe(str(name))}", ".prof")
    profile.dump_stats(path)
    return path
