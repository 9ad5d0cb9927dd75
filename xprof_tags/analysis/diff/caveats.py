"""Warnings about what a diff could not compare."""

from __future__ import annotations

from xprof_tags.analysis.diff import verdicts
from xprof_tags.analysis.diff.estimates import MIN_STEPS
from xprof_tags.analysis.diff.pairing import RankPair
from xprof_tags.analysis.report import Data, errors
from xprof_tags.analysis.summary import Summary
from xprof_tags.analysis.text import describe_error, pluralize

_MAX_LISTED = 10


def of_runs(before: Summary, after: Summary, ranks: list[RankPair]) -> list[str]:
    """Return the runs' own warnings, and those about how they differ."""
    warnings = list(dict.fromkeys(before.trace.warnings + after.trace.warnings))
    warnings += _clock_warnings(ranks)
    for ordinal, run in (("first", before), ("second", after)):
        warnings += [f"In the {ordinal} run: {describe_error(error)}" for error in errors(run)[:1]]
    only_first = [str(old.number) for old, new in ranks if old and not new]
    only_second = [str(new.number) for old, new in ranks if new and not old]
    for ordinal, numbers in (("first", only_first), ("second", only_second)):
        if numbers:
            warnings.append(
                f"Only the {ordinal} run has rank {_listed(numbers)}, which was not compared."
            )
    return warnings


def of_verdicts(steps: list[Data], tags: list[Data]) -> list[str]:
    """Return the reasons for the verdicts that are missing."""
    if reason := why_nothing_was_judged(steps):
        return [reason]
    warnings = []
    if short_ranks := [str(step["rank"]) for step in steps if not has_enough_steps(step)]:
        warnings.append(
            f"Rank {_listed(short_ranks)} has too few steps. A verdict needs {MIN_STEPS}."
        )
    if tags and all(tag["verdict"] in ("added", "removed") for tag in tags):
        warnings.append("The runs have no tag in common, so only the whole step was compared.")
    if rare_names := [tag["name"] for tag in tags if tag["doubt"] == verdicts.DOUBT_TOO_RARE]:
        warnings.append(
            f"These tags ran in too few steps for a verdict: {_listed(rare_names)}. "
            "Widen the window."
        )
    doubted = ["the step"] if any(step["doubt"] == verdicts.DOUBT_MACHINE for step in steps) else []
    if tag_count := sum(tag["doubt"] == verdicts.DOUBT_MACHINE for tag in tags):
        doubted.append(pluralize(tag_count, "tag"))
    if doubted:
        warnings.append(
            "The machine may have been slower or busy in one run, so there is no verdict on "
            f"{' and '.join(doubted)}. Repeat the runs on a quiet machine."
        )
    return warnings


def has_enough_steps(step: Data) -> bool:
    return bool(min(step["before_count"], step["after_count"]) >= MIN_STEPS)


def why_nothing_was_judged(steps: list[Data]) -> str | None:
    """Return the reason if no rank's step could be tested, or else None."""
    if not steps:
        return "The runs have no rank in common, so nothing was compared."
    if any(map(has_enough_steps, steps)):
        return None
    step = max(steps, key=lambda step: min(step["before_count"], step["after_count"]))
    return (
        f"The first run has {pluralize(step['before_count'], 'step')} and the second has "
        f"{step['after_count']:,}, but a verdict needs {MIN_STEPS} in each. Widen the window, or "
        "use --step-tag to name a range that marks the steps."
    )


def _clock_warnings(ranks: list[RankPair]) -> list[str]:
    """Warn if one run's device times go unused, and its host times may be waits."""
    for first, second in ranks:
        if first is None or second is None or (first.device is None) == (second.device is None):
            continue
        ordinal, timed = ("first", first) if first.device else ("second", second)
        if timed.host_times_mislead:
            return [
                f"Only the {ordinal} run has device times, so host times are compared, and a tag "
                "may only be waiting for another's work. Record both runs in the same way."
            ]
    return []


def _listed(items: list[str]) -> str:
    distinct = list(dict.fromkeys(items))
    return ", ".join(distinct[:_MAX_LISTED]) + (", ..." if len(distinct) > _MAX_LISTED else "")
