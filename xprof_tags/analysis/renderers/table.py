"""The report and the diff for a terminal. By default, each fits a screen."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from xprof_tags.analysis.renderers import shared
from xprof_tags.analysis.report import Data
from xprof_tags.analysis.text import counted, duration, percent, visible

_SCREEN_LINES = 46
_MORE = "--all shows them"


class _Screen:
    def __init__(self, out: TextIO, everything: bool) -> None:
        # Markup and emoji codes are off, since tag names are users' text.
        width = None if out.isatty() or "COLUMNS" in os.environ else 120
        self.console = Console(file=out, markup=False, emoji=False, highlight=False, width=width)
        self.everything = everything
        self._encoding = out.encoding or "utf-8"

    def limit(self, count: int) -> int:
        return 10**9 if self.everything else count

    def text(self, words: str, width: int | None = None) -> Text:
        """Escaped here and not by the stream, so that the columns stay in line."""
        text = Text(
            visible(words).encode(self._encoding, "backslashreplace").decode(self._encoding)
        )
        if width is not None and not self.everything and text.cell_len > width:
            text.truncate(max(width - 3, 1))
            text.append("...")
        return text

    def say(self, words: str, style: str | None = None, *, one_line: bool = False) -> None:
        width = self.console.width
        for line in self.text(words, width if one_line else None).wrap(self.console, width):
            line.rstrip()
            self.console.print(line, style=style)

    def grid(self, headings: list[str], lines: Iterable[list[str]]) -> None:
        """The first column has names, and gives way to the others."""
        cells = [[headings[0], *(self.text(h, 14).plain for h in headings[1:])], *lines]
        table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 1), header_style="bold")
        table.add_column(cells[0][0], overflow="fold")
        room = self.console.width
        for column in list(zip(*cells, strict=True))[1:]:
            table.add_column(Text(column[0]), justify="right", no_wrap=True)
            room -= max(map(cell_len, column)) + 1
        for name, *numbers in cells[1:]:
            table.add_row(self.text(name, max(room, 8)), *numbers)
        self.console.print(table)


def _indented(tag: Data) -> str:
    return "  " * min(len(tag["path"]) - 1, 12) + str(tag["name"])


def render(report: Data, out: TextIO, everything: bool = False) -> None:
    screen = _Screen(out, everything)
    trees = shared.trees(report)
    if not everything:  # the lowest rank's; the others come side by side
        trees = [tree for tree in trees if tree[0] is trees[0][0]]
    with screen.console.capture() as rest:
        _render_rest(screen, report, trees[0][2] if trees else [])
    room = max(_SCREEN_LINES - rest.get().count("\n") - 4 * len(trees), 6 * len(trees))
    for place, (rank, worker, tags) in enumerate(trees):
        kept_back = min(len(trees[-1][2]), room // 3) if place + 1 < len(trees) else 0
        shown = shared.longest(tags, screen.limit(room - kept_back))
        shown = shown[: screen.limit(room - kept_back)]
        room -= len(shown)
        screen.say(shared.heading(rank, worker), "bold")
        _tree(screen, shown, None if worker else rank["steps"])
        if len(shown) < len(tags):
            screen.say(f"and {counted(len(tags) - len(shown), 'shorter tag')}: {_MORE}", "dim")
    out.write(rest.get())


def _tree(screen: _Screen, tags: list[Data], steps: Data | None) -> None:
    wide = screen.console.width >= 100 or screen.everything
    times = [time for time in shared.TIMES if wide or time not in ("mean", "std")]
    gpu = ["gpu"] * (tags[0]["gpu_ns"] is not None)
    lines = [
        [
            _indented(tag),
            str(tag["count"]),
            *(duration(tag[f"{time}_ns"]) for time in times),
            *(duration(shared.gpu_time(tag)) for _ in gpu),
            percent(shared.share(tag)),
        ]
        for tag in tags
    ]
    if steps is not None and steps["total_ns"]:
        untagged, blanks = steps["untagged_ns"], [""] * (len(times + gpu) - 1)
        share = percent(untagged / steps["total_ns"])
        lines.append(["(untagged)", "", duration(untagged), *blanks, share])
    screen.grid(["tag", "count", *times, *gpu, "share"], lines)


def _render_rest(screen: _Screen, report: Data, tags: list[Data]) -> None:
    if len(report["ranks"]) > 1:
        headings, lines = shared.side_by_side(report, 4 if screen.console.width < 110 else 6)
        screen.say("")
        screen.grid(headings, lines[: screen.limit(8)])
        if len(lines) > screen.limit(8):
            screen.say(f"and {counted(len(lines) - 8, 'more rank')}: {_MORE}", "dim")
    if report["gpu"]:
        screen.say("")
        screen.say(f"GPU: {shared.gpu_sentence(report['gpu'])}")
        if not any(tag["kernels"] for tag in tags):
            screen.say(_tops("Top kernels", report["gpu"]["top_kernels"], screen), one_line=True)
    for kind in ("kernels", "operators"):
        if chosen := _telling(report["tags"] if screen.everything else tags, kind, screen):
            screen.say(f"Top {kind}", "bold")
            for tag in chosen:
                screen.say(_tops(f"  {tag['name']}", tag[kind], screen), one_line=True)
    if functions := report["functions"][: screen.limit(8)]:
        screen.say("")
        screen.grid(
            ["function", "rank", "calls", "self", "total"],
            (
                [f["name"], str(f["rank"]), str(f["calls"])]
                + [duration(f[key]) for key in ("self_ns", "total_ns")]
                for f in functions
            ),
        )
    if report["findings"]:
        screen.say("")
    for finding in report["findings"]:
        screen.say(f"{finding['id']}: {finding['evidence']}", "bold")
        screen.say(f"  {finding['advice']}")


def _telling(tags: list[Data], kind: str, screen: _Screen) -> list[Data]:
    """The tags with the most such work, less those whose children say it better."""
    having = [tag for tag in tags if tag[kind]]
    if screen.everything:
        return having
    work = {tuple(tag["path"]): sum(top["total_ns"] for top in tag[kind]) for tag in having}
    inner = dict.fromkeys(work, 0)
    for path, time in work.items():
        inner[path[:-1]] = inner.get(path[:-1], 0) + time
    best = sorted((p for p in work if inner[p] < 0.9 * work[p]), key=lambda p: -work[p])[:4]
    return [tag for tag in having if tuple(tag["path"]) in best]


def _tops(title: str, tops: list[Data], screen: _Screen, key: str = "total_ns") -> str:
    shown = tops[: screen.limit(3)]
    parts = (f"{screen.text(top['name'], 32).plain} {duration(top[key])}" for top in shown)
    return f"{title}: {', '.join(parts)}"


def render_diff(diff: Data, out: TextIO, everything: bool = False) -> None:
    screen = _Screen(out, everything)
    tags = diff["tags"]

    def interest(tag: Data) -> tuple[bool, float]:
        changed = tag["verdict"] in ("slower", "faster")
        return changed, abs((tag["after_ns"] or 0) - (tag["before_ns"] or 0))

    chosen = sorted(tags, key=interest, reverse=True)[: screen.limit(30)]
    ids = set(map(id, chosen))
    screen.say("Median time in a step", "bold")
    screen.grid(
        ["tag", "rank", "before", "after", "ratio", "verdict"],
        (
            [
                "/".join(tag["path"]) if len(chosen) < len(tags) else _indented(tag),
                f"{tag['rank']}" + " workers" * tag["worker"],
                duration(tag["before_ns"]),
                duration(tag["after_ns"]),
                "-" if tag["ratio"] is None else f"{tag['ratio']:.2f}",
                tag["verdict"],
            ]
            for tag in tags
            if id(tag) in ids
        ),
    )
    if len(chosen) < len(tags):
        screen.say(
            f"and {counted(len(tags) - len(chosen), 'tag')} with less change: {_MORE}", "dim"
        )
    with_operators = [t for t in chosen if t["before_operators"] or t["after_operators"]]
    for tag in with_operators[: screen.limit(4)]:
        screen.say(f"Top operators of {tag['name']}, in a step", "bold")
        for side in ("before", "after"):
            tops = _tops(f"  {side}", tag[f"{side}_operators"], screen, "step_ns")
            screen.say(tops, one_line=True)
