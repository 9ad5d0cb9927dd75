"""Findings about where the step's time goes. They use device time where there is any."""

from __future__ import annotations

from collections.abc import Iterator

from xprof_tags.analysis.findings import tag_names
from xprof_tags.analysis.findings.base import Problem, describe_share, gain, steady_share, whole
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.model import Activity, Place
from xprof_tags.analysis.model.text import duration, join, percent, quoted

_MAX_TAGS_NAMED = 3
_LOADER_ADVICE = (
    "Give the loader more workers, or cache what it prepares. "
    "annotate(transforms, recursive=True) shows which part is slow."
)


def data_bound(rank: Rank) -> Iterator[Problem]:
    """Find tags in which the training thread, and the device if there is one, waits for data."""
    if rank.lacks_true_times:
        return
    times = rank.times
    for row in rank.rows_in(Place.IN_STEPS):
        # A prefetching thread or task can be busy all the time without delaying the step.
        if not row.on_training_thread or row.is_async:
            continue
        share = times.share(row) or 0
        if share < 0.1 or not tag_names.is_loader(row.name):
            continue
        if len(times.step_ns):
            # Kernels that the tag launches are work, which a faster loader would not shorten.
            share = steady_share(rank, times.of(row, Activity.IDLE | Activity.COPY))
        if share < 0.3 or row.total_ns < MIN_COST_NS:
            continue
        evidence = f'waiting in "{row.name}" takes {describe_share(rank, share)}.'
        path = row.path
        subtree = [
            other for other in rank.rows_in(Place.IN_STEPS) if other.path[: len(path)] == path
        ]
        waits = [other.self_ns for other in subtree if tag_names.waits_for_ranks(other.name)]
        if 2 * sum(waits) > row.total_ns:
            continue
        worker_row = _slowest_worker_tag(rank)
        slowest = worker_row or max(subtree, key=lambda other: other.self_ns)
        if not worker_row and tag_names.is_loader(slowest.name):
            advice = _LOADER_ADVICE
        else:
            kind = "worker tag" if worker_row else "tag in it"
            per_call = duration(slowest.self_ns / slowest.count)
            evidence += f' The slowest {kind} is "{slowest.name}", at {per_call} per call.'
            advice = f'Speed up or cache "{slowest.name}", or give the loader more workers.'
        yield Problem(share, evidence + gain(share, whole(rank)), advice)


def _slowest_worker_tag(rank: Rank) -> Row | None:
    """Only time during the steps counts, since another loader's workers may run between them."""

    def self_ns_in_steps(row: Row) -> float:
        if not rank.has_steps:
            return row.self_ns
        return row.self_ns * int(rank.host.of(row).sum()) / max(row.total_ns, 1)

    rows = sorted((row for row in rank.rows if row.worker), key=lambda row: -row.self_ns)
    slowest, slowest_ns = None, 0.0
    for row in rows:
        if row.self_ns > slowest_ns and (row_ns := self_ns_in_steps(row)) > slowest_ns:
            slowest, slowest_ns = row, row_ns
    return slowest


def untagged_time(rank: Rank) -> Iterator[Problem]:
    if rank.lacks_true_times or not rank.has_steps:
        return
    times = rank.times
    if (share := steady_share(rank, times.untagged_ns)) >= 0.25:
        per_step = duration(float(times.untagged_ns[times.steady].mean()))
        yield Problem(
            share,
            f"{describe_share(rank, share)} ({per_step}) is outside all tags."
            + gain(share, "the step"),
            "Tag the rest of the loop. The usual causes are logging and fetching the batch, which "
            "prof.steps(loader) tags. record=cprofile shows the time without any tags.",
        )


def warm_up(rank: Rank) -> Iterator[Problem]:
    step_ns, step_numbers = rank.times.step_ns, rank.times.numbers
    count = rank.times.warm_up
    if not count:
        return
    if rank.lacks_true_times and step_numbers[0] > 1:
        return  # The window's first step may have waited for the work of the steps before it.
    median = rank.times.typical_ns
    excess_ns = step_ns[:count].sum() - count * median
    excess_share = excess_ns / step_ns.sum()
    if excess_share >= 0.1 and rank.outside.share(excess_ns) >= 0.05:
        first_steps = "step" if count == 1 else f"{count} steps"
        yield Problem(
            excess_share,
            f"warm-up slows the first {first_steps} to as much as "
            f"{duration(int(step_ns[:count].max()))}. A typical step takes {duration(median)}."
            + gain(excess_share, "the mean step"),
            f"Exclude the warm-up with --steps {step_numbers[count]}:{step_numbers.max() + 1}.",
        )


def outside_steps(rank: Rank) -> Iterator[Problem]:
    """Find much time that is in no step. After a window's last step, only tags count."""
    if rank.lacks_true_times or not rank.has_steps:
        return
    outside_ns = rank.outside.total_ns
    share = rank.outside.share(outside_ns)
    if share < 0.2 or outside_ns < MIN_COST_NS * len(rank.host.step_ns):
        return
    tops = [row for row in rank.rows_in(Place.OUTSIDE_STEPS) if row.parent is None]
    parts = [*((row, row.outside_ns) for row in tops), (None, rank.outside.untagged_ns)]
    largest = sorted(parts, key=lambda part: -part[1])[:_MAX_TAGS_NAMED]
    places = [
        f"{duration(part_ns)} " + (f"in {quoted(row.name)}" if row else "in no tag")
        for row, part_ns in largest
        if part_ns >= 0.1 * outside_ns or row is largest[0][0]
    ]
    row = largest[0][0]
    if row is None:
        advice = "Tag the code that runs between steps, such as evaluation and checkpoints."
    elif tag_names.is_loader(row.name):
        advice = _LOADER_ADVICE
    else:
        advice = f"Run {quoted(row.name)} less often, shorten it, or move it to the background."
    yield Problem(
        share,
        f"{percent(share)} of the time is outside the steps, with {join(places)}."
        + gain(share, "the run"),
        advice,
    )
