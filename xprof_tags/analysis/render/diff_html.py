"""Writes a comparison as one self-contained HTML page, in the style of the report's."""

from __future__ import annotations

from typing import NamedTuple, TextIO

from xprof_tags.analysis.diff import pairing
from xprof_tags.analysis.diff.comparison import Comparison, PassChange
from xprof_tags.analysis.measure import Pass, Rank, Report
from xprof_tags.analysis.render import charts, diff_text, templates

_MAX_TAGS = 1000


class PassView(NamedTuple):
    change: PassChange
    #: The rank that the answer is about, as `before` and `after`, if its steps can be drawn.
    sides: dict[str, Rank]


def render(comparison: Comparison, before: Report, after: Report, out: TextIO) -> None:
    pairs = pairing.pair_passes(before.passes, after.passes)
    views = [
        PassView(change, _sides(change, *pair))
        for change, pair in zip(comparison.passes, pairs, strict=True)
    ]
    content = templates.fill(
        "diff",
        runs={"before": before, "after": after},
        views=views,
        warnings=comparison.warnings,
        colors=charts.Colors(rank for view in views for rank in view.sides.values()),
        max_tags=_MAX_TAGS // len(views),
        charts=charts,
        diff_text=diff_text,
    )
    out.write(templates.page("xprof-tags diff", content))


def _sides(change: PassChange, before: Pass | None, after: Pass | None) -> dict[str, Rank]:
    if not (before and after and (step := change.step)):
        return {}
    sides = {
        "before": next(rank for rank in before.ranks if rank.number == step.before_rank),
        "after": next(rank for rank in after.ranks if rank.number == step.rank),
    }
    # Charts are of device time where there is any, which only one of the runs may have.
    can_be_drawn = all(rank.has_steps and rank.times.clock == step.clock for rank in sides.values())
    return sides if can_be_drawn else {}
