"""Compares a long run by its sample, and by its totals where the sample may lack something."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from xprof_tags.analysis.diff.pairing import RankPair
from xprof_tags.analysis.measure import Pass, Rank, Report, Row
from xprof_tags.analysis.model import Place
from xprof_tags.analysis.model.text import duration


class Samples:
    def __init__(self) -> None:
        #: The whole run of each rank that is only a sample.
        self._wholes: dict[Rank, Rank] = {}

    def passes_of(self, report: Report) -> list[Pass]:
        passes = []
        for loop in report.passes:
            wholes = {rank.label: rank for rank in loop.ranks}
            ranks = [self._complete(rank, wholes[rank.label]) for rank in loop.step_by_step.ranks]
            passes.append(Pass(loop.name, ranks, loop.gpu))
        return passes

    def _complete(self, sample: Rank, whole: Rank) -> Rank:
        """What runs outside the steps is rare, so each step gets the whole run's mean of that."""
        if whole is sample or not sample.has_steps:
            return sample
        count, mean_ns = sample.host.count, whole.outside.total_ns / max(whole.host.count, 1)
        outside = replace(
            sample.outside, total_ns=mean_ns * count, of=lambda row: np.full(count, round(mean_ns))
        )
        rows = [row for row in sample.rows if row.place is not Place.OUTSIDE_STEPS]
        self._wholes[rank := replace(sample, rows=rows, outside=outside)] = whole
        return rank

    def can_compare(self, pair: RankPair, old: Row | None, new: Row | None) -> bool:
        """A tag that a sample lacks may still have run, and workers' traces may have gaps."""
        row, lacking = (old, pair.after) if old else (new, pair.before)
        if row is None or (row.worker and any(each.workers_are_thinned for each in pair if each)):
            return False
        if (old and new) or lacking is None or lacking not in self._wholes:
            return True
        return self._wholes[lacking].row_at(row.path, row.place) is None

    def doubt(self, pair: RankPair, tolerance: float) -> str | None:
        """Say why there is no verdict, if the samples tell another story than the whole runs."""
        before, after = pair
        if not (before and after and before.has_steps and after.has_steps):
            return None
        old_ns, new_ns = (self._wholes.get(rank, rank).times.mean_ns for rank in (before, after))
        sampled_ratio = after.times.mean_ns / max(before.times.mean_ns, 1)
        if abs(sampled_ratio * max(old_ns, 1) - new_ns) <= tolerance / 2 * new_ns:
            return None
        return (
            f"On {after.label}, the mean step goes from {duration(old_ns)} to {duration(new_ns)}. "
            "But a long run is compared by a sample of its steps, and the samples have "
            f"{duration(before.times.mean_ns)} and {duration(after.times.mean_ns)}, so there is no "
            "verdict. Look for rare stalls in the reports, or set a stop step."
        )
