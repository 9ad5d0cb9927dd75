"""Puts the whole run in place of its sample, for each rank that has dropped steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xprof_tags._base.names import without_numbers
from xprof_tags.analysis.measure import whole_run
from xprof_tags.analysis.measure.report import Pass, Rank
from xprof_tags.analysis.measure.whole_run import Window
from xprof_tags.analysis.model import Process
from xprof_tags.analysis.prepare.long_runs import with_steps


class LongRuns:
    def __init__(
        self, all_ranks: list[list[Process]], measure: Callable[[list[Process]], Rank]
    ) -> None:
        """`measure` takes all of a rank's steps as one pass."""
        self._measure = measure
        #: Each rank's processes, and the measure of all that they have kept.
        self._ranks = [
            (processes, measure(processes))
            for processes in all_ranks
            if any(each.kept and each.totals for each in processes)
        ]
        self.exist = bool(self._ranks)

    def complete(self, passes: list[Pass]) -> list[Pass]:
        """`passes` are those of the samples."""
        if not self.exist:
            return passes
        phases = [_usual_phases(each) for each in passes]
        by_label = [{rank.label: rank for rank in each.ranks} for each in passes]
        for processes, kept in self._ranks:
            split = [_split_by_pass(each, phases) for each in processes if each.totals]
            for ranks, windows in zip(by_label, zip(*split, strict=True), strict=True):
                if kept.label in ranks or any(window.wanted for window in windows):
                    sample = ranks.get(kept.label) or self._without_steps(processes, kept)
                    ranks[kept.label] = whole_run.measure(
                        sample, kept, list(windows), is_first_pass=ranks is by_label[0]
                    )
        return [
            replace(
                each,
                ranks=sorted(ranks.values(), key=lambda rank: rank.number),
                _samples=[rank for rank in each.ranks if rank.rows or rank.has_steps],
            )
            for each, ranks in zip(passes, by_label, strict=True)
        ]

    def _without_steps(self, processes: list[Process], kept: Rank) -> Rank:
        for process in processes:
            if len(process.steps) and not process.worker:
                return self._measure([with_steps(process, np.zeros(len(process.steps), bool))])
        return kept


def _usual_phases(loop: Pass) -> set[str]:
    return {
        without_numbers(row.name)
        for rank in loop.ranks
        for row in rank.phases
        if 2 * row.count > rank.host.count
    }


def _split_by_pass(process: Process, phases_of_passes: list[set[str]]) -> list[Window]:
    """Give each kind of step to the pass whose usual phases are most like its own."""
    windows = [Window(process.totals, set()) for _ in phases_of_passes]
    for index, kind in enumerate(process.totals[-1].kinds):
        own = set(map(without_numbers, kind.phases))
        likeness = [len(own & theirs) / max(len(own | theirs), 1) for theirs in phases_of_passes]
        windows[int(np.argmax(likeness))].wanted.add(index)
    return windows
