"""Measures a long run as a whole, from its totals. Its sample adds what those lack."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.measure import slowest, work
from xprof_tags.analysis.measure.outside import Outside
from xprof_tags.analysis.measure.report import LongRun, Rank, SlowStep
from xprof_tags.analysis.measure.rows import Row, Total
from xprof_tags.analysis.measure.series import StepSeries, ThinnedSeries
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.measure.whole_tree import WholeTree
from xprof_tags.analysis.model import Activity, Ints, Place, Totals
from xprof_tags.analysis.model.totals import Bucket, Kind, Sums


class Window(NamedTuple):
    """One window's totals in order of time, and the indexes of the kinds of step that count."""

    totals: list[Totals]
    wanted: set[int]

    def kinds(self, totals: Totals | None = None) -> list[Kind]:
        kinds = (totals or self.totals[-1]).kinds
        return [kind for index, kind in enumerate(kinds) if index in self.wanted]


def measure(sample: Rank, kept: Rank, windows: list[Window], *, is_first_pass: bool) -> Rank:
    """`sample` has one pass's sample, and `kept` has all the steps that were read."""
    kinds = [kind for window in windows for kind in window.kinds() if kind.host.count]
    step_count = sum(kind.host.count for kind in kinds)
    scale = step_count / max(sample.host.count, 1) or _recorded_ns(windows) / max(sample.read_ns, 1)
    tree = WholeTree(sample.rows, scale)
    host = _series("host", windows, tree)
    tree.add(Place.IN_STEPS, (tag for kind in kinds for tag in kind.host.tags))
    tree.add(Place.OUTSIDE_STEPS, (tag for kind in kinds for tag in kind.outside.tags))
    for last in (window.totals[-1] for window in windows if is_first_pass):
        tree.add(Place.BEFORE_STEPS if kinds else Place.IN_STEPS, last.before)
        tree.add(Place.AROUND_STEPS, last.around)
    rows = tree.finish(int(host.step_ns.sum()) or _recorded_ns(windows))
    device = _device_series(sample, host, windows, tree)
    times = device or host
    _add_memory(rows, kept)
    entries = tree.scaled(sample.lines.entries)
    return replace(
        sample,
        rows=rows,
        host=host,
        device=device,
        has_device_gaps=times.count < 0.99 * host.count,
        outside=_outside(rows, kinds, host, times),
        memory=kept.memory,
        work=_work(kinds, times),
        lines=replace(sample.lines, entries=entries),
        is_sample=False,
        find_slowest=lambda _: _slowest(sample, kept, windows, times.source == "events"),
        long_run=LongRun(kept.host.count, sample.host.count, *_rare_stalls(sample, kept, kinds)),
    )


def _recorded_ns(windows: list[Window]) -> int:
    return sum(each.totals[-1].end_ns - each.totals[-1].start_ns for each in windows)


def _points(
    windows: list[Window], value: Callable[[Kind], int], count: Callable[[Kind], int]
) -> tuple[Ints, Ints]:
    """Return what a sum grew by from each line of totals to the next, and those lines' steps."""
    growth, numbers = [], []
    for window in windows:
        last_count, last_value = 0, 0
        for totals in window.totals:
            kinds = window.kinds(totals)
            steps, total = sum(map(count, kinds)), sum(map(value, kinds))
            if steps > last_count:
                growth.append(total - last_value)
                numbers.append(totals.latest_step)
                last_count, last_value = steps, total
    return np.array(growth, np.int64), np.array(numbers, np.int64)


def _series(source: str, windows: list[Window], tree: WholeTree) -> ThinnedSeries:
    def of(kind: Kind) -> Sums:
        return kind.host if source == "host" else kind.device

    def look_up(row: Row | None, activities: Activity) -> Ints:
        if row is None:
            return step_ns
        if (paths := tree.paths_in_totals.get(row)) is None:
            return (step_ns * (series.share(row) or 0)).astype(np.int64)
        return points(lambda kind: sum(ns for path, _, ns in of(kind).tags if path in paths))[0]

    kinds = [kind for window in windows for kind in window.kinds() if of(kind).count]
    points = partial(_points, windows, count=lambda kind: of(kind).count)
    counts, numbers = points(lambda kind: of(kind).count)
    step_ns, _ = points(lambda kind: of(kind).total_ns)
    untagged_ns, _ = points(lambda kind: of(kind).untagged_ns)
    series = ThinnedSeries(
        source,
        numbers,
        np.ones(len(numbers), bool),
        step_ns,
        untagged_ns,
        look_up,
        counts=counts,
        histogram=[bucket for kind in kinds for bucket in of(kind).histogram if bucket.steps],
        span=(min((k.first for k in kinds), default=0), max((k.last for k in kinds), default=0)),
    )
    return series


def _device_series(
    sample: Rank, host: ThinnedSeries, windows: list[Window], tree: WholeTree
) -> StepSeries | None:
    timed = _series("events", windows, tree)
    if timed.has_steps:
        tags = (tag for each in windows for kind in each.kinds() for tag in kind.device.tags)
        tree.add_device_times(tags, int(timed.step_ns.sum()))
        return timed
    if sample.device is None or not host.has_steps:
        return None
    # In the long run the device keeps pace with the host. The sample says how its time divides.
    untagged_ns = (host.step_ns * (sample.device.share(None) or 0)).astype(np.int64)
    return replace(
        host,
        source=sample.device.source,
        untagged_ns=untagged_ns,
        histogram=[Bucket(1, int(sample.device.median_ns))],
        _look_up=lambda row, _: (host.step_ns * (row.device_share or 0 if row else 1)).astype(int),
    )


def _add_memory(rows: list[Row], kept: Rank) -> None:
    """The block with the peak is kept, but is seldom in the sample. Sums are estimated."""
    for row in rows:
        if not row.worker and (own := kept.row_at(row.path, row.place)) is not None:
            row.totals = {
                metric: Total(total.value * row.count // total.calls, row.count)
                if metric.total == "sum"
                else total
                for metric, total in own.totals.items()
            }


def _outside(rows: list[Row], kinds: list[Kind], host: StepSeries, times: StepSeries) -> Outside:
    host_ns = sum(kind.outside.total_ns for kind in kinds)
    steps_ns = times.mean_ns * host.count if host.has_steps else 0
    # On the host, this time may be a wait for the steps' work. Over a whole window, though, the
    # device's clock and the host's advance alike.
    total_ns = max(int(host.step_ns.sum()) + host_ns - steps_ns, 0) if host_ns else 0
    scale = total_ns / max(host_ns, 1)
    for row in rows:
        row.outside_ns = row.total_ns * scale if row.place is Place.OUTSIDE_STEPS else 0
    untagged_ns = sum(kind.outside.untagged_ns for kind in kinds)

    def of(row: Row | None) -> Ints:
        return np.array([row.total_ns if row else untagged_ns])

    is_last = np.zeros(1, bool)
    return Outside(total_ns, untagged_ns * scale, 0, host_ns, is_last, of, steps_ns + total_ns)


def _work(kinds: list[Kind], times: StepSeries) -> dict[str, work.Work]:
    step_count, per_step = sum(kind.host.count for kind in kinds), {}
    if (known := sum(kind.batch_steps for kind in kinds)) >= max(work.MIN_KNOWN * step_count, 1):
        per_step["samples"] = sum(kind.batch_samples for kind in kinds) / known
    for unit in dict.fromkeys(unit for kind in kinds for unit in kind.work):
        per_step[unit] = sum(kind.work.get(unit, 0) for kind in kinds) / step_count
    return {
        unit: work.Work(amount, amount * 1e9 / max(times.mean_ns, 1))
        for unit, amount in per_step.items()
        if amount
    }


def _rare_stalls(sample: Rank, kept: Rank, kinds: list[Kind]) -> tuple[int, int]:
    """Return the number and the extra time of the stalls that are longer than any in the sample."""
    times = sample.times
    if not times.has_steps or sample.lacks_true_times or times.source == "waits":
        return 0, 0
    # As in a short run, a wait for a CPU makes no stall, and neither does the warm-up.
    longest_ns = (times.step_ns - times.waited_ns).max()
    least_ns = max(2 * times.median_ns, times.median_ns + 5 * MIN_COST_NS, 1.05 * longest_ns)
    buckets = [each for kind in kinds for each in getattr(kind, times.clock).histogram]
    buckets += [Bucket(-1, -int(ns)) for ns in kept.times.step_ns[: kept.times.warm_up]]
    own = [(steps, total_ns - waited_ns) for steps, total_ns, waited_ns in buckets if steps]
    long = [(steps, own_ns) for steps, own_ns in own if own_ns / steps > least_ns]
    count, total_ns = sum(steps for steps, _ in long), sum(own_ns for _, own_ns in long)
    return (count, int(total_ns - count * times.median_ns)) if count > 0 else (0, 0)


def _slowest(sample: Rank, kept: Rank, windows: list[Window], on_device: bool) -> list[SlowStep]:
    entries = [
        entry
        for window in windows
        for last in window.totals[-1:]
        for entry in (last.slowest_on_device if on_device else last.slowest_on_host)
        if entry.kind in window.wanted
    ]
    times = kept.times if on_device else kept.host
    explainer, starts = slowest.Explainer(kept, times, sample), kept.step_starts[times.covered]
    found = []
    for total_ns, number, start, _ in sorted(entries, reverse=True)[: slowest.MOST_SLOWEST]:
        distance = np.where(times.numbers == number, np.abs(starts - start), np.inf)
        if distance.min(initial=np.inf) < total_ns:
            found.append(explainer.explain(int(distance.argmin()))._replace(total_ns=total_ns))
        else:
            found.append(SlowStep(number, str(number), total_ns, start))
    return found
