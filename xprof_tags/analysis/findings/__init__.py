"""Detects common problems, and gives evidence and advice for each.

docs/reports.md lists the rules and their thresholds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from xprof_tags.analysis.findings import gpu, memory, slowdown, stalls, straggler, timing
from xprof_tags.analysis.findings.base import Problem
from xprof_tags.analysis.folding import Pass
from xprof_tags.analysis.rank import Rank


def find(folded: Pass) -> list[dict[str, Any]]:
    """Return a pass's findings: each kind at most once, for the rank where it is worst."""
    ranks = [rank for rank in folded.summary.ranks if rank.trainers]

    def on_each_rank(rule: Callable[[Rank], Iterator[Problem]]) -> list[tuple[Problem, int]]:
        return [(problem, rank.number) for rank in ranks for problem in rule(rank)]

    def others(rank: Rank) -> list[Rank]:
        return [other for other in ranks if other is not rank]

    problems = {
        "slowdown": on_each_rank(lambda rank: slowdown.find(rank, others(rank))),
        "data-bound": on_each_rank(timing.data_bound),
        "straggler": list(straggler.find(ranks)),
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
        worst, rank_number = max(found, key=lambda item: item[0].severity)
        where = [f"on rank {rank_number}"] * (len(ranks) > 1)
        if folded.name is not None:
            where.append(f"{'after' if finding_id == 'outside-steps' else 'in'} the {folded.name}")
        evidence = ", ".join([*where, worst.evidence])
        findings.append(
            {
                "id": finding_id,
                "evidence": evidence[0].upper() + evidence[1:],
                "advice": worst.advice,
                "rank": rank_number,
            }
        )
    return findings
