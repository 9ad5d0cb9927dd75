"""Writes the report as one self-contained HTML page, which loads nothing else."""

from __future__ import annotations

import secrets
from dataclasses import dataclass
from typing import TextIO

from xprof_tags.analysis import findings
from xprof_tags.analysis.findings import Finding
from xprof_tags.analysis.measure import LineTime, Pass, Rank, Report
from xprof_tags.analysis.model import kernel_names
from xprof_tags.analysis.model.text import join
from xprof_tags.analysis.render import charts, shared, tag_tables, templates

#: With more ranks than this, only the first, the odd ones and those in findings are shown in full.
_MAX_RANKS, _MAX_ODD_RANKS = 8, 3
#: The ranks that are shown in full share these rows of each table of tags.
_MAX_TAGS, _MIN_TAGS_PER_RANK = 1000, 30
_MAX_CODE_LINES = 20
_MAX_STEPS_NAMED = 4
_KERNEL_NAME_WIDTH = 70


def render(report: Report, out: TextIO, show_all: bool = False) -> None:
    title = ": ".join(["xprof-tags report", *report.programs[:1]])
    out.write(templates.page(title, _content(report, "", show_all)))


def fragment(report: Report) -> str:
    """Return the page's content for a notebook, where its ids must differ from other reports'."""
    return _content(report, f"xprof-{secrets.token_hex(4)}-", show_all=False)


def _content(report: Report, id_prefix: str, show_all: bool) -> str:
    views = []
    for position, loop in enumerate(report.passes):
        found = findings.find(report, loop)
        ranks = loop.ranks if show_all else _choose_ranks(loop, found)
        prefix = id_prefix + f"pass{position + 1}-" * bool(position)
        views.append(PassView(loop, found, ranks, prefix))
    ranks = [rank for view in views for rank in view.ranks]
    kernels = [entry for rank in ranks for row in rank.rows for entry in row.kernels]
    kernels += [entry for loop in report.passes if loop.gpu for entry in loop.gpu.top_kernels]
    return templates.fill(
        "report",
        report=report,
        views=views,
        colors=charts.Colors(ranks),
        short_names=kernel_names.shorten((each.name for each in kernels), _KERNEL_NAME_WIDTH),
        max_tags=_MAX_TAGS if show_all else max(_MAX_TAGS // (len(ranks) or 1), _MIN_TAGS_PER_RANK),
        charts=charts,
        shared=shared,
        tag_tables=tag_tables,
    )


def _choose_ranks(loop: Pass, found: list[Finding]) -> list[Rank]:
    if len(loop.ranks) <= _MAX_RANKS:
        return loop.ranks
    numbers = {loop.ranks[0].number, *(finding.rank for finding in found)}
    numbers |= {rank.number for rank in shared.odd_ranks(loop, _MAX_ODD_RANKS)}
    return [rank for rank in loop.ranks if rank.number in numbers]


@dataclass
class PassView:
    """What the page shows of one pass."""

    loop: Pass
    findings: list[Finding]
    #: Those that are shown in full.
    ranks: list[Rank]
    id_prefix: str

    def id(self, *parts: object) -> str:
        """Return an element's id. No part may be the user's text."""
        return self.id_prefix + "-".join(map(str, parts))

    def rank_of(self, finding: Finding) -> Rank | None:
        """A rank that hangs may have no part in this pass."""
        return next((rank for rank in self.ranks if rank.number == finding.rank), None)

    def findings_of(self, rank: Rank) -> list[Finding]:
        return [finding for finding in self.findings if finding.rank == rank.number]

    def is_open(self, rank: Rank) -> bool:
        """Whether a rank's sections are unfolded, as those that findings link to must be."""
        return rank is self.ranks[0] or bool(self.findings_of(rank))

    def longest_name(self) -> int:
        """Return how many characters the tags' column needs, with the indentation."""
        rows = (row for rank in self.ranks for row in rank.rows)
        return max((len(row.name) + 2 * len(row.path) for row in rows), default=0)

    def lines_of(self, rank: Rank) -> list[LineTime]:
        """Return the longest lines, and any others that findings cite."""
        cited = [entry for finding in self.findings_of(rank) for entry in finding.lines]
        return list(dict.fromkeys(rank.lines.entries[:_MAX_CODE_LINES] + cited))

    @staticmethod
    def name_steps(rank: Rank, steps: tuple[int, ...]) -> str:
        """Name a finding's steps, as in `steps 9, 19 and 29`."""
        numbers, count = rank.times.numbers, len(steps)
        if count == 1:
            return f"step {rank.times.name(steps[0])}"
        if count == len(numbers):
            return f"all {count:,} steps"
        if steps[-1] - steps[0] + 1 == count:
            return f"steps {rank.times.name(steps[0])} to {rank.times.name(steps[-1])}"
        if count <= _MAX_STEPS_NAMED:
            return f"steps {join([rank.times.name(index) for index in steps])}"
        return f"{count:,} of {len(numbers):,} steps"

    @staticmethod
    def name_ranks(finding: Finding) -> str:
        count = len(finding.ranks)
        return f"{count:,} ranks, worst on " * (count > 1) + f"rank {finding.rank}"
