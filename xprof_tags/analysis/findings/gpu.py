"""Findings that need a kernel trace: the time in which a GPU does not compute."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from xprof_tags.analysis.findings import citations
from xprof_tags.analysis.findings.base import Cost, Problem, describe_share, gain_of
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.model import Activity, Place
from xprof_tags.analysis.model.text import join, percent, quoted

_MAX_TAGS_NAMED = 3
#: A tag is named if it has this fraction of the lost time.
_MIN_PART = 0.1


def idle(rank: Rank) -> Iterator[Problem]:
    share = _share(rank, Activity.IDLE)
    if share > 0.5:
        saving_ns, sentence = gain_of(rank, share)
        is_by_step = rank.times.source == "kernels" and rank.has_steps
        yield Problem(
            share,
            f"the GPU is idle for {describe_share(rank, share)}{_where(rank, Activity.IDLE)}."
            + citations.wait_for_device(rank)
            + sentence,
            "Shorten or overlap the host's work, avoid waits such as .item(), or use larger "
            "batches or CUDA graphs.",
            saving_ns,
            Cost(rank.times.of(None, Activity.IDLE), None) if is_by_step else None,
        )


def exposed_communication(rank: Rank) -> Iterator[Problem]:
    share = _share(rank, Activity.COMMUNICATION)
    if share >= 0.1:
        saving_ns, sentence = gain_of(rank, share)
        yield Problem(
            share,
            f"the GPU communicates and computes nothing for {describe_share(rank, share)}"
            f"{_where(rank, Activity.COMMUNICATION)}.{sentence}",
            "Overlap the collectives with compute, or send less, as with gradient accumulation "
            "or 16-bit gradients. A collective also waits for the slowest rank, so compare them.",
            saving_ns,
        )


def _share(rank: Rank, activity: Activity) -> float:
    """Return the activity's share of the GPU's time after the warm-up, or 0 if it is trivial."""
    if rank.gpu is None or rank.gpu.is_faulty or rank.has_unread_work:
        return 0
    if rank.times.source == "kernels":
        steady = rank.times.steady
        lost_ns = int(rank.times.of(None, activity)[steady].sum())
        total_ns = int(rank.times.step_ns[steady].sum())
    else:
        lost_ns, total_ns = rank.gpu.breakdown[activity], rank.gpu.span_ns
    return lost_ns / total_ns if lost_ns >= MIN_COST_NS else 0


def _where(rank: Rank, activity: Activity) -> str:
    """Name the tags with most of the activity's time: the innermost that have a large part."""
    times, steady = rank.times, rank.times.steady
    if times.source != "kernels" or not rank.rows:
        return ""
    lost_ns = int(times.of(None, activity)[steady].sum())
    min_ns = _MIN_PART * lost_ns
    by_label: Counter[str] = Counter()
    #: For each row, the time of the named rows below it. None stands for the whole step.
    named_ns: Counter[Row | None] = Counter()
    for row in reversed(rank.rows_in(Place.IN_STEPS)):  # Children come first.
        explained_ns = named_ns[row]
        if row.on_training_thread and (row.device_ns or 0) >= min_ns:
            row_ns = int(times.of(row, activity)[steady].sum())
            if row_ns - explained_ns >= min_ns:
                by_label[f"in {quoted(*row.path)}"] += row_ns - explained_ns
                explained_ns = row_ns
        named_ns[row.parent] += explained_ns
    if rank.has_steps:
        untagged_ns = lost_ns - sum(
            int(times.of(row, activity)[steady].sum()) for row in rank.phases
        )
        if untagged_ns >= min_ns:
            by_label["outside all tags"] = untagged_ns
    total_ns = int(times.step_ns[steady].sum())
    places = [
        f"{percent(part_ns / total_ns)} {label}"
        for label, part_ns in by_label.most_common(_MAX_TAGS_NAMED)
    ]
    return f", with {join(places)}" if places else ", with no single tag standing out"
