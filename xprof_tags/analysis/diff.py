"""Compares two runs tag by tag. docs/reports.md explains the rules behind the verdicts."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from xprof_tags.analysis.rank import Rank, StepTimes
from xprof_tags.analysis.report import SCHEMA, Data, errors, row_identity
from xprof_tags.analysis.rows import Row
from xprof_tags.analysis.summary import Summary
from xprof_tags.analysis.text import describe_error, pluralize
from xprof_tags.analysis.tree import RowKey

if TYPE_CHECKING:
    from xprof_tags.analysis.model import Ints

#: With fewer steps than this, the median has no 95% confidence interval.
MIN_STEPS = 6
#: The smallest relative change that counts, unless `--fail-slower` asks for a smaller one.
TOLERANCE = 0.1
#: A change must also reach this time, and this share of the step.
_MIN_CHANGE_NS = 100_000
_MIN_CHANGE_OF_STEP = 0.01
#: The values of a tag's `doubt`, which says why its verdict is inconclusive.
_DOUBT_MACHINE = "the machine was slower or busy"
_DOUBT_TOO_RARE = "it ran in too few steps"


class _TagInRun(NamedTuple):
    """A tag's row in one of the two runs, and the rank that it belongs to."""

    rank: Rank
    row: Row

    def times(self, on_device: bool) -> StepTimes:
        return self.rank.times if on_device else self.rank.host


def compare(before: Summary, after: Summary, tolerance: float = TOLERANCE) -> Data:
    """Return the data that `xprof-tags diff --format json` prints."""
    before_tags, after_tags = _tags_by_key(before), _tags_by_key(after)
    position = {key: index for index, key in enumerate({**after_tags, **before_tags})}

    def tree_order(key: RowKey) -> tuple[int, bool, list[int]]:
        prefixes = (key.path[: depth + 1] for depth in range(len(key.path)))
        ancestors = [position[RowKey(key.rank, key.worker, path)] for path in prefixes]
        return key.rank, key.worker, ancestors

    untimed_ranks = {
        rank.number for run in (before, after) for rank in run.ranks if rank.device is None
    }
    tags = [
        _compare_tag(
            before_tags.get(key), after_tags.get(key), tolerance, key.rank not in untimed_ranks
        )
        for key in sorted(position, key=tree_order)
    ]
    warnings = list(dict.fromkeys(before.trace.warnings + after.trace.warnings))
    warnings += _clock_warnings(before, after)
    for ordinal, run in (("first", before), ("second", after)):
        warnings += [f"In the {ordinal} run: {describe_error(error)}" for error in errors(run)[:1]]
        on_device = any(tag["clock"] == "device" for tag in tags)
        step_count = max(
            (len((rank.times if on_device else rank.host).numbers) for rank in run.ranks), default=0
        )
        if step_count < MIN_STEPS:
            warnings.append(
                f"The {ordinal} run has {pluralize(step_count, 'step')}, but a verdict needs "
                f"{MIN_STEPS}. Widen the window, or use --step-tag to name a range that marks "
                "the steps."
            )
    if not before_tags.keys() & after_tags.keys():
        warnings.append("The runs have no tag in common on any rank, so nothing was compared.")
    if rare_names := [tag["name"] for tag in tags if tag["doubt"] == _DOUBT_TOO_RARE]:
        warnings.append(
            f"These tags ran in too few steps for a verdict: {', '.join(rare_names[:10])}. "
            "Widen the window."
        )
    if doubted_count := sum(tag["doubt"] == _DOUBT_MACHINE for tag in tags):
        warnings.append(
            f"The machine was slower or busy in one run, which may explain the change in "
            f"{pluralize(doubted_count, 'tag')}. Repeat that run on a quiet machine."
        )
    return {"schema": SCHEMA, "tags": tags, "warnings": warnings}


def _clock_warnings(before: Summary, after: Summary) -> list[str]:
    """Warn if one run's device times go unused, and its host times may be waits."""
    after_ranks = {rank.number: rank for rank in after.ranks}
    for first in before.ranks:
        second = after_ranks.get(first.number)
        if second is None or (first.device is None) == (second.device is None):
            continue
        ordinal, timed = ("first", first) if first.device else ("second", second)
        if timed.host_times_mislead:
            return [
                f"Only the {ordinal} run has device times, so host times are compared, and a tag "
                "may only be waiting for another's work. Record both runs in the same way."
            ]
    return []


def _tags_by_key(run: Summary) -> dict[RowKey, _TagInRun]:
    return {row.key: _TagInRun(rank, row) for rank in run.ranks for row in rank.rows}


def _compare_tag(
    before: _TagInRun | None, after: _TagInRun | None, tolerance: float, runs_have_device_time: bool
) -> Data:
    on_device = runs_have_device_time and all(
        tag.row.device_ns is not None for tag in (before, after) if tag
    )
    before_times, after_times = _sorted_step_times(before, after, on_device)
    before_ns, after_ns = _median(before_times), _median(after_times)
    host_ns = [before_ns, after_ns]
    if on_device:
        host_ns = list(map(_median, _sorted_step_times(before, after, on_device=False)))
    doubt = None
    if before is None:
        verdict = "added"
    elif after is None:
        verdict = "removed"
    elif min(len(before_times), len(after_times)) < MIN_STEPS:
        verdict = "inconclusive"
        if min(len(tag.times(on_device).numbers) for tag in (before, after)) >= MIN_STEPS:
            doubt = _DOUBT_TOO_RARE
    else:
        median_step_ns = float(np.median(before.times(on_device).step_ns))
        min_change_ns = max(_MIN_CHANGE_NS, _MIN_CHANGE_OF_STEP * median_step_ns)
        verdict = _verdict(before_times, after_times, tolerance, min_change_ns)
        if verdict in ("slower", "faster"):
            fast, slow = (before, after) if verdict == "slower" else (after, before)
            fast_ns, slow_ns = sorted((before_ns or 0, after_ns or 0))
            machine_could_explain = slow_ns <= fast_ns * _max_machine_ratio(fast.rank, slow.rank)
            if on_device:
                # A slow host adds only idle time, and no more than it spends in the tag.
                slow_host_ns = host_ns[slow is after] or 0
                machine_could_explain &= 2 * slow_host_ns >= slow_ns - fast_ns
            if machine_could_explain and not _other_phases_unchanged(
                fast, slow, on_device, min_change_ns
            ):
                verdict, doubt = "inconclusive", _DOUBT_MACHINE
    present = after or before
    assert present is not None
    return {
        **row_identity(present.row),
        "before_ns": before_ns,
        "after_ns": after_ns,
        "clock": "device" if on_device else "host",
        "before_host_ns": host_ns[0],
        "after_host_ns": host_ns[1],
        "ratio": after_ns / before_ns if before_ns and after_ns is not None else None,
        "verdict": verdict,
        "doubt": doubt,
        "before_operators": _operators_per_step(before),
        "after_operators": _operators_per_step(after),
    }


def _median(times: Ints) -> float | None:
    return float(np.median(times)) if len(times) else None


def _sorted_step_times(
    before: _TagInRun | None, after: _TagInRun | None, on_device: bool
) -> list[Ints]:
    """Return the tag's time in each step of both runs, sorted."""
    runs = []
    for tag in (before, after):
        if tag is None or not tag.rank.has_steps:
            runs.append((np.zeros(0, np.int64), np.zeros(0, bool)))
            continue
        # A tag that ran may still have no device time, so the host's says whether it did.
        host_ns, times = tag.rank.host.of(tag.row), tag.times(on_device)
        runs.append((times.of(tag.row) if on_device else host_ns, host_ns[times.covered] > 0))
    if all(2 * np.count_nonzero(ran) <= len(ran) for _, ran in runs):
        # The tag runs in at most half of the steps, as an optimizer does with gradient
        # accumulation. Its median over all steps would mean nothing, so use only those steps.
        return [np.sort(step_ns[ran] if ran.any() else step_ns) for step_ns, ran in runs]
    return [np.sort(step_ns) for step_ns, _ in runs]


def _operators_per_step(tag: _TagInRun | None) -> list[Data]:
    if tag is None:
        return []
    step_count = max(len(tag.rank.host.numbers), 1)
    return [
        {"name": operator.name, "step_ns": operator.total_ns / step_count}
        for operator in tag.row.operators
    ]


def _verdict(before: Ints, after: Ints, tolerance: float, min_change_ns: float) -> str:
    if _is_slower(before, after, tolerance, min_change_ns):
        return "slower"
    if _is_slower(after, before, tolerance, min_change_ns):
        return "faster"
    low, high = sorted((float(np.median(before)), float(np.median(after))))
    return "same" if high - low < max(low * tolerance, min_change_ns) else "inconclusive"


def _is_slower(old: Ints, new: Ints, tolerance: float, min_change_ns: float) -> bool:
    """Return whether the `new` times are clearly above the `old` ones. Both are sorted."""
    # The 10th percentile must rise as well as the median, because other work on the machine
    # lengthens some steps but leaves the fastest ones alone.
    for fraction in (0.1, 0.5):
        old_ns, new_ns = np.quantile(old, fraction), np.quantile(new, fraction)
        if new_ns - old_ns < max(old_ns * tolerance, min_change_ns):
            return False
    new_lower_bound = min(new[_count_below_interval(len(new))], np.quantile(new, 0.1))
    old_upper_bound = old[-1 - _count_below_interval(len(old))]
    return bool(new_lower_bound > old_upper_bound)


def _count_below_interval(sample_size: int) -> int:
    """Count the values below the 95% confidence interval of their median, by the sign test."""
    return max(0, math.floor((sample_size - 1.96 * math.sqrt(sample_size) - 1) / 2))


def _max_machine_ratio(fast: Rank, slow: Rank) -> float:
    """Return the largest slowdown that the state of the machine alone could explain."""
    fast_machine = fast.trainers[0].timeline.process.machine
    slow_machine = slow.trainers[0].timeline.process.machine
    if fast_machine is None or slow_machine is None:
        return 1
    if slow_machine.cores_used < 0.25:
        return 1  # A busy machine does not slow down a job that mostly waits.
    if slow_machine.preemptions_per_s >= 120 * slow_machine.cores_used:
        return math.inf  # Preempted threads that spin-wait for each other can be any amount slower.
    slowdown = slow_machine.probe_ns / max(fast_machine.probe_ns, 1)
    return 1.5 * slowdown if slowdown >= 1.08 else 1


def _other_phases_unchanged(
    fast: _TagInRun, slow: _TagInRun, on_device: bool, min_time_ns: float
) -> bool:
    """Return whether the step's other phases kept their time, which rules out the machine."""
    ratios = []
    for phase in fast.rank.rows:
        path = phase.key.path
        if not phase.is_phase or path == fast.row.key.path[: len(path)]:
            continue
        fast_ns, slow_phase = fast.times(on_device).quartiles(phase)[0], slow.rank.row_at(path)
        if slow_phase and fast_ns >= min_time_ns:
            ratios.append(slow.times(on_device).quartiles(slow_phase)[0] / fast_ns)
    return bool(ratios) and bool(np.median(np.abs(np.log(np.maximum(ratios, 1e-9)))) < 0.03)


def paths_slower_than(diff: Data, threshold: float) -> list[str]:
    """Return the paths of the tags that are slower by more than the fraction `threshold`."""
    paths = [
        "/".join(tag["path"])
        for tag in diff["tags"]
        if tag["verdict"] == "slower" and (tag["ratio"] is None or tag["ratio"] > 1 + threshold)
    ]
    return list(dict.fromkeys(paths))  # Several ranks may have the same path.
