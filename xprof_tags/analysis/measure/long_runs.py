"""Puts the whole run in place of its sample, for each rank that has dropped steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from xprof_tags._base.names import OTHER_TAGS, without_numbers
from xprof_tags.analysis.measure import whole_run
from xprof_tags.analysis.measure.report import Pass, Rank
from xprof_tags.analysis.measure.whole_run import Window
from xprof_tags.analysis.model import Process
from xprof_tags.analysis.model.text import quoted
from xprof_tags.analysis.prepare.long_runs import with_steps
from xprof_tags.analysis.prepare.passes import MAX_PASSES, MIN_PHASE_SHARE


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

    def can_tell_apart(self, passes: list[Pass]) -> bool:
        """Whether the totals have steps for each pass of the samples."""
        return self._has_steps_for_each([_usual_phases(each) for each in passes])

    def _has_steps_for_each(self, phases: list[set[str]]) -> bool:
        processes = [each for all_of, _ in self._ranks for each in all_of if each.totals]
        split = [_split_by_pass(process, phases) for process in processes]
        return all(any(each.wanted for each in windows) for windows in zip(*split, strict=True))

    def complete(self, passes: list[Pass], *, by_pass: bool = True) -> list[Pass]:
        """`passes` are those of the samples."""
        if not self.exist:
            return passes
        phases = [_usual_phases(each) for each in passes]
        if by_pass:
            more_passes, their_phases = self._with_unsampled_passes(passes, phases)
            if len(more_passes) > len(passes) and self._has_steps_for_each(their_phases):
                passes, phases = more_passes, their_phases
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

    def _with_unsampled_passes(
        self, passes: list[Pass], phases: list[set[str]]
    ) -> tuple[list[Pass], list[set[str]]]:
        """Add a pass for steps that fit none in the sample, such as a short evaluation."""
        needed = [_phases_of_every_step(each) for each in passes]
        lasts = (each.totals[-1] for all_of, _ in self._ranks for each in all_of if each.totals)
        for kind in (kind for totals in lasts for kind in totals.kinds if kind.host.count > 1):
            own = kind.phases
            is_known = own and OTHER_TAGS not in own
            if is_known and len(passes) < MAX_PASSES and all(each - own for each in needed):
                lacked = quoted(min(needed[0] - own))
                new = own.difference(*phases)
                name = f"steps with {quoted(min(new))}" if new else f"steps without {lacked}"
                first = replace(passes[0], name=passes[0].name or f"steps with {lacked}")
                passes = [first, *passes[1:], Pass(name, [], None)]
                phases, needed = [*phases, own], [*needed, own]
        return passes, phases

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


def _phases_of_every_step(loop: Pass) -> set[str]:
    of_ranks = [
        {
            without_numbers(row.name)
            for row in rank.phases
            if (row.share or 0) >= MIN_PHASE_SHARE and rank.host.of(row).all()
        }
        for rank in loop.ranks
        if rank.has_steps
    ]
    return set.intersection(*of_ranks) if of_ranks else set()


def _split_by_pass(process: Process, phases_of_passes: list[set[str]]) -> list[Window]:
    """Give each kind of step to the pass whose usual phases are most like its own."""
    windows = [Window(process.totals, set()) for _ in phases_of_passes]
    for index, kind in enumerate(process.totals[-1].kinds):
        own = kind.phases
        likeness = [len(own & theirs) / max(len(own | theirs), 1) for theirs in phases_of_passes]
        windows[int(np.argmax(likeness))].wanted.add(index)
    return windows
