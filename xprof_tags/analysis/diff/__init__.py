"""Compares two reports, pass by pass: the step, the time outside the steps, and each tag.

`pairing` decides what is compared with what, and `samples` which steps count. `machine` says what
the machine explains, `verdicts` judges the rest, and `gate` turns the verdicts into an exit code.
"""

from __future__ import annotations

from collections.abc import Iterator

from xprof_tags.analysis.diff import changes, long_runs, machine, pairing
from xprof_tags.analysis.diff.comparison import Comparison, Doubt, PassChange
from xprof_tags.analysis.diff.estimates import MIN_STEPS
from xprof_tags.analysis.diff.pairing import RankPair
from xprof_tags.analysis.diff.verdicts import MIN_CHANGE_OF_STEP, Rules
from xprof_tags.analysis.measure import Report
from xprof_tags.analysis.model.text import listed, pluralize

#: The smallest relative change that counts, unless `--fail-slower` asks for a smaller one.
TOLERANCE = 0.1
#: How often chance alone may make some rank's step, or some tag, look slower.
_STEP_ERROR_RATE, _TAG_ERROR_RATE = 0.004, 0.002


def compare(before: Report, after: Report, tolerance: float = TOLERANCE) -> Comparison:
    samples = long_runs.Samples()
    pass_pairs = pairing.pair_passes(samples.passes_of(before), samples.passes_of(after))
    rank_pairs = [
        pairing.pair_ranks(old.ranks if old else [], new.ranks if new else [])
        for old, new in pass_pairs
    ]
    paired = [pair for pairs in rank_pairs for pair in pairs if all(pair)]
    tag_count = max(_count_large_tags(before), _count_large_tags(after), 1)
    rules = Rules(tolerance, _STEP_ERROR_RATE / max(len(paired), 1), _TAG_ERROR_RATE / tag_count)
    passes, unjudged = [], [*before.missing, *after.missing]
    warnings = [*before.warnings, *after.warnings, *_clock_warning(paired)]
    for ordinal, report in (("first", before), ("second", after)):
        warnings += [f"In the {ordinal} run: {each.describe()}" for each in report.failures[:1]]
    for (old, new), pairs in zip(pass_pairs, rank_pairs, strict=True):
        name = (new and new.name) or (old and old.name) or None
        doubts = {pair: doubt for pair in pairs if (doubt := samples.doubt(pair, tolerance))}
        unjudged += list(doubts.values())[:1]
        passes.append(
            _compare_pass(name, [pair for pair in pairs if pair not in doubts], rules, samples)
        )
        if old and new:
            unjudged += _unpaired_ranks(pairs)
        else:
            ordinal = "second" if new else "first"
            unjudged.append(f"Only the {ordinal} run has the {name}, which were not compared.")
    if not paired:
        unjudged.append("The runs have no rank in common, so nothing was compared.")
    unjudged += _reasons_for_no_verdict(passes)
    warnings += [*unjudged, *_missing_verdicts(passes)]
    return Comparison(passes, list(dict.fromkeys(warnings)), list(dict.fromkeys(unjudged)))


def _compare_pass(
    name: str | None, pairs: list[RankPair], rules: Rules, samples: long_runs.Samples
) -> PassChange:
    comparisons = {
        RankPair(old, new): changes.RankComparison(old, new, rules)
        for old, new in pairs
        if old and new
    }
    judges = [each.judge for each in comparisons.values() if each.judge.has_enough_steps]
    for machines in zip(*(judge.machines for judge in judges), strict=True):
        machine.share_among_ranks(machines)
    tags = []
    for pair in pairs:
        on_device = all(rank.device for rank in pair if rank)
        for old, new in pairing.pair_rows(pair):
            if not samples.can_compare(pair, old, new):
                continue
            if old and new:
                tags.append(comparisons[pair].tag(old, new))
            elif (row := old or new) and (rank := pair.before if old else pair.after):
                tags.append(changes.unpaired(rank, row, is_added=not old, on_device=on_device))
    return PassChange(name, [each.step() for each in comparisons.values()], tags)


def _count_large_tags(report: Report) -> int:
    """Count the tags that are large enough to get a verdict other than `same`."""
    return sum(
        row.share is None
        or max(row.share, row.device_share or 0) >= MIN_CHANGE_OF_STEP
        or row.outside_ns > 0
        for each in report.passes
        for rank in each.ranks
        for row in rank.rows
    )


def _unpaired_ranks(pairs: list[RankPair]) -> Iterator[str]:
    only_first = [str(old.number) for old, new in pairs if old and not new]
    only_second = [str(new.number) for old, new in pairs if new and not old]
    for ordinal, numbers in (("first", only_first), ("second", only_second)):
        if numbers:
            yield f"Only the {ordinal} run has rank {listed(numbers)}, which was not compared."


def _reasons_for_no_verdict(passes: list[PassChange]) -> Iterator[str]:
    steps = [step for each in passes for step in each.steps]
    if any(step.has_erratic_baseline for step in steps):
        yield (
            "The first run's threads competed with other programs for the CPUs, which can hide any "
            "slowdown. Repeat it on a quiet machine."
        )
    short = [step for step in steps if not step.has_enough_steps]
    if len(short) < len(steps):  # A pass that is short in both runs still has its `loop_ratio`.
        short = [
            step
            for step in short
            if max(step.before.step_count, step.after.step_count) >= MIN_STEPS
        ]
    for step in short[:1]:
        steps_before = pluralize(step.before.step_count, "step")
        yield (
            f"On rank {step.rank}, the first run has {steps_before} and "
            f"the second has {step.after.step_count:,}, but a verdict needs {MIN_STEPS} in each. "
            "Widen the window, or use --step-tag to name a range that marks the steps."
        )


def _missing_verdicts(passes: list[PassChange]) -> Iterator[str]:
    steps = [step for each in passes for step in each.steps]
    tags = [tag for each in passes for tag in each.tags]
    if not any(step.has_enough_steps for step in steps):
        return
    for each in passes:
        if short := [str(step.rank) for step in each.steps if not step.has_enough_steps]:
            of_pass = f" among the {each.name}" if each.name else ""
            yield f"Rank {listed(short)} has too few steps{of_pass}. A verdict needs {MIN_STEPS}."
    if tags and all(tag.verdict.word in ("added", "removed") for tag in tags):
        yield "The runs have no tag in common, so only the whole step was compared."
    if rare := [tag.name for tag in tags if tag.verdict.doubt == Doubt.TOO_RARE]:
        yield f"These tags ran in too few steps for a verdict: {listed(rare)}. Widen the window."
    doubted = ["the step"] * any(step.verdict.doubt == Doubt.MACHINE for step in steps)
    if count := sum(tag.verdict.doubt == Doubt.MACHINE for tag in tags):
        doubted.append(pluralize(count, "tag"))
    if doubted:
        yield (
            "The machine may have been slower or busy in one run, so there is no verdict on "
            f"{' and '.join(doubted)}. Repeat the runs on a quiet machine."
        )


def _clock_warning(pairs: list[RankPair]) -> Iterator[str]:
    """Warn if one run's device times go unused, and its host times may be waits."""
    for first, second in pairs:
        if first and second and (first.device is None) != (second.device is None):
            ordinal, timed = ("first", first) if first.device else ("second", second)
            if timed.host_times_mislead:
                yield (
                    f"Only the {ordinal} run has device times, so host times are compared, and a "
                    "tag may only be waiting for another's work. Record both runs in the same way."
                )
