"""Compares two runs tag by tag. docs/reports.md gives the reasons for the statistic."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from xprof_tags.analysis.report import SCHEMA, Data, identity
from xprof_tags.analysis.summary import Rank, Row, Summary
from xprof_tags.analysis.text import counted
from xprof_tags.analysis.tree import Key

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

#: With fewer, no interval holds the median with 95% confidence.
MIN_STEPS = 6
#: The least change that counts, unless a gate asks for less.
TOLERANCE = 0.1
_MACHINE, _RARE = "the machine was slower or busy", "it ran in too few steps"
_FLOOR_NS, _FLOOR_OF_STEP = 100_000, 0.01


def compare(before: Summary, after: Summary, tolerance: float = TOLERANCE) -> Data:
    sides = [{row.key: (r, row) for r in run.ranks for row in r.rows} for run in (before, after)]
    order = {key: place for place, key in enumerate({**sides[1], **sides[0]})}

    def in_tree(key: Key) -> tuple[int, bool, list[int]]:
        ancestors = (key.path[: depth + 1] for depth in range(len(key.path)))
        return key.rank, key.worker, [order[Key(key.rank, key.worker, path)] for path in ancestors]

    tags = [_tag(sides[0].get(k), sides[1].get(k), tolerance) for k in sorted(order, key=in_tree)]
    warnings = before.trace.warnings + after.trace.warnings
    for name, run in (("first", before), ("second", after)):
        count = max((len(rank.step_ns) for rank in run.ranks), default=0)
        if count < MIN_STEPS:
            warnings.append(
                f"The {name} run has {count} steps, and a verdict needs {MIN_STEPS}. Widen the "
                "window, or name a range that marks the steps with --step-tag."
            )
    if not sides[0].keys() & sides[1].keys():
        warnings.append("The runs have no tag in common on any rank, so nothing was compared.")
    if rare := [t["name"] for t in tags if t["doubt"] == _RARE]:
        warnings.append(f"Run in too few of the steps for a verdict: {', '.join(rare[:10])}.")
    if doubted := sum(tag["doubt"] == _MACHINE for tag in tags):
        warnings.append(
            f"The machine was slower or busy in one run, which may explain the change in "
            f"{counted(doubted, 'tag')}. Repeat that run on a quiet machine."
        )
    return {"schema": SCHEMA, "tags": tags, "warnings": warnings}


def _tag(before: tuple[Rank, Row] | None, after: tuple[Rank, Row] | None, tolerance: float) -> Data:
    times = [
        np.sort(side[0].step_times(side[1])) if side else np.zeros(0, np.int64)
        for side in (before, after)
    ]
    if all(2 * np.count_nonzero(each) <= len(each) for each in times if len(each)):
        # Such as an optimizer with accumulation: its median over all steps would say nothing.
        times = [each[each > 0] if each.any() else each for each in times]
    old, new = (float(np.median(each)) if len(each) else None for each in times)
    doubt = None
    if before is None or after is None:
        verdict = "added" if before is None else "removed"
    elif min(map(len, times)) < MIN_STEPS:
        verdict = "inconclusive"
        if min(len(before[0].step_ns), len(after[0].step_ns)) >= MIN_STEPS:
            doubt = _RARE
    else:
        floor = max(_FLOOR_NS, _FLOOR_OF_STEP * float(np.median(before[0].step_ns)))
        verdict = _verdict(times[0], times[1], tolerance, floor)
        if verdict in ("slower", "faster"):
            quick, slow = (before, after) if verdict == "slower" else (after, before)
            low, high = sorted((old or 0, new or 0))
            if high <= low * _machines_part(quick[0], slow[0]) and not _rest_held(
                quick, slow[0], floor
            ):
                verdict, doubt = "inconclusive", _MACHINE
    either = after or before
    assert either is not None
    return {
        **identity(either[1]),
        "before_ns": old,
        "after_ns": new,
        "ratio": new / old if old and new is not None else None,
        "verdict": verdict,
        "doubt": doubt,
        "before_operators": _operators(before),
        "after_operators": _operators(after),
    }


def _operators(side: tuple[Rank, Row] | None) -> list[Data]:
    if side is None:
        return []
    rank, row = side
    steps = max(len(rank.step_ns), 1)
    return [{"name": top.name, "step_ns": top.total_ns / steps} for top in row.operators]


def _verdict(before: Ints, after: Ints, tolerance: float, floor: float) -> str:
    if _is_slower(before, after, tolerance, floor):
        return "slower"
    if _is_slower(after, before, tolerance, floor):
        return "faster"
    low, high = sorted((float(np.median(before)), float(np.median(after))))
    return "same" if high - low < max(low * tolerance, floor) else "inconclusive"


def _is_slower(old: Ints, new: Ints, tolerance: float, floor: float) -> bool:
    """Both are sorted. Other work on the machine lengthens some steps, but spares the quickest."""
    for share in (0.1, 0.5):
        was, now = np.quantile(old, share), np.quantile(new, share)
        if now - was < max(was * tolerance, floor):
            return False
    return bool(min(new[_outside(len(new))], np.quantile(new, 0.1)) > old[-1 - _outside(len(old))])


def _machines_part(quick: Rank, slow: Rank) -> float:
    """The largest ratio that the state of the machine could explain."""
    was, now = (rank.trainers[0].timeline.process.machine for rank in (quick, slow))
    if was is None or now is None or now.cores_used < 0.25:  # A job that only waits is spared.
        return 1
    if now.preemptions_per_s >= 120 * now.cores_used:
        return math.inf  # Threads that spin for one another have no upper limit.
    slowdown = now.probe_ns / max(was.probe_ns, 1)
    return 1.5 * slowdown if slowdown >= 1.08 else 1


def _rest_held(quick: tuple[Rank, Row], slow: Rank, floor: float) -> bool:
    """Whether the step's other phases kept their time, which clears the machine."""
    rank, row = quick
    pairs = [
        (rank.quartiles(path), slow.quartiles(path))
        for path in (other.key.path for other in rank.rows if other.phase)
        if path != row.key.path[: len(path)]
    ]
    ratios = [now[0] / was[0] for was, now in pairs if was and now and was[0] >= floor]
    return bool(ratios) and bool(np.median(np.abs(np.log(np.maximum(ratios, 1e-9)))) < 0.03)


def _outside(count: int) -> int:
    """How many values lie below the 95% confidence interval of their median (the sign test's)."""
    return max(0, math.floor((count - 1.96 * math.sqrt(count) - 1) / 2))


def past_the_gate(diff: Data, gate: float) -> list[str]:
    """The paths of the tags that are slower by more than this fraction."""
    slower = (tag for tag in diff["tags"] if tag["verdict"] == "slower")
    past = (tag for tag in slower if tag["ratio"] is None or tag["ratio"] > 1 + gate)
    return list(dict.fromkeys("/".join(tag["path"]) for tag in past))
