"""`--fail-slower`: passes only what has been judged."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xprof_tags.analysis.diff.comparison import Comparison, Doubt, PassChange, StepChange, Verdict
from xprof_tags.analysis.model.text import duration, listed

_REASONS = {
    None: "no part of it is clearly slower. Record more steps",
    Doubt.MACHINE: "the machine may explain that. Repeat the runs on a quiet machine",
    Doubt.LONG_STEPS: "a few long steps may be accidents. Record more steps",
    Doubt.TOO_RARE: "it ran too seldom to tell. Record more steps",
    Doubt.HOST_TIMES: "the host may have waited for the device there. Set XPROF_TAGS_SYNC=1",
}


class Outcome(NamedTuple):
    #: 1 if something is slower by more than the limit, 2 if that can't be ruled out, and else 0.
    exit_code: int
    messages: list[str]


def apply(comparison: Comparison, threshold: float) -> Outcome:
    limit = f"more than {threshold * 100:g}%"
    failures: dict[str, str] = {}
    doubts: dict[str, str] = {}
    paths = []
    for each in comparison.passes:
        for step in sorted(each.steps, key=lambda step: step.importance, reverse=True):
            for subject, verdict, change in _subjects(each, step):
                if verdict.net_ratio <= 1 + threshold:
                    continue
                where = f"{subject} on rank {step.rank}" if len(each.steps) > 1 else subject
                if verdict.word == "slower":
                    failures.setdefault(subject, f"{where} is slower by {limit}: {change}.")
                else:
                    reason = _REASONS[verdict.doubt]
                    doubts.setdefault(
                        subject, f"{where} is longer by {limit} ({change}), but {reason}."
                    )
        slower = [tag for tag in each.tags if tag.verdict.word == "slower"]
        paths += ["/".join(tag.path) for tag in slower if tag.verdict.net_ratio > 1 + threshold]
    messages = list(failures.values())
    if paths:
        messages.append(f"These tags are slower by {limit}: {listed(paths)}")
    if messages:
        return Outcome(1, messages)
    reasons = [*comparison.unjudged, *doubts.values()]
    messages = [f"--fail-slower can't decide. {reason}" for reason in reasons]
    return Outcome(2 if messages else 0, messages)


def _subjects(loop: PassChange, step: StepChange) -> Iterator[tuple[str, Verdict, str]]:
    of_pass = f" (among the {loop.name})" if loop.name else ""
    change = f"from {duration(step.before.mean_ns)} to {duration(step.after.mean_ns)}"
    change += " for the same work" * (step.work is not None)
    if (step.ratio or np.inf) < step.verdict.net_ratio / 1.05:
        change += ", where the first includes a warm-up or waits for a CPU"
    yield f"The mean step{of_pass}", step.verdict, change
    change = f"from {duration(step.before.outside_ns)} to {duration(step.after.outside_ns)} a step"
    yield f"The loop{of_pass}", step.outside, f"its time outside the steps goes {change}"
    if step.verdict.net_ratio < step.loop_ratio > step.outside.net_ratio:
        doubt = step.verdict.doubt or (None if step.has_enough_steps else Doubt.TOO_RARE)
        whole = Verdict("inconclusive", doubt, step.loop_ratio)
        yield f"All of the loop's time{of_pass}", whole, f"by {step.loop_ratio - 1:.0%}"
