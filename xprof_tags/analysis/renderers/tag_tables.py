"""Lays out the tables of tags, for the terminal and the page."""

from __future__ import annotations

from itertools import groupby
from typing import NamedTuple

from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import duration, join, percent, pluralize, quoted
from xprof_tags.analysis.tree import Place

#: A tag has each of these under the key with `_ns` appended.
TIME_COLUMNS = ("total", "self", "mean", "median", "p95", "std")
#: Untagged time outside steps is shown from this share of the window.
_MIN_GAP_SHARE = 0.05
#: The numbers in a line, by their headings.
Values = dict[str, float | None]


class TagTable(NamedTuple):
    """One rank's tags in one place, or those of its workers."""

    rank: Data
    worker: bool
    place: Place
    tags: list[Data]

    @property
    def is_main(self) -> bool:
        return not self.worker and self.place is Place.IN_STEPS

    @property
    def shares_the_step(self) -> bool:
        return self.is_main or self.place is Place.OTHER_THREADS

    @property
    def on_device(self) -> bool:
        """Whether the tags' order and shares are by device time."""
        return self.rank["device"] is not None and not self.worker

    @property
    def window_ns(self) -> int:
        steps = self.rank["steps"]
        return int(max(steps["total_ns"] + steps["outside_ns"] + self.rank["other_passes_ns"], 1))

    def title(self) -> str | None:
        """Return the title of any table but the main one."""
        if self.worker:
            return f"In {pluralize(self.rank['workers'], 'worker')}"
        if self.place is Place.AROUND_STEPS:
            return "Around whole steps"
        if self.place is Place.OTHER_THREADS:
            return "On other threads"
        if self.place is Place.IN_STEPS:
            return None
        outside_ns = self.rank["steps"]["outside_ns"]
        share = percent(outside_ns / self.window_ns)
        clock = " on the host" if self.on_device or self.rank["host_times_only"] else ""
        return f"Outside the steps: {duration(outside_ns)}{clock}, or {share} of the window"

    def headings(self, *, show_all: bool) -> list[str]:
        """Return the headings of the columns that follow a tag's name."""
        is_per_step = self.shares_the_step and self.rank["steps"] is not None
        has_share = self.shares_the_step or (
            self.place is Place.OUTSIDE_STEPS and not self.on_device
        )
        if self.on_device:
            first = ["device/step", "host/step", "count"] if is_per_step else ["device", "count"]
            first += ["device"] * (show_all and is_per_step)
            rest = ["host", *TIME_COLUMNS[1:]] if show_all else ["host"] * (not is_per_step)
        else:
            first = ["per step", "count"] if is_per_step else ["count"]
            rest = list(TIME_COLUMNS) if show_all else ["total", "median"]
        has_kernels = show_all and any(tag["gpu_ns"] is not None for tag in self.tags[:1])
        return ["share"] * has_share + first + ["kernels"] * has_kernels + rest

    def longest(self, limit: int) -> list[Data]:
        """Return about `limit` of the longest tags, with their ancestors.

        They are in the order in which they ran or, with device time, in that of their lengths.
        """
        longest_first = sorted(
            self.tags, key=lambda tag: (-(tag["device_ns"] or 0), -tag["total_ns"])
        )
        # Each path's position in that order. An ancestor takes that of its longest descendant.
        positions: dict[tuple[str, ...], int] = {}
        for position, tag in enumerate(longest_first):
            if len(positions) >= limit:
                break
            for path in _ancestry(tag):
                positions.setdefault(path, position)
        tags = [tag for tag in self.tags if tuple(tag["path"]) in positions]
        if self.on_device:
            tags.sort(key=lambda tag: [positions[path] for path in _ancestry(tag)])
        return tags

    def values(self, tag: Data) -> Values:
        values: Values = {column: tag[f"{column}_ns"] for column in TIME_COLUMNS}
        values |= {"count": tag["count"], "device": tag["device_ns"], "host": tag["total_ns"]}
        if tag["gpu_ns"] is not None:  # the kernels that any thread launched during the tag
            values["kernels"] = tag["gpu_ns"] + tag["gpu_other_thread_ns"]
        if self.place is Place.OUTSIDE_STEPS:  # What came before the first step has no share.
            values["share"] = (tag["outside_ns"] or 0) / self.window_ns or None
        elif self.shares_the_step:
            host_share = tag["step_share"] if self.rank["steps"] else tag["span_share"]
            values |= self._per_step(host_share, tag["device_share"])
        return values

    def _per_step(self, host_share: float | None, device_share: float | None) -> Values:
        steps, device = self.rank["steps"], self.rank["device"]
        values: Values = {"share": device_share if device else host_share}
        if steps and host_share is not None:
            values["per step"] = values["host/step"] = host_share * steps["mean_ns"]
        if steps and device:
            step_ns = device["total_ns"] / device["steps"]
            values["device/step"] = None if device_share is None else device_share * step_ns
        return values

    def untagged_lines(self) -> list[tuple[str, Values]]:
        """Return the lines for the time that no tag covers."""
        steps, device, gaps = self.rank["steps"], self.rank["device"], self.rank["gaps"]
        if self.worker or steps is None or not steps["total_ns"]:
            return []
        if self.is_main:
            device_share = device["untagged_ns"] / device["total_ns"] if device else None
            values = self._per_step(steps["untagged_ns"] / steps["total_ns"], device_share)
            values["total"] = values["host"] = steps["untagged_ns"]
            if device:
                values["device"] = device["untagged_ns"]
            return [("(untagged)", values)]
        labels = {"between_ns": "(untagged, between steps)", "after_ns": "(untagged, at the end)"}
        return [
            (label, {"share": gaps[key] / self.window_ns, "total": gaps[key], "host": gaps[key]})
            for key, label in labels.items()
            if self.place is Place.OUTSIDE_STEPS and gaps[key] >= _MIN_GAP_SHARE * self.window_ns
        ]

    def answer(self) -> str | None:
        """Say in one sentence where most of a step goes."""
        if not self.is_main or not self.rank["steps"] or self.rank["host_times_only"]:
            return None
        parts = [(self.values(tag), quoted(tag["name"])) for tag in self.tags if tag["is_phase"]]
        parts += [(values, "untagged code") for _, values in self.untagged_lines()]
        shares = sorted(((values["share"] or 0, name) for values, name in parts), reverse=True)
        largest = [f"{name} ({share:.0%})" for share, name in shares[:3] if share >= 0.1]
        if not largest:
            return None
        text = f"The step's time goes to {join(largest)}."
        if overrun_ns := self.rank["overrun_ns"]:
            text += (
                f" That includes {duration(overrun_ns)} at the end of the last step, which lasted "
                "until the window closed. To leave it out, call end_step() after the loop."
            )
        return text

    def note(self) -> str | None:
        """Say which clock the shares are on, or why the workers' table repeats a tag."""
        device, steps = self.rank["device"], self.rank["steps"]
        if self.worker:
            outer = {tag["name"] for tag in self.tags if len(tag["path"]) == 1}
            if any(tag["name"] in outer for tag in self.tags if len(tag["path"]) > 1):
                return "A range that began before the window is left out, but its children count."
        if self.is_main and self.rank["host_times_only"]:
            return "These are host times, which include waits. sync=True gives true ones."
        if not self.is_main or device is None:
            return None
        note = f"Shares are of device time, from {device['source']}"
        if steps and device["steps"] < steps["count"]:
            note += f" in {device['steps']:,} of the {steps['count']:,} steps"
        return f"{note}."


def tables_of(rank: Data, tags: list[Data]) -> list[TagTable]:
    """Return a rank's tables that have something to show. `tags` are those of all ranks."""
    own = (tag for tag in tags if tag["rank"] == rank["rank"])
    groups = {key: list(group) for key, group in groupby(own, lambda t: (t["worker"], t["place"]))}
    keys = [*((False, place) for place in Place), (True, Place.IN_STEPS)]
    tables = [TagTable(rank, *key, groups.get(key, [])) for key in keys]
    return [table for table in tables if table.tags or table.untagged_lines()]


def cell(values: Values, heading: str) -> str:
    if heading not in values:
        return ""
    value = values[heading]
    if heading == "count":
        return str(value)
    return percent(value) if heading == "share" else duration(value)


def _ancestry(tag: Data) -> list[tuple[str, ...]]:
    return [tuple(tag["path"][: depth + 1]) for depth in range(len(tag["path"]))]
