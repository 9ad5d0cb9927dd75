"""Detects common problems, and gives evidence and advice for each.

docs/reference/report.md lists the rules and their thresholds.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.findings import (
    blame,
    cpu,
    data,
    gpu,
    hang,
    memory,
    pauses,
    slowdown,
    stalls,
    straggler,
    timing,
)
from xprof_tags.analysis.findings.base import Problem, phase_of
from xprof_tags.analysis.findings.overlap import Explained
from xprof_tags.analysis.measure import LineTime, Pass, Rank, Report


class Finding(NamedTuple):
    id: str
    evidence: str
    advice: str
    rank: int
    #: The most that a cure could save in a step.
    saving_ns: int | None
    #: The numbers of all the ranks that have the problem. It is worst on `rank`.
    ranks: tuple[int, ...] = ()
    #: The steps that lose the time, as indexes into that rank's `times`.
    steps: tuple[int, ...] = ()
    #: Those of that rank's lines that the evidence cites.
    lines: tuple[LineTime, ...] = ()

    def as_json(self) -> dict[str, object]:
        return {
            key: getattr(self, key) for key in ("id", "evidence", "advice", "rank", "saving_ns")
        }


def find(report: Report, loop: Pass) -> list[Finding]:
    """Return a pass's findings, with a hang and then the largest saving first.

    Each kind comes at most once, for the rank where it is worst.
    """
    ranks = loop.step_by_step.ranks
    as_shown = {rank.label: rank for rank in loop.ranks}

    def on_each_rank(rule: Callable[[Rank], Iterator[Problem]]) -> list[tuple[Problem, Rank]]:
        return [(problem, rank) for rank in ranks for problem in rule(rank)]

    def on_whole_run(rule: Callable[[Rank], Iterator[Problem]]) -> list[tuple[Problem, Rank]]:
        """For what may be too rare for a long run's sample."""
        wholes = (as_shown[rank.label] for rank in ranks)
        return [(problem, rank) for rank in wholes for problem in rule(rank)]

    def others(rank: Rank) -> list[Rank]:
        return blame.peers_of(rank, ranks)

    on_host = defaultdict(list)
    for rank in ranks:
        on_host[rank.host_name].append(rank)

    def with_neighbours(
        rule: Callable[[Rank, list[Rank]], Iterator[Problem]],
    ) -> list[tuple[Problem, Rank]]:
        return on_each_rank(lambda rank: rule(rank, on_host[rank.host_name]))

    stragglers = [] if report.missing else list(straggler.find(ranks))  # It may be that one.
    on_ranks = pauses.on_which_ranks(ranks) if len(ranks) > 1 else None
    # Causes come before their symptoms, which are left out where the causes explain them.
    problems = [
        ("recompiles", on_each_rank(pauses.recompiles)),
        ("garbage-collection", on_each_rank(partial(pauses.garbage_collection, on_ranks=on_ranks))),
        ("cpu-starved", with_neighbours(cpu.starved)),
        ("data-bound", with_neighbours(data.blocked_by_loaders_thread)),
        ("straggler", stragglers),
        ("data-bound", with_neighbours(data.data_bound)),
        ("slowdown", on_each_rank(lambda rank: slowdown.find(rank, others(rank)))),
        (
            "stalls",
            on_each_rank(lambda rank: stalls.find(rank, others(rank)))
            + on_whole_run(stalls.find_rare),
        ),
        ("outside-steps", on_whole_run(timing.outside_steps)),
        ("untagged-time", on_each_rank(timing.untagged_time)),
        ("gpu-idle", on_each_rank(gpu.idle)),
        ("exposed-communication", on_each_rank(gpu.exposed_communication)),
        ("warm-up", on_each_rank(timing.warm_up)),
        ("memory-growth", on_each_rank(memory.growth)),
    ]
    findings: list[Finding] = []
    explained = Explained()
    for finding_id, found in problems:
        found = [(problem, rank) for problem, rank in found if not explained.covers(problem, rank)]
        if not found or any(finding.id == finding_id for finding in findings):
            continue
        explained.add(found)
        worst, rank = max(found, key=lambda item: item[0].severity)
        evidence = ", ".join([*_where(finding_id, loop, rank), worst.evidence])
        saving_ns = None if worst.saving_ns is None else round(worst.saving_ns)
        steps = range(rank.times.warm_up) if finding_id == "warm-up" else _steps(worst, rank)
        shown = as_shown[rank.label]
        findings.append(
            Finding(
                finding_id,
                _capitalized(evidence),
                worst.advice,
                rank.number,
                saving_ns,
                ranks=tuple(sorted({each.number for _, each in found})),
                steps=tuple(steps) if shown is rank else (),
                lines=_cited_lines(worst, shown),
            )
        )
    findings.sort(key=lambda finding: -(finding.saving_ns or 0))
    if loop is report.passes[0] and (stuck := hang.find(report)):
        problem, number = stuck
        evidence = _capitalized(problem.evidence)
        hanging = tuple(sorted({number, *report.hangs}))
        findings.insert(0, Finding("hang", evidence, problem.advice, number, None, hanging))
    return findings


def _where(finding_id: str, loop: Pass, rank: Rank) -> Iterator[str]:
    if len(loop.ranks) > 1:
        yield f"on {rank.label}"
    steps = f"the {loop.name or 'steps'}"
    if rank.is_sample and rank.has_steps:
        yield f"in a sample of {rank.host.count:,} of {steps}"
    elif loop.name is not None:
        yield f"{'after' if finding_id == 'outside-steps' else 'in'} {steps}"


def _steps(problem: Problem, rank: Rank) -> list[int]:
    """Return the steps after the warm-up that lose over half as much as the mean step does."""
    if problem.cost is None or not rank.times.has_steps:
        return []
    lost_ns = problem.cost.step_ns[rank.times.steady]
    return list((np.flatnonzero(lost_ns > lost_ns.mean() / 2) + rank.times.warm_up).tolist())


def _cited_lines(problem: Problem, rank: Rank) -> tuple[LineTime, ...]:
    """A line that runs in several tags is taken from the one that loses the time."""

    def is_elsewhere(entry: LineTime) -> bool:
        if problem.cost is None:
            return not entry.is_outside
        return entry.is_outside or phase_of(entry.row) not in (problem.cost.phases or ())

    by_place: dict[str, LineTime] = {}
    for entry in sorted(rank.lines.entries, key=is_elsewhere):
        if re.search(rf" {re.escape(entry.line.place)}\b", problem.evidence):
            by_place.setdefault(entry.line.place, entry)
    return tuple(sorted(by_place.values(), key=lambda each: problem.evidence.find(each.line.place)))


def _capitalized(text: str) -> str:
    return text[0].upper() + text[1:]
