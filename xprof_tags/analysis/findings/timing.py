"""Findings about where the step's time goes. They use device time where there is any."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis import outside
from xprof_tags.analysis.findings import tag_names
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
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.rows import Row
from xprof_tags.analysis.text import duration, join, percent, quoted
from xprof_tags.analysis.tree import Place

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
            share = share_after_warm_up(rank, times.of(row, Activity.IDLE | Activity.COPY))
        if share < 0.3 or row.total_ns < MIN_COST_NS:
            continue
        evidence = f'waiting in "{row.name}" takes {percent(share)} of {whole(rank)}.'
        path = row.key.path
        subtree = [
            other for other in rank.rows_in(Place.IN_STEPS) if other.key.path[: len(path)] == path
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

    rows = sorted((row for row in rank.rows if row.key.worker), key=lambda row: -row.self_ns)
    slowest, slowest_ns = None, 0.0
    for row in rows:
        if row.self_ns > slowest_ns and (row_ns := self_ns_in_steps(row)) > slowest_ns:
            slowest, slowest_ns = row, row_ns
    return slowest


def untagged_time(rank: Rank) -> Iterator[Problem]:
    if rank.lacks_true_times or not rank.has_steps:
        return
    times, steady = rank.times, after_warm_up(rank)
    # A window's last step may run on until the program exits. It also has no tag in a loop that
    # raises its index between `profile_setup` and `profile_tag`.
    is_last = outside.ends_a_window(rank)[times.covered][steady]
    counts = ~is_last | is_last.all()
    untagged_ns, step_ns = times.untagged_ns[steady][counts], times.step_ns[steady][counts]
    if not step_ns.any() or untagged_ns.mean() < MIN_COST_NS:
        return
    share = min(float(untagged_ns.sum() / step_ns.sum()), 1)
    if share >= 0.25:
        per_step = duration(float(untagged_ns.mean()))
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
    if outside.total_ns(rank) < MIN_COST_NS * len(rank.host.step_ns) and rank.device is None:
        return
    parts = _outside_parts(rank)
    outside_ns = sum(part_ns for _, part_ns in parts)
    step_count = len(rank.host.step_ns)
    steps_ns = rank.times.step_ns.mean() * step_count
    share = outside_ns / max(outside_ns + steps_ns + rank.other_passes_ns, 1)
    if share < 0.2 or outside_ns < MIN_COST_NS * step_count:
        return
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


def _outside_parts(rank: Rank) -> list[tuple[Row | None, float]]:
    """Return the time outside steps of each top-level tag, and of none, on the rank's clock."""
    rows = [row for row in rank.rows_in(Place.OUTSIDE_STEPS) if row.parent is None]
    rows = sorted(rows, key=lambda row: -row.total_ns)[:20]
    host_ns = [float(outside.after_each_step(rank, row).sum()) for row in rows]
    untagged_ns = float(outside.after_each_step(rank, None)[~outside.ends_a_window(rank)].sum())
    tagged_ns = host_ns
    if rank.device is not None:
        # On the host, this time may be a wait for the steps' work. Over a whole window, though,
        # the device's clock and the host's advance alike.
        tagged_ns = [
            (row.device_ns or 0) * part_ns / max(row.total_ns, 1)
            for row, part_ns in zip(rows, host_ns, strict=True)
        ]
        window_ns = rank.host.step_ns.sum() + sum(host_ns) + untagged_ns
        steps_ns = rank.device.step_ns.mean() * len(rank.host.step_ns)
        untagged_ns = float(np.clip(window_ns - steps_ns - sum(tagged_ns), 0, untagged_ns))
    return [*zip(rows, tagged_ns, strict=True), (None, untagged_ns)]
