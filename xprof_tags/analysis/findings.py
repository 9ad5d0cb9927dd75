"""What is wrong with a run, with the evidence and an action. docs/reports.md has the rules."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from xprof_tags.analysis import gpu
from xprof_tags.analysis.summary import Rank, Row, Summary
from xprof_tags.analysis.text import counted, duration, percent

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

#: Less than this in each step is worth nobody's time.
_FLOOR_NS = 1e6
_DATA = re.compile(
    r"(?<![a-z])(data(.?load(er|ing)?|set)?|loader|fetch|(get|next|load).?batch)(?![a-z])", re.I
)
_WAITING = re.compile(f"{gpu.COMMUNICATION.pattern}|gloo|c10d|barrier|broadcast|sync", re.I)
#: How bad it is, the evidence and the advice.
_Found = Iterator[tuple[float, str, str]]


def find(summary: Summary) -> list[dict[str, Any]]:
    """Each kind of finding at most once, for the rank on which it is worst."""
    ranks = [rank for rank in summary.ranks if rank.trainers]
    findings = []
    rules = {
        "data-bound": _data_bound,
        "straggler": lambda rank: _straggler(rank, ranks),
        "gpu-idle": _gpu_idle,
        "untagged-time": _untagged,
        "warm-up": _warm_up,
    }
    for name, rule in rules.items():
        found = [(*each, rank.number) for rank in ranks for each in rule(rank)]
        if found:
            _, evidence, advice, number = max(found, key=lambda each: each[0])
            evidence = f"On rank {number}, {evidence}" if len(ranks) > 1 else evidence
            evidence = evidence[0].upper() + evidence[1:]
            findings.append({"id": name, "evidence": evidence, "advice": advice, "rank": number})
    return findings


def _name(row: Row) -> str:
    return f'"{row.key.path[-1]}"'


def _slow_start(took: Ints) -> int:
    """How many of the first steps are far slower than the latter half."""
    if len(took) < 5:
        return 0
    half = len(took) // 2
    usual = float(np.median(took[half:]))
    limit = max(2 * usual, usual + 5 * _FLOOR_NS, 1.5 * float(np.quantile(took[half:], 0.9)))
    return int(np.argmin(np.r_[took[:half] > limit, False]))


def _steady(rank: Rank) -> slice:
    return slice(_slow_start(rank.step_ns), None)


def _steady_share(rank: Rank, times: Ints) -> float:
    """The part of the steady steps that `times` take, or 0 if that is next to no time."""
    steady = _steady(rank)
    times, took = times[steady], rank.step_ns[steady]
    return float(times.sum() / took.sum()) if len(took) and times.mean() >= _FLOOR_NS else 0


def _busy_share(rank: Rank) -> float | None:
    return gpu.busy_share([part.timeline for part in rank.trainers])


def _data_bound(rank: Rank) -> _Found:
    for row in rank.rows:
        if not row.share or not _DATA.search(row.key.path[-1]) or row.share < 0.1:
            continue
        if not any(_on_training_thread(rank, row)):
            continue  # A prefetching thread may be busy all the time, and keep nobody waiting.
        has_steps = len(rank.step_ns) > 0
        share = _steady_share(rank, rank.step_times(row)) if has_steps else row.share
        if share < 0.3 or row.total_ns < _FLOOR_NS or (_busy_share(rank) or 0) > 0.85:
            continue
        evidence = f"waiting in {_name(row)} takes {percent(share)} of the "
        evidence += "step." if has_steps else "tagged time."
        workers = [other for other in rank.rows if other.key.worker]
        inner = [o for o in rank.rows if o.key.path[: len(row.key.path)] == row.key.path]
        slowest = max(workers or inner, key=lambda other: other.self_ns)
        advice = "Give the loader more workers, or cache what it prepares."
        if not workers and _DATA.search(slowest.key.path[-1]):
            advice += " annotate(transforms, recursive=True) shows which part is slow."
        else:
            each = duration(slowest.self_ns / slowest.count)
            where = "worker tag" if workers else "tag in it"
            evidence += f" The slowest {where} is {_name(slowest)}, at {each} a call."
            advice = f"Speed up or cache {_name(slowest)}, or give the loader more workers."
        yield share, evidence, advice


def _on_training_thread(rank: Rank, row: Row) -> Iterator[bool]:
    for part in rank.trainers:
        timeline = part.timeline
        yield bool((timeline.ranges.thread[part.calls(row.index)] == timeline.thread).any())


def _untagged(rank: Rank) -> _Found:
    if (share := _steady_share(rank, rank.untagged_ns)) >= 0.25:
        each = duration(float(rank.untagged_ns[_steady(rank)].mean()))
        yield (
            share,
            f"no tag covers {percent(share)} of the step, which is {each}.",
            "Tag the rest of the loop. Often it is the fetch, which prof.steps(loader) tags, or "
            "logging. record=cprofile shows it without tags.",
        )


def _warm_up(rank: Rank) -> _Found:
    took, numbers = rank.step_ns, rank.step_numbers
    if count := _slow_start(took):
        usual = float(np.median(took[count:]))
        if (excess := (took[:count].sum() - count * usual) / took.sum()) >= 0.1:
            yield (
                excess,
                f"warm-up slows the first {counted(count, 'step')}: up to "
                f"{duration(int(took[:count].max()))}, where {duration(usual)} is usual.",
                f"Leave it out with --steps {numbers[count]}:{numbers.max() + 1}.",
            )


def _gpu_idle(rank: Rank) -> _Found:
    if (busy := _busy_share(rank)) is not None and busy < 0.5:
        evidence = f"the GPU has no kernel to run for {percent(1 - busy)} of the time."
        if rows := [row for row in rank.rows if row.share]:
            row = max(rows, key=lambda r: r.self_ns - r.gpu_ns - r.gpu_other_thread_ns)
            work = duration(row.gpu_ns + row.gpu_other_thread_ns)
            evidence += f" {_name(row)} takes {duration(row.total_ns)} and launches {work} of work."
        yield (
            1 - busy,
            evidence,
            "Shorten or overlap the host's work, avoid waits such as .item(), or use larger "
            "batches or CUDA graphs.",
        )


def _straggler(rank: Rank, ranks: list[Rank]) -> _Found:
    """A tag that is slower here than on the other ranks.

    The others then wait for this rank in a later tag, and look slow there. So of two such
    findings, the one whose tag comes first in the step counts as worse.
    """
    others = [other for other in ranks if other is not rank and len(other.step_ns) >= 3]
    if not others or len(rank.step_ns) < 3:
        return
    floor = max(_FLOOR_NS, 0.1 * float(np.median(rank.step_ns)))

    def excess(row: Row) -> tuple[float, float]:
        """How much longer it takes than elsewhere, if clearly so, and what it takes there."""
        theirs = list(filter(None, (other.quartiles(row.key.path) for other in others)))
        if not theirs or _WAITING.search(row.key.path[-1]) or row.key.worker:
            return 0, 0
        low, median, _ = rank.quartiles(row.key.path) or (0, 0, 0)
        _, usual, high = np.median(theirs, axis=0).tolist()
        clear = low > high and median > 1.25 * usual and median - usual >= floor
        return median - usual if clear else 0, usual

    large = [row for row in rank.rows if (row.share or 0) >= 0.05]
    for order, row in enumerate(phase for phase in rank.rows if phase.phase):
        extra, usual = excess(row) if (row.share or 0) >= 0.05 else (0, 0)
        if extra:
            for inner in large:  # Parents come first, so this goes as deep as the cause does.
                if inner.parent == row.index and (found := excess(inner))[0] >= 0.7 * extra:
                    row, (extra, usual) = inner, found
            yield (
                -order,
                f"{_name(row)} takes {duration(usual + extra)} a step, against {duration(usual)} "
                "on the other ranks, which wait for it.",
                f"Compare rank {rank.number}'s share of the data, its host and its device with "
                "the others'.",
            )
            return
