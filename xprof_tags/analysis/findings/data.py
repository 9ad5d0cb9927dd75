"""Finds a step that waits for its data."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.findings import citations
from xprof_tags.analysis.findings.base import (
    Cost,
    Problem,
    describe_share,
    gain_of,
    onset,
    phase_of,
    steady_share,
)
from xprof_tags.analysis.findings.workers import (
    KEEP_WORKERS,
    MIN_BUSY_SHARE,
    advise,
    share_of_restarts,
    waits_for_workers,
)
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.model import Activity, Place, tag_names
from xprof_tags.analysis.model.text import duration

#: Below this, the training thread may be blocked for other reasons while the loader has the GIL.
_MIN_GIL_SHARE = 0.4


def data_bound(rank: Rank, on_host: list[Rank]) -> Iterator[Problem]:
    """Find tags in which the training thread, and the device if there is one, waits for data."""
    if rank.lacks_true_times:
        return
    times = rank.times
    for row in rank.rows_in(Place.IN_STEPS):
        # A prefetching thread or task can be busy all the time without delaying the step.
        if not row.on_training_thread or row.is_async:
            continue
        share, cost = times.share(row) or 0, None
        if share < 0.1 or not tag_names.is_loader(row.name):
            continue
        if len(times.step_ns):
            # Kernels that the tag launches are work, which a faster loader would not shorten.
            cost = Cost(times.of(row, Activity.IDLE | Activity.COPY), frozenset([phase_of(row)]))
            share = steady_share(rank, cost.step_ns)
        if share < 0.3 or row.total_ns < MIN_COST_NS:
            continue
        subtree = [
            other
            for other in rank.rows_in(Place.IN_STEPS)
            if other.path[: len(row.path)] == row.path
        ]
        waits = [other.self_ns for other in subtree if tag_names.waits_for_ranks(other.name)]
        if 2 * sum(waits) > row.total_ns:
            continue
        evidence = f'waiting in "{row.name}" takes {describe_share(rank, share)}.'
        evidence += onset(rank, cost.step_ns) if cost else ""
        saving_ns, sentence = gain_of(rank, share)
        if cost and (part := share_of_restarts(rank, cost.step_ns[times.steady])):
            evidence += (
                f" {part:.0%} of that is in the steps in which the loader starts new workers."
            )
            saving_ns, sentence = gain_of(rank, share * part)
            yield Problem(share, evidence + sentence, KEEP_WORKERS, saving_ns, cost)
            continue
        worker_row = _slowest_worker_tag(rank)
        slowest, culprit = worker_row or max(subtree, key=lambda other: other.self_ns), None
        if worker_row or not tag_names.is_loader(slowest.name):
            kind = "worker tag" if worker_row else "tag in it"
            per_call = duration(slowest.self_ns / slowest.count)
            evidence += f' The slowest {kind} is "{slowest.name}", at {per_call} per call.'
            culprit = f'"{slowest.name}"'
        lines = describe_lines(rank, row)
        evidence += lines.text + citations.wait_for_device(rank)
        culprit = "that line" if lines.names_a_line else culprit
        advice = advise(rank, on_host, rank.lines.of(row), share, culprit)
        yield Problem(share, evidence + sentence, advice, saving_ns, cost)


def blocked_by_loaders_thread(rank: Rank, on_host: list[Rank]) -> Iterator[Problem]:
    """With no workers, Paddle makes batches on a thread. The wait for its GIL is in every tag."""
    host, workers = rank.host, rank.lines.workers
    if workers is None or host.cpu_ns is None or host.queue_ns is None or rank.lacks_true_times:
        return
    blocked_ns = (host.step_ns - host.cpu_ns - host.queue_ns)[rank.times.covered]
    blocked_ns = np.clip(blocked_ns - int(rank.host_slack_ns), 0, rank.times.step_ns)
    gil_share = min(workers.gil_ns / int(host.step_ns.sum()), 1)
    if (share := min(steady_share(rank, blocked_ns), gil_share)) < _MIN_GIL_SHARE:
        return
    lines = citations.where_time_goes(rank.lines.of_workers(), workers.busy_ns, "its work")
    saving_ns, sentence = gain_of(rank, share)
    yield Problem(
        share,
        f"the loader's thread holds the GIL for {gil_share:.0%} of the step, and the training "
        f"thread waits for that in whichever tag it is.{lines.text}{sentence}",
        advise(rank, on_host, [], share, "that line" if lines.names_a_line else None),
        saving_ns,
        Cost(blocked_ns, frozenset([*rank.phases, None])),
    )


def describe_lines(rank: Rank, row: Row) -> citations.Citation:
    """Return sentences on the workers' lines or, if no worker makes the batches, the tag's own."""
    own, workers = rank.lines.of(row), rank.lines.workers
    makes_batches = any(entry.in_loader for entry in own[:1])
    if workers is None and waits_for_workers(own):
        return citations.Citation()
    if workers is None or makes_batches:
        return citations.where_time_goes(own, row.total_ns, "it")
    count, kind = workers.processes or workers.threads, "worker" if workers.processes else "thread"
    who = f"{kind} is" if count == 1 else f"{count} {kind}s are"
    if workers.busy_share < MIN_BUSY_SHARE:
        lines = citations.where_time_goes(own, row.total_ns, "the wait")
    else:
        lines = citations.where_time_goes(rank.lines.of_workers(), workers.busy_ns, "that")
    busy = f" The loader's {who} busy {workers.busy_share:.0%} of the time."
    return lines._replace(text=busy + lines.text)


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
