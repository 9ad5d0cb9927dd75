"""Detects common problems, and gives evidence and advice for each.

docs/reports.md lists the rules and their thresholds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from xprof_tags.analysis.findings import gpu, memory, slowdown, stalls, straggler, timing
from xprof_tags.analysis.findings.base import Problem
from xprof_tags.analysis.measure import Pass, Rank, Report


class Finding(NamedTuple):
    id: str
    evidence: str
    advice: str
    rank: int


def find(report: Report, loop: Pass) -> list[Finding]:
    """Return a pass's findings: each kind at most once, for the rank where it is worst."""
    ranks = loop.ranks

    def on_each_rank(rule: Callable[[Rank], Iterator[Problem]]) -> list[tuple[Problem, Rank]]:
        return [(problem, rank) for rank in ranks for problem in rule(rank)]

    def others(rank: Rank) -> list[Rank]:
        return [other for other in ranks if other is not rank]

    problems = {
        "slowdown": on_each_rank(lambda rank: slowdown.find(rank, others(rank))),
        "data-bound": on_each_rank(timing.data_bound),
        "straggler": [] if report.missing else list(straggler.find(ranks)),  # It may be that one.
        "stalls": on_each_rank(lambda rank: stalls.find(rank, others(rank))),
        "outside-steps": on_each_rank(timing.outside_steps),
        "gpu-idle": on_each_rank(gpu.idle),
        "exposed-communication": on_each_rank(gpu.exposed_communication),
        "untagged-time": on_each_rank(timing.untagged_time),
        "warm-up": on_each_rank(timing.warm_up),
        "memory-growth": on_each_rank(memory.growth),
    }
    findings = []
    for finding_id, found in problems.items():
        if not found:
            continue
        worst, rank = max(found, key=lambda item: item[0].severity)
        where = [f"on {rank.label}"] * (len(ranks) > 1)
        if loop.name is not None:
            where.append(f"{'after' if finding_id == 'outside-steps' else 'in'} the {loop.name}")
        evidence = ", ".join([*where, worst.evidence])
        evidence = evidence[0].upper() + evidence[1:]
        findings.append(Finding(finding_id, evidence, worst.advice, rank.number))
    return findings
