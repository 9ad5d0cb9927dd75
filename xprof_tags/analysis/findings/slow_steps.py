"""What the rules about slow steps share: which tags and lines grew in them."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from xprof_tags.analysis.findings import blame, citations, data
from xprof_tags.analysis.findings.base import Cost, phase_of, with_warm_up
from xprof_tags.analysis.findings.blame import Suspicion
from xprof_tags.analysis.findings.citations import Citation
from xprof_tags.analysis.measure import Rank, Row
from xprof_tags.analysis.measure.lines import MIN_LINE_SAMPLES
from xprof_tags.analysis.model import Floats, Ints, Mask, tag_names
from xprof_tags.analysis.model.text import duration, join, quoted

_MAX_TAGS_NAMED = 3
#: From this share of the slow steps, their wait for a CPU is worth a mention.
_NOTABLE_WAIT_SHARE = 0.2


class Growth(NamedTuple):
    """How much longer a tag takes in the slow steps. With no row, it is the untagged time."""

    row: Row | None
    extra_ns: float


def mention_busy_machine(rank: Rank, is_slow: Mask) -> str:
    """Return a sentence to append if the slow steps spent much time waiting for a CPU.

    That wait may not be all that a busy machine costs: threads spin for one that has no CPU.
    """
    steady = rank.times.steady
    waited_ns, step_ns = rank.times.waited_ns[steady][is_slow], rank.times.step_ns[steady][is_slow]
    if (share := waited_ns.sum() / step_ns.sum()) < _NOTABLE_WAIT_SHARE:
        return ""
    return (
        " A busy machine may be the cause: the training thread waits for a CPU for "
        f"{share:.0%} of those steps."
    )


def _extra_ns(rank: Rank, is_slow: Mask, is_usual: Mask, per_step: Floats | Ints) -> float:
    steady = per_step[rank.times.steady]
    return float(steady[is_slow].mean() - steady[is_usual].mean())


def what_grew(rank: Rank, is_slow: Mask, is_usual: Mask) -> list[Growth]:
    """Return the tags that explain the slow steps' extra time, as deep as one child explains it."""
    times, extra_ns = rank.times, partial(_extra_ns, rank, is_slow, is_usual)
    least_ns = 0.15 * extra_ns(times.step_ns)
    least_share = least_ns * is_slow.sum() / times.step_ns.sum()
    large_rows = [row for row in rank.rows if (times.share(row) or 0) >= least_share]
    parts = [Growth(row, extra_ns(times.of(row))) for row in large_rows if row.is_phase]
    parts.append(Growth(None, extra_ns(times.untagged_ns)))
    causes = []
    for cause in sorted(parts, key=lambda part: -part.extra_ns)[:_MAX_TAGS_NAMED]:
        if cause.extra_ns < least_ns:
            break
        for row in large_rows:  # Parents come first, so one pass reaches the deepest.
            if cause.row and row.parent is cause.row:
                child = Growth(row, extra_ns(times.of(row)))
                cause = child if child.extra_ns >= 0.7 * cause.extra_ns else cause
        causes.append(cause)
    return causes


def describe(causes: list[Growth], suspicion: Suspicion, others: list[Rank]) -> str:
    if not causes:
        return "The extra time is spread over many tags."
    places = [
        (f"in {quoted(*row.path)}" if row else "outside all tags") + f" (+{duration(extra_ns)})"
        for row, extra_ns in causes
    ]
    may_wait = others and suspicion <= Suspicion.MAY_WAIT
    return f"The extra time is {join(places)}" + (
        ", where it may be waiting for another rank." if may_wait else "."
    )


def cite_lines(rank: Rank, is_slow: Mask, is_usual: Mask) -> Citation:
    """Name the lines that the slow steps have and the others don't."""
    covered, extra_ns = rank.times.covered, partial(_extra_ns, rank, is_slow, is_usual)
    # A wait for the device grows with whatever the device does, and so names no cause.
    entries = [each for each in rank.lines.entries if not (each.worker or each.waits_for_device)]
    parts = [(each, extra_ns(each.per_step_ns(len(covered))[covered])) for each in entries]
    whole_ns = extra_ns(rank.times.step_ns)
    cited = [
        entry
        for entry, share in citations.largest(parts, whole_ns)
        if share * whole_ns * is_slow.sum() >= MIN_LINE_SAMPLES * entry.weights.mean()
    ]
    if not cited:
        return Citation()
    if (
        (row := cited[0].row)
        and tag_names.is_loader(row.name)
        and rank.lines.workers
        and not cited[0].in_loader
    ):
        # The loop's line only waits, and a worker's line may have run several steps earlier.
        return Citation(data.describe_lines(rank, row).text)
    places = [citations.cite(entry, with_caller=True) for entry in cited]
    return Citation(f" It is at {join(places, 'and at')}.", names_a_line=True)


def cost_of(rank: Rank, extra_ns: Ints, causes: list[Growth], others: list[Rank]) -> Cost:
    """`extra_ns` is for the steps after the warm-up."""
    phases = frozenset(phase_of(cause.row) for cause in causes) or None
    may_wait = bool(others) and any(
        blame.suspicion(cause.row, others) <= Suspicion.MAY_WAIT for cause in causes
    )
    return Cost(with_warm_up(rank, extra_ns), phases, may_wait)


def suspicion_of(causes: list[Growth], others: list[Rank]) -> Suspicion:
    return blame.suspicion(causes[0].row, others) if causes else Suspicion.WAITS
