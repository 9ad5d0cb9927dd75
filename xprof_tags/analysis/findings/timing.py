"""Findings about where the step's time goes. They use device time where there is any."""

from __future__ import annotations

from collections.abc import Iterator

from xprof_tags.analysis.findings import citations
from xprof_tags.analysis.findings.base import (
    Cost,
    Problem,
    describe_share,
    gain,
    gain_of,
    steady_share,
)
from xprof_tags.analysis.measure import Rank
from xprof_tags.analysis.measure.slow_steps import MIN_COST_NS
from xprof_tags.analysis.model import Place, tag_names
from xprof_tags.analysis.model.text import duration, join, percent, quoted

_MAX_TAGS_NAMED = 3


def untagged_time(rank: Rank) -> Iterator[Problem]:
    if rank.lacks_true_times or not rank.has_steps:
        return
    times = rank.times
    if (share := steady_share(rank, times.untagged_ns)) >= 0.25:
        per_step = duration(float(times.untagged_ns[times.steady].mean()))
        # The host's wait for the device is no part of the untagged time on the device.
        entries = [each for each in rank.lines.of(None) if not each.waits_for_device]
        whole_ns = times.untagged_ns.mean() * len(rank.host.numbers)
        lines = citations.where_time_goes(entries, whole_ns, "it", with_caller=True)
        advice = (
            "Tag the rest of the loop. The usual causes are logging and fetching the batch, which "
            "prof.steps(loader) tags."
        )
        if lines.names_a_line:
            advice = citations.CURE_FOR_A_LINE
        if wait := citations.wait_for_device(rank):
            advice += (
                " Read results from the device only every few steps, so that the rest overlaps."
            )
        saving_ns, sentence = gain_of(rank, share)
        yield Problem(
            share,
            f"{describe_share(rank, share)} ({per_step}) is outside all tags.{lines.text}{wait}"
            + sentence,
            advice,
            saving_ns,
            Cost(times.untagged_ns, frozenset([None])),
        )


def warm_up(rank: Rank) -> Iterator[Problem]:
    step_ns, step_numbers = rank.times.step_ns, rank.times.numbers
    count = rank.times.warm_up
    if not count or rank.is_sample:  # A sample would overstate its share.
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
            f"{duration(int(step_ns[:count].max()))}. A typical step takes {duration(median)}. "
            f"That is {percent(excess_share)} of the steps' time.",
            f"Exclude the warm-up with --steps {step_numbers[count]}:{step_numbers.max() + 1}.",
        )


def outside_steps(rank: Rank) -> Iterator[Problem]:
    """Find much time that is in no step. After a window's last step, only tags count."""
    if rank.lacks_true_times or not rank.has_steps:
        return
    outside_ns = rank.outside.total_ns
    share = rank.outside.share(outside_ns)
    if share < 0.2 or outside_ns < MIN_COST_NS * rank.host.count:
        return
    tops = [row for row in rank.rows_in(Place.OUTSIDE_STEPS) if row.parent is None]
    parts = [*((row, row.outside_ns) for row in tops), (None, rank.outside.untagged_ns)]
    largest = sorted(parts, key=lambda part: -part[1])[:_MAX_TAGS_NAMED]
    places = [
        f"{duration(part_ns)} " + (f"in {quoted(row.name)}" if row else "in no tag")
        for row, part_ns in largest
        if part_ns >= 0.1 * outside_ns or row is largest[0][0]
    ]
    row, lines = largest[0][0], rank.lines.of(largest[0][0], is_outside=True)
    subject = quoted(row.name) if row else "the untagged part"
    whole_ns = row.total_ns if row else int(rank.outside.of(None).sum())
    cited = citations.where_time_goes(lines, whole_ns, subject, with_caller=True)
    if row is None and cited.names_a_line:
        advice = citations.CURE_FOR_A_LINE
    elif row is None:
        advice = "Tag the code that runs between steps, such as evaluation and checkpoints."
    elif tag_names.is_loader(row.name):
        advice = "Keep the loader's workers between epochs, or speed up or cache what it prepares."
    else:
        advice = f"Run {quoted(row.name)} less often, shorten it, or move it to the background."
    saving_ns = outside_ns / rank.host.count
    yield Problem(
        share,
        f"{percent(share)} of the time is outside the steps, with {join(places)}.{cited.text}"
        + gain(saving_ns, share),
        advice,
        saving_ns,
    )
