"""Finds garbage collections and recompiles that cost much. Samples charge those to any line."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from xprof_tags.analysis.findings import citations
from xprof_tags.analysis.findings.base import (
    Cost,
    Problem,
    gain,
    gain_of,
    phase_of,
    steady_share,
)
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.pauses import Pauses
from xprof_tags.analysis.model import Ints, Mask, Recompile, intervals
from xprof_tags.analysis.model.text import cut_end, duration, join, listed, pluralize

_MIN_SHARE = 0.1
#: A compiler needs a run's first steps to learn which shapes vary.
_LEARNING_STEPS = 3
_MAX_STEPS_NAMED, _MAX_FUNCTIONS_NAMED, _REASON_WIDTH = 5, 2, 160
_FREEZE = (
    "Call gc.freeze() once the model and the data are loaded, so that collections pass over them. "
    "If the job does that already, keep fewer small objects, or raise gc.set_threshold()."
)
_WITH_MANY_RANKS = (
    " Each rank's pause holds up all the others, so with many ranks call gc.disable(), and "
    "gc.collect() on all of them in the same step."
)


def garbage_collection(rank: Rank, on_ranks: str | None) -> Iterator[Problem]:
    """`on_ranks` is from `on_which_ranks`, or None if the job has one rank."""
    pauses = rank.collections
    lost_ns = _lost_ns(rank, pauses.step_ns)
    if (share := steady_share(rank, lost_ns)) < _MIN_SHARE:
        return
    durations = (pauses.end - pauses.start) * _in_slowed_steps(rank, pauses, lost_ns)
    is_long = durations >= durations.max() / 4
    evidence = (
        f"Python's garbage collector pauses the job for {duration(int(durations.sum()))} in all. "
        f"{_long_ones(durations[is_long])}, in {_steps(rank, pauses.step[is_long])}."
    )
    line, advice = rank.lines.in_collections, _FREEZE
    if line is not None and "gc.collect(" in (line.source or ""):
        evidence += f" The job asks for them at {citations.cite_line(line)}."
        advice = (
            "Drop that call, or make it less often. gc.freeze() after loading makes it quicker."
        )
    elif line is not None:
        evidence += f" Most begin at {citations.cite_line(line)}."
    saving_ns, sentence = gain_of(rank, share)
    yield Problem(
        share,
        evidence + sentence + (on_ranks or ""),
        advice + _WITH_MANY_RANKS * (on_ranks is not None),
        saving_ns,
        Cost(lost_ns, _phases(pauses, durations)),
    )


def on_which_ranks(ranks: list[Rank]) -> str:
    """Return a sentence to append, if several ranks have long collections."""
    shares = [each.collections.step_ns.sum() / max(each.host.step_ns.sum(), 1) for each in ranks]
    least = max(shares) / 4
    affected = [each.number for each, share in zip(ranks, shares, strict=True) if share >= least]
    if len(affected) < 2:
        return ""
    which = (
        f"all {len(ranks):,} ranks" if len(affected) == len(ranks) else f"ranks {listed(affected)}"
    )
    return f" It does so on {which}."


def _long_ones(durations: Ints) -> str:
    if len(durations) == 1:
        return f"One collection takes {duration(int(durations[0]))}"
    return f"{len(durations):,} collections take {duration(float(durations.mean()))} each"


def recompiles(rank: Rank) -> Iterator[Problem]:
    pauses = rank.recompiles
    is_late = (np.arange(len(pauses.step_ns)) >= _LEARNING_STEPS) | (
        rank.host.numbers >= _LEARNING_STEPS
    )
    lost_ns = _lost_ns(rank, pauses.step_ns * is_late)
    if lost_ns.any() and not lost_ns.all():  # New code is also slow the first time that it runs.
        extra_ns = rank.times.step_ns - int(np.median(rank.times.step_ns[lost_ns == 0]))
        lost_ns = np.maximum(lost_ns, extra_ns * (lost_ns > 0))
    # Steps that keep recompiling from the start look like a warm-up, but they aren't one.
    if not lost_ns.any() or lost_ns.sum() < _MIN_SHARE / 2 * rank.times.step_ns.sum():
        return
    counts = _in_slowed_steps(rank, pauses, lost_ns, after_warm_up=False)
    by_function: dict[tuple[object, ...], list[Recompile]] = defaultdict(list)
    for each, is_counted in zip(pauses.details, counts.tolist(), strict=True):
        if is_counted and each.function is not None:
            by_function[each.function, each.file, each.line].append(each)
    if not by_function:
        return
    longest = sorted(by_function.values(), key=lambda all_of_one: -_total_ns(all_of_one))
    evidence = (
        f"the compiler works again in {_steps(rank, pauses.step[counts])}, which costs "
        f"{duration(int(lost_ns.sum()))} in all."
    )
    evidence += "".join(_describe(rank, each) for each in longest[:_MAX_FUNCTIONS_NAMED])
    if (others := len(longest) - _MAX_FUNCTIONS_NAMED) > 0:
        evidence += f" That goes for {pluralize(others, 'other function')} too."
    share = float(lost_ns.sum() / rank.times.step_ns.sum())
    yield Problem(
        share,
        evidence + gain(saving_ns := float(lost_ns.mean()), share),
        _cure(rank, longest[0][-1].reason or ""),
        saving_ns,
        Cost(lost_ns, frozenset([*rank.phases, None])),
    )


def _total_ns(found: list[Recompile]) -> int:
    return sum(each.end - each.start for each in found)


def _describe(rank: Rank, found: list[Recompile]) -> str:
    last = found[-1]
    text = f" It compiles {last.function}" + (f" ({last.file}:{last.line})" if last.file else "")
    text += " once more" if len(found) == 1 else f" {len(found):,} more times"
    start, end = intervals.merge(*np.array([each[:2] for each in found], np.int64).T)
    parts = [
        (entry, float(entry.weights[intervals.contain(start, end, entry.times)].sum()))
        for entry in rank.lines.entries
        if not entry.worker
    ]
    for entry, _ in citations.largest(parts, 2 * _total_ns(found))[:1]:
        text += f", for the call at {citations.cite_line(entry.line)}"
    if last.reason is None:
        return text + "."
    which = "The" if len(found) == 1 else "The last"
    return f"{text}. {which} reason: {cut_end(last.reason, _REASON_WIDTH).rstrip('.')}."


def _cure(rank: Rank, reason: str) -> str:
    if rank.backend == "paddle":
        return (
            "Pad the batches to a few shapes, or give to_static an input_spec with None for the "
            "sizes that vary. Pass values that change as tensors."
        )
    if "size" in reason or "stride" in reason:
        return (
            "Pad the batches to a few shapes, set drop_last=True, or compile with dynamic=True. "
            "torch._dynamo.mark_dynamic marks just one dimension."
        )
    return (
        "Keep what that guard checks the same from step to step, or pass it as a tensor. "
        "TORCH_LOGS=recompiles shows the values."
    )


def _lost_ns(rank: Rank, paused_ns: Ints) -> Ints:
    """Return what the pauses cost in each step. A device works on while the host is paused."""
    times = rank.times
    paused_ns = np.minimum(paused_ns[times.covered], times.step_ns) if rank.has_steps else paused_ns
    if rank.lacks_true_times or not paused_ns.any():
        return np.zeros_like(paused_ns)
    if rank.device is None:
        return paused_ns
    is_hardly_paused = paused_ns <= 0.05 * times.step_ns
    if is_hardly_paused.any():
        return np.clip(
            times.step_ns - int(np.median(times.step_ns[is_hardly_paused])), 0, paused_ns
        )
    return np.maximum(paused_ns - int(rank.host_slack_ns), 0)


def _in_slowed_steps(
    rank: Rank, pauses: Pauses, lost_ns: Ints, *, after_warm_up: bool = True
) -> Mask:
    """Return which pauses are in a step that they have slowed."""
    is_slowed = lost_ns > 0
    is_slowed[: rank.times.warm_up * after_warm_up] = False
    return np.isin(pauses.step, np.flatnonzero(rank.times.covered)[is_slowed])


def _steps(rank: Rank, indexes: Ints) -> str:
    numbers, indexes = rank.host.numbers, np.unique(indexes)
    if len(indexes) > _MAX_STEPS_NAMED and 10 * len(indexes) >= 9 * len(numbers):
        return "nearly every step"
    names = [rank.host.name(index) for index in indexes[:_MAX_STEPS_NAMED].tolist()]
    names += [f"{len(indexes) - len(names):,} more"] * (len(indexes) > len(names))
    return f"step {names[0]}" if len(indexes) == 1 else f"steps {join(names)}"


def _phases(pauses: Pauses, durations: Ints) -> frozenset[Row | None]:
    phase_ns: Counter[Row | None] = Counter()
    for row, pause_ns in zip(pauses.rows, durations.tolist(), strict=True):
        phase_ns[phase_of(row)] += pause_ns
    return frozenset(row for row, part_ns in phase_ns.items() if 10 * part_ns >= durations.sum())
