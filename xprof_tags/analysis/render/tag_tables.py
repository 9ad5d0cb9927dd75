"""Lays out the tables of tags, for the terminal and the page."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.model import Place, metrics
from xprof_tags.analysis.model.text import duration, percent, pluralize, size

#: A row has each of these in the attribute with `_ns` appended.
TIME_COLUMNS = ("total", "self", "mean", "median", "p95", "std")
#: Untagged time outside steps gets a table of its own from this share of the window.
_MIN_GAP_SHARE = 0.05
_TITLES = {
    Place.OTHER_THREADS: "On other threads",
    Place.AROUND_STEPS: "Around whole steps",
    Place.BEFORE_STEPS: "Before the first step",
}
#: The numbers in a line, by their headings.
Values = dict[str, float | None]


class TagTable(NamedTuple):
    """One rank's tags in one place, or those of its workers."""

    rank: Rank
    worker: bool
    place: Place
    rows: list[Row]

    @property
    def is_main(self) -> bool:
        return not self.worker and self.place is Place.IN_STEPS

    @property
    def shares_the_step(self) -> bool:
        return self.is_main or self.place is Place.OTHER_THREADS

    @property
    def on_device(self) -> bool:
        """Whether the tags' order and shares are by device time."""
        return self.rank.device is not None and not self.worker

    def title(self) -> str | None:
        """Return the title of any table but the main one."""
        if self.worker:
            part = ", in the parts that were kept" * self.rank.workers_are_thinned
            return f"In {pluralize(self.rank.worker_count, 'worker')}{part}"
        if self.place is not Place.OUTSIDE_STEPS:
            return _TITLES.get(self.place)
        outside = self.rank.outside
        clock = " on the device" if self.on_device else " on the host" * self.rank.lacks_true_times
        share = percent(outside.share(outside.total_ns))
        return f"Outside the steps: {duration(outside.total_ns)}{clock}, or {share} of the time"

    def headings(self, *, show_all: bool, with_memory: bool = False) -> list[str]:
        """Return the headings of the columns that follow a tag's name."""
        is_per_step = self.shares_the_step and self.rank.has_steps
        has_share = self.shares_the_step or self.place is Place.OUTSIDE_STEPS
        if self.on_device:
            first = ["device/step", "host/step", "count"] if is_per_step else ["device", "count"]
            first += ["device"] * (show_all and is_per_step)
            rest = ["host", *TIME_COLUMNS[1:]] if show_all else ["host"] * (not is_per_step)
        else:
            first = ["per step", "count"] if is_per_step else ["count"]
            rest = list(TIME_COLUMNS) if show_all else ["total", "median"]
        rest += [
            metric.heading
            for metric in metrics.of_tags()
            if show_all and (with_memory or not metric.is_memory)
            if any(metric in row.totals for row in self.rows)
        ]
        has_kernels = show_all and self.rank.gpu is not None and bool(self.rows)
        return ["share"] * has_share + first + ["kernels"] * has_kernels + rest

    def longest(self, limit: int) -> list[Row]:
        """Return about `limit` of the longest rows, with their ancestors.

        They are in the order in which they ran or, with device time, in that of their lengths.
        """
        longest_first = sorted(self.rows, key=lambda row: (-(row.device_ns or 0), -row.total_ns))
        # Each row's position in that order. An ancestor takes that of its longest descendant.
        positions: dict[Row, int] = {}
        current: Row | None
        for position, current in enumerate(longest_first):
            if len(positions) >= limit:
                break
            while current is not None and current not in positions:
                positions[current], current = position, current.parent
        rows = [row for row in self.rows if row in positions]
        if not self.on_device:
            return rows
        keys: dict[Row | None, tuple[int, ...]] = {None: ()}
        for row in rows:
            keys[row] = (*keys[row.parent], positions[row])
        return sorted(rows, key=keys.__getitem__)

    def values(self, row: Row) -> Values:
        values: Values = {column: getattr(row, f"{column}_ns") for column in TIME_COLUMNS}
        values |= {"count": row.count, "device": row.device_ns, "host": row.total_ns}
        values |= {metric.heading: row.per_call(metric) for metric in metrics.of_tags()}
        values["kernels"] = row.gpu_ns + row.gpu_other_thread_ns  # whichever thread launched them
        if self.place is Place.OUTSIDE_STEPS:
            values["share"] = self.rank.outside.share(row.outside_ns)
        return values | (self._of_the_step(row) if self.shares_the_step else {})

    def _of_the_step(self, row: Row | None) -> Values:
        times, host_ns = self.rank.times, self.rank.host.per_step_ns(row)
        per_step = {
            "per step": host_ns,
            "host/step": host_ns,
            "device/step": times.per_step_ns(row),
        }
        return {"share": times.share(row), **per_step}

    def untagged(self) -> Values | None:
        """Return the line for the time that no tag covers."""
        rank, outside = self.rank, self.rank.outside
        if self.is_main and rank.host.step_ns.any():
            host_ns, device_ns = (int(each.untagged_ns.sum()) for each in (rank.host, rank.times))
            return {
                "total": host_ns,
                "host": host_ns,
                "device": device_ns,
                **self._of_the_step(None),
            }
        share = outside.share(outside.untagged_ns)
        if self.place is Place.OUTSIDE_STEPS and (share >= _MIN_GAP_SHARE or self.rows):
            return {"share": share, "device" if self.on_device else "total": outside.untagged_ns}
        return None

    def note(self) -> str | None:
        """Say which clock the shares are on, or why the workers' table repeats a tag."""
        rank = self.rank
        if self.worker:
            outer = {row.name for row in self.rows if row.parent is None}
            if any(row.name in outer for row in self.rows if row.parent):
                return "A range that began before the window is left out, but its children count."
        if self.is_main and rank.lacks_true_times:
            return "These are host times, which include waits. sync=True gives true ones."
        if not self.is_main or rank.device is None:
            return None
        if rank.device.source == "waits":
            return "Shares are of device time, estimated from a few steps that waited for it."
        note = f"Shares are of device time, from {rank.device.source}"
        if (covered := rank.device.count) < rank.host.count:
            note += f" in {covered:,} of the {rank.host.count:,} steps"
        return f"{note}."


def tables_of(rank: Rank) -> list[TagTable]:
    """Return a rank's tables that have something to show."""
    groups = {
        key: list(rows) for key, rows in groupby(rank.rows, lambda row: (row.worker, row.place))
    }
    keys = [*((False, place) for place in Place), (True, Place.IN_STEPS)]
    tables = [TagTable(rank, *key, groups.get(key, [])) for key in keys]
    return [table for table in tables if table.rows or table.untagged()]


def describe_end(rank: Rank) -> str | None:
    """Mention a long time between a window's last step and its end, which no share includes."""
    after_ns = rank.outside.after_last_ns
    if rank.outside.share(after_ns) < _MIN_GAP_SHARE or rank.device or rank.lacks_true_times:
        return None
    return f"Not counted: {duration(after_ns)} after the last step, in no tag."


def cell(values: Values, heading: str) -> str:
    if heading not in values:
        return ""
    value = values[heading]
    for metric in metrics.of_tags():
        if metric.heading == heading and metric.is_memory:
            return size(value, signed=metric.is_signed)
    if heading == "count":
        return str(value)
    return percent(value) if heading == "share" else duration(value)
