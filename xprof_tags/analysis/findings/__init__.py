"""Detects common problems, and gives evidence and advice for each.

docs/reports.md lists the rules and their thresholds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from xprof_tags.analysis.findings import gpu, memory, timing
from xprof_tags.analysis.findings.base import Problem
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.summary import Summary


def find(summary: Summary) -> list[dict[str, Any]]:
    """Return the report's findings: each kind at most once, for the rank where it is worst."""
    ranks = [rank for rank in summary.ranks if rank.trainers]
    rules: dict[str, Callable[[Rank], Iterator[Problem]]] = {
        "data-bound": timing.data_bound,
        "straggler": lambda rank: timing.straggler(rank, ranks),
        "gpu-idle": gpu.idle,
        "exposed-communication": gpu.exposed_communication,
        "untagged-time": timing.untagged_time,
        "warm-up": timing.warm_up,
        "memory-growth": memory.growth,
    }
    findings = []
    for finding_id, rule in rules.items():
        problems = [(problem, rank.number) for rank in ranks for problem in rule(rank)]
        if not problems:
            continue
        worst, rank_number = max(problems, key=lambda item: item[0].severity)
        if len(ranks) > 1:
            evidence = f"On rank {rank_number}, {worst.evidence}"
        else:
            evidence = worst.evidence[0].upper() + worst.evidence[1:]
        findings.append(
            {"id": finding_id, "evidence": evidence, "advice": worst.advice, "rank": rank_number}
        )
    return findings
