"""Warnings about what a run's times can and cannot show."""

from __future__ import annotations

from xprof_tags.analysis.device_time.kernels import MIN_LAUNCHED_SHARE
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.text import pluralize

HOST_TIMES = (
    "These are host times. The framework queued work asynchronously, so a tag that waits for a "
    "result gets the time of the tags that queued it. Set sync=True (XPROF_TAGS_SYNC=1) for true "
    "times."
)


def of_ranks(ranks: list[Rank]) -> list[str]:
    """Return each warning once, however many ranks it applies to."""
    warnings = []
    if any(_lacks_launches(rank) for rank in ranks):
        warnings.append(
            "Most kernels have no launch in the trace, so they cannot be given to tags. Record "
            "the CUDA API calls too."
        )
    if affected := [rank for rank in ranks if rank.lacks_true_times and rank.rows]:
        warnings.append(_on_ranks(affected, ranks) + HOST_TIMES)
    if affected := [rank for rank in ranks if rank.device and rank.has_device_gaps]:
        rank = affected[0]
        if rank.has_steps:
            steps = pluralize(len(rank.host.numbers), "step")
            covered = f"the {len(rank.times.numbers):,} of {steps} that were measured in full"
        else:
            covered = "the ranges that were measured in full"
        warnings.append(
            f"{_on_ranks([rank], ranks)}Device times cover only {covered}. Host times cover all."
        )
    return warnings


def _lacks_launches(rank: Rank) -> bool:
    return any(
        work.launched_share < MIN_LAUNCHED_SHARE
        for trainer in rank.trainers
        if len(trainer.timeline.ranges) and (work := trainer.timeline.gpu_work)
    )


def _on_ranks(affected: list[Rank], ranks: list[Rank]) -> str:
    if len(affected) == len(ranks):
        return ""
    return f"Rank {', '.join(str(rank.number) for rank in affected[:10])}: "
