"""Findings about where the step's time goes. They use device time where there is any."""

from __future__ import annotations

import re
from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.findings.base import (
    MIN_COST_NS,
    Problem,
    after_warm_up,
    count_warm_up_steps,
    gain,
    share_after_warm_up,
    whole,
)
from xprof_tags.analysis.gpu_work import Activity
from xprof_tags.analysis.kernel_names import COMMUNICATION
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.rows import Row
from xprof_tags.analysis.text import duration, percent, pluralize

#: The names of tags that load data.
_DATA_TAG = re.compile(
    r"(?<![a-z])(data(.?load(er|ing)?|set)?|loader|fetch|(get|next|load).?batch)(?![a-z])", re.I
)
#: The names of tags in which a rank waits for the other ranks.
_WAITING_TAG = re.compile(f"{COMMUNICATION.pattern}|gloo|c10d|barrier|broadcast|sync", re.I)


def data_bound(rank: Rank) -> Iterator[Problem]:
    """Find tags in which the training thread, and the device if there is one, waits for data."""
    if rank.lacks_true_times:
        return
    times = rank.times
    for row in rank.rows:
        # A prefetching thread can be busy all the time without delaying the step.
        if not row.on_training_thread or not _DATA_TAG.search(row.name):
            continue
        share = times.share(row) or 0
        if share >= 0.1 and len(times.step_ns):
            # Kernels that the tag launches are work, which a faster loader would not shorten.
            share = share_after_warm_up(rank, times.of(row, Activity.IDLE | Activity.COPY))
        if share < 0.3 or row.total_ns < MIN_COST_NS:
            continue
        evidence = f'waiting in "{row.name}" takes {percent(share)} of {whole(rank)}.'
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
        yield Problem(share, evidence + gain(share, whole(rank)), advice)


def untagged_time(rank: Rank) -> Iterator[Problem]:
    if rank.lacks_true_times or not rank.has_steps:
        return
    share = share_after_warm_up(rank, rank.times.untagged_ns)
    if share >= 0.25:
        per_step = duration(float(rank.times.untagged_ns[after_warm_up(rank)].mean()))
        yield Problem(
            share,
            f"{percent(share)} of the step ({per_step}) is outside all tags."
            + gain(share, "the step"),
            "Tag the rest of the loop. The usual causes are logging and fetching the batch, which "
            "prof.steps(loader) tags. record=cprofile shows the time without any tags.",
        )


def warm_up(rank: Rank) -> Iterator[Problem]:
    step_ns, step_numbers = rank.times.step_ns, rank.times.numbers
    count = count_warm_up_steps(rank.times)
    if not count:
        return
    if rank.lacks_true_times and step_numbers[0] > 1:
        return  # The window's first step may have waited for the work of the steps before it.
    median = float(np.median(step_ns[count:]))
    excess_share = (step_ns[:count].sum() - count * median) / step_ns.sum()
    if excess_share >= 0.1:
        yield Problem(
            excess_share,
            f"warm-up slows the first {pluralize(count, 'step')} to as much as "
            f"{duration(int(step_ns[:count].max()))}. A typical step takes {duration(median)}."
            + gain(excess_share, "the mean step"),
            f"Exclude the warm-up with --steps {step_numbers[count]}:{step_numbers.max() + 1}.",
        )


def straggler(rank: Rank, ranks: list[Rank]) -> Iterator[Problem]:
    """Find the first phase that is slower on this rank than on the others.

    The other ranks wait for a straggler in a later phase, and so look slow there. The earlier a
    phase comes in the step, the higher its severity, so that the cause is reported and not the
    effect.
    """
    times = rank.times

    def is_comparable(other: Rank) -> bool:
        has_true_times = not other.lacks_true_times and other.times.clock == times.clock
        return has_true_times and len(other.times.numbers) >= 3

    others = [other for other in ranks if other is not rank and is_comparable(other)]
    if not others or not is_comparable(rank):
        return
    step_ns = float(np.median(times.step_ns))
    min_excess_ns = max(MIN_COST_NS, 0.1 * step_ns)

    def compare_with_others(row: Row) -> tuple[float, float]:
        """Return the row's excess time per step, or 0 if unclear, and its time on other ranks."""
        their_quartiles = [
            other.times.quartiles(theirs)
            for other in others
            if (theirs := other.row_at(row.key.path)) and other.times.share(theirs) is not None
        ]
        if not their_quartiles or _WAITING_TAG.search(row.name) or row.key.worker:
            return 0, 0
        lower_quartile, median, _ = times.quartiles(row)
        _, their_median, their_upper_quartile = np.median(their_quartiles, axis=0).tolist()
        is_clearly_slower = (
            lower_quartile > their_upper_quartile
            and median > 1.25 * their_median
            and median - their_median >= min_excess_ns
        )
        return median - their_median if is_clearly_slower else 0, their_median

    large_rows = [row for row in rank.rows if (times.share(row) or 0) >= 0.05]
    phases = [row for row in rank.rows if row.is_phase]
    for position, phase in enumerate(phases):
        if (times.share(phase) or 0) < 0.05:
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
        yield Problem(
            -position,
            f'"{cause.name}" takes {duration(their_ns + excess_ns)} per step, compared with '
            f"{duration(their_ns)} on the other ranks, which have to wait for it."
            + gain(excess_ns / max(step_ns, excess_ns), "the step"),
            f"Compare rank {rank.number}'s share of the data, its host and its device with "
            "those of the other ranks.",
        )
        return
