"""Says where the ranks of a job that hangs stand, and which of them the others wait for."""

from __future__ import annotations

from collections import defaultdict

from xprof_tags.analysis.findings import citations
from xprof_tags.analysis.findings.base import Problem
from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.model import Hang, tag_names
from xprof_tags.analysis.model.text import duration, listed, quoted

_MAX_GROUPS, _MAX_RANKS_NAMED = 4, 6


def find(report: Report) -> tuple[Problem, int] | None:
    """Return the problem, and the rank to look at."""
    groups: dict[object, list[int]] = defaultdict(list)
    for rank, hang in sorted(report.hangs.items()):
        groups[hang.step, hang.in_step, hang.path, hang.line and hang.line.place].append(rank)
    if not groups:
        return None

    def order(ranks: list[int]) -> tuple[bool, int, int]:
        hang = report.hangs[ranks[0]]
        return _waits_for_ranks(hang), len(ranks), hang.step

    odd, *others = sorted(groups.values(), key=order)
    hang = report.hangs[odd[0]]
    evidence = f"no step has ended for {duration(hang.waited_ns)} or more."
    for ranks in [odd, *others][:_MAX_GROUPS]:
        evidence += f" {_who(ranks)} {_where(report.hangs[ranks[0]])}."
    if len(groups) > _MAX_GROUPS:
        evidence += f" The other ranks are in {len(groups) - _MAX_GROUPS:,} more places."
    all_ranks = {rank.number for loop in report.passes for rank in loop.ranks}
    silent = sorted(all_ranks - report.hangs.keys())
    if silent:
        evidence += f" Rank {listed(silent, _MAX_RANKS_NAMED)} did not say where it stands."
    if silent and _waits_for_ranks(hang):
        advice = f"Look at rank {silent[0]}: it may have ended, or be stuck while it holds the GIL."
        return Problem(0, evidence, advice), silent[0]
    if _waits_for_ranks(hang) and len(all_ranks) > 1:
        advice = "The ranks seem to wait for each other. Check that all call the same collectives."
    else:
        waits = ", which the others seem to wait for" * bool(others)
        advice = f"Look at that line on rank {odd[0]}{waits}. If it is only slow, this goes away."
    return Problem(0, evidence, f"{advice} The JSON has every thread's stack."), odd[0]


def _waits_for_ranks(hang: Hang) -> bool:
    words = [*hang.path[-1:], hang.call or ""]
    return any(
        tag_names.waits_for_ranks(each) or tag_names.may_wait_for_ranks(each) for each in words
    )


def _who(ranks: list[int]) -> str:
    if len(ranks) == 1:
        return f"Rank {ranks[0]} is"
    count = f" ({len(ranks):,} in all)" * (len(ranks) > _MAX_RANKS_NAMED)
    return f"Ranks {listed(ranks, _MAX_RANKS_NAMED)}{count} are"


def _where(hang: Hang) -> str:
    text = f"{'in' if hang.in_step else 'after'} step {hang.step}"
    if hang.path:
        open_ns = hang.open_ns[-1]
        text += f", in {quoted(*hang.path)}" + (f" for {duration(open_ns)}" if open_ns else "")
    return text + (f", at {citations.cite_line(hang.line, hang.call)}" if hang.line else "")
