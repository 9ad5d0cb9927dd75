"""Detects common performance problems, and gives evidence and advice for each.

docs/reports.md lists the rules and their thresholds.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xprof_tags.analysis import gpu
from xprof_tags.analysis.rows import Row
from xprof_tags.analysis.summary import Rank, Summary
from xprof_tags.analysis.text import duration, percent, pluralize

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

#: A problem that costs less than this per step is not worth reporting.
_MIN_COST_NS = 1e6
#: The names of tags that load data.
_DATA_TAG = re.compile(
    r"(?<![a-z])(data(.?load(er|ing)?|set)?|loader|fetch|(get|next|load).?batch)(?![a-z])", re.I
)
#: The names of tags in which a rank waits for the other ranks.
_WAITING_TAG = re.compile(f"{gpu.COMMUNICATION.pattern}|gloo|c10d|barrier|broadcast|sync", re.I)


class _Problem(NamedTuple):
    """What one rule found on one rank."""

    #: Only comparable between the problems of one rule. The highest one is reported.
    severity: float
    #: A sentence that starts in lower case, so that "On rank N, " can be put before it.
    evidence: str
    advice: str


def find(summary: Summary) -> list[dict[str, Any]]:
    """Return the report's findings: each kind at most once, for the rank where it is worst."""
    ranks = [rank for rank in summary.ranks if rank.trainers]
    rules = {
        "data-bound": _data_bound,
        "straggler": lambda rank: _straggler(rank, ranks),
        "gpu-idle": _gpu_idle,
        "untagged-time": _untagged_time,
        "warm-up": _warm_up,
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


def _count_warm_up_steps(step_ns: Ints) -> int:
    """Count the leading steps that are far slower than those in the second half of the run."""
    if len(step_ns) < 5:
        return 0
    half = len(step_ns) // 2
    median = float(np.median(step_ns[half:]))
    p90 = float(np.quantile(step_ns[half:], 0.9))
    is_slow = step_ns[:half] > max(2 * median, median + 5 * _MIN_COST_NS, 1.5 * p90)
    return int(np.argmin(np.r_[is_slow, False]))


def _after_warm_up(rank: Rank) -> slice:
    return slice(_count_warm_up_steps(rank.step_ns), None)


def _share_after_warm_up(rank: Rank, times: Ints) -> float:
    """Return the share that these times per step have after the warm-up, or 0 if it is trivial."""
    steady = _after_warm_up(rank)
    times, step_ns = times[steady], rank.step_ns[steady]
    if not len(step_ns) or times.mean() < _MIN_COST_NS:
        return 0
    return float(times.sum() / step_ns.sum())


def _gpu_busy_share(rank: Rank) -> float | None:
    return gpu.busy_share([trainer.timeline for trainer in rank.trainers])


def _data_bound(rank: Rank) -> Iterator[_Problem]:
    """Find tags in which the training thread waits for data."""
    for row in rank.rows:
        if not row.share or not _DATA_TAG.search(row.name) or row.share < 0.1:
            continue
        if not _runs_on_training_thread(rank, row):
            continue  # A prefetching thread can be busy all the time without delaying the step.
        has_steps = len(rank.step_ns) > 0
        share = _share_after_warm_up(rank, rank.step_times(row)) if has_steps else row.share
        if share < 0.3 or row.total_ns < _MIN_COST_NS or (_gpu_busy_share(rank) or 0) > 0.85:
            continue
        whole = "step" if has_steps else "tagged time"
        evidence = f'waiting in "{row.name}" takes {percent(share)} of the {whole}.'
        path = row.key.path
        worker_rows = [other for other in rank.rows if other.key.worker]
        subtree = [other for other in rank.rows if other.key.path[: len(path)] == path]
        slowest = max(worker_rows or subtree, key=lambda other: other.self_ns)
        if not worker_rows and _DATA_TAG.search(slowest.name):
            advice = (
                "Give the loader more workers, or cache what it prepares. "
                "annotate(transforms, recursive=True) shows which part is slow."
            )
        else:
            kind = "worker tag" if worker_rows else "tag in it"
            per_call = duration(slowest.self_ns / slowest.count)
            evidence += f' The slowest {kind} is "{slowest.name}", at {per_call} per call.'
            advice = f'Speed up or cache "{slowest.name}", or give the loader more workers.'
        yield _Problem(share, evidence, advice)


def _runs_on_training_thread(rank: Rank, row: Row) -> bool:
    for trainer in rank.trainers:
        threads = trainer.timeline.ranges.thread[trainer.ranges_of(row.index)]
        if (threads == trainer.timeline.training_thread).any():
            return True
    return False


def _untagged_time(rank: Rank) -> Iterator[_Problem]:
    share = _share_after_warm_up(rank, rank.untagged_ns)
    if share >= 0.25:
        per_step = duration(float(rank.untagged_ns[_after_warm_up(rank)].mean()))
        yield _Problem(
            share,
            f"{percent(share)} of the step ({per_step}) is outside all tags.",
            "Tag the rest of the loop. The usual causes are logging and fetching the batch, which "
            "prof.steps(loader) tags. record=cprofile shows the time without any tags.",
        )


def _warm_up(rank: Rank) -> Iterator[_Problem]:
    step_ns, step_numbers = rank.step_ns, rank.step_numbers
    count = _count_warm_up_steps(step_ns)
    if not count:
        return
    median = float(np.median(step_ns[count:]))
    excess_share = (step_ns[:count].sum() - count * median) / step_ns.sum()
    if excess_share >= 0.1:
        yield _Problem(
            excess_share,
            f"warm-up slows the first {pluralize(count, 'step')} to as much as "
            f"{duration(int(step_ns[:count].max()))}. A typical step takes {duration(median)}.",
            f"Exclude the warm-up with --steps {step_numbers[count]}:{step_numbers.max() + 1}.",
        )


def _gpu_idle(rank: Rank) -> Iterator[_Problem]:
    busy_share = _gpu_busy_share(rank)
    if busy_share is None or busy_share >= 0.5:
        return

    def launched_ns(row: Row) -> int:
        return row.gpu_ns + row.gpu_other_thread_ns

    evidence = f"the GPU has no kernel to run for {percent(1 - busy_share)} of the time."
    if rows := [row for row in rank.rows if row.share]:
        worst = max(rows, key=lambda row: row.self_ns - launched_ns(row))
        evidence += (
            f' "{worst.name}" takes {duration(worst.total_ns)} and launches '
            f"{duration(launched_ns(worst))} of work."
        )
    yield _Problem(
        1 - busy_share,
        evidence,
        "Shorten or overlap the host's work, avoid waits such as .item(), or use larger "
        "batches or CUDA graphs.",
    )


def _straggler(rank: Rank, ranks: list[Rank]) -> Iterator[_Problem]:
    """Find the first phase that is slower on this rank than on the others.

    The other ranks wait for a straggler in a later phase, and so look slow there. The earlier a
    phase comes in the step, the higher its severity, so that the cause is reported and not the
    effect.
    """
    others = [other for other in ranks if other is not rank and len(other.step_ns) >= 3]
    if not others or len(rank.step_ns) < 3:
        return
    min_excess_ns = max(_MIN_COST_NS, 0.1 * float(np.median(rank.step_ns)))

    def compare_with_others(row: Row) -> tuple[float, float]:
        """Return the row's excess time per step, or 0 if unclear, and its time on other ranks."""
        their_quartiles = list(filter(None, (other.quartiles(row.key.path) for other in others)))
        if not their_quartiles or _WAITING_TAG.search(row.name) or row.key.worker:
            return 0, 0
        lower_quartile, median, _ = rank.quartiles(row.key.path) or (0, 0, 0)
        _, their_median, their_upper_quartile = np.median(their_quartiles, axis=0).tolist()
        is_clearly_slower = (
            lower_quartile > their_upper_quartile
            and median > 1.25 * their_median
            and median - their_median >= min_excess_ns
        )
        return median - their_median if is_clearly_slower else 0, their_median

    large_rows = [row for row in rank.rows if (row.share or 0) >= 0.05]
    phases = [row for row in rank.rows if row.is_phase]
    for position, phase in enumerate(phases):
        if (phase.share or 0) < 0.05:
            continue
        excess_ns, their_ns = compare_with_others(phase)
        if not excess_ns:
            continue
        # Descend into each child that explains most of the excess. Parents come before their
        # children in the list, so one pass reaches the deepest such row.
        cause = phase
        for row in large_rows:
            if row.parent == cause.index:
                child_excess_ns, child_their_ns = compare_with_others(row)
                if child_excess_ns >= 0.7 * excess_ns:
                    cause, excess_ns, their_ns = row, child_excess_ns, child_their_ns
        yield _Problem(
            -position,
            f'"{cause.name}" takes {duration(their_ns + excess_ns)} per step, compared with '
            f"{duration(their_ns)} on the other ranks, which have to wait for it.",
            f"Compare rank {rank.number}'s share of the data, its host and its device with "
            "those of the other ranks.",
        )
        return
