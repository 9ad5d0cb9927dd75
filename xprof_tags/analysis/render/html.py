"""Writes the report as one self-contained HTML page, which loads nothing else."""

from __future__ import annotations

import base64
import hashlib
import time
from functools import partial
from importlib import resources
from typing import Any, TextIO

import jinja2
from markupsafe import Markup

from xprof_tags import __version__
from xprof_tags.analysis import findings
from xprof_tags.analysis.measure import Rank, Report
from xprof_tags.analysis.measure.memory import Memory
from xprof_tags.analysis.model import kernel_names, text
from xprof_tags.analysis.render import plots, shared, tag_tables

_MAX_TAGS_PER_TABLE = 1000
_MAX_CODE_LINES = 20
_KERNEL_NAME_WIDTH = 70
_UNTAGGED_COLOR = "#93A1A1"
_OTHER_TAGS_COLOR = "#586E75"
#: A block that is lower than this fraction of the plot would be invisible.
_MIN_BLOCK_HEIGHT = 0.0005


def render(report: Report, out: TextIO) -> None:
    """Write the whole page. Its policy lets no script run but its own."""
    digest = base64.b64encode(hashlib.sha256(_resource("sort.js").encode()).digest()).decode()
    page = _environment().get_template("page.html.jinja")
    out.write(page.render(content=Markup(fragment(report)), script_digest=digest))


def fragment(report: Report) -> str:
    """Return the page's content, with styles that leave a surrounding notebook alone."""
    content = _environment().get_template("report.html.jinja")
    palette, start_ns = plots.Palette(report.passes), report.start_ns
    return content.render(
        report=report,
        date=start_ns and time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(start_ns // 10**9)),
        findings=[finding for loop in report.passes for finding in findings.find(report, loop)],
        color_of=palette.of,
        style=Markup(_resource("report.css")),
        script=Markup(_resource("sort.js")),
        shared=shared,
        tag_tables=tag_tables,
        stacked_bars=partial(_stacked_bars, palette),
        memory_line=_memory_line,
        short_names=_short_kernel_names(report),
        max_tags=_MAX_TAGS_PER_TABLE,
        max_lines=_MAX_CODE_LINES,
        version=__version__,
    )


def _resource(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text("utf-8")


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_resource),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.visible(value) if type(value) is str else value,
    )
    environment.filters.update(duration=text.duration, percent=text.percent, size=text.size)
    return environment


def _short_kernel_names(report: Report) -> dict[str, str]:
    lists = [row.kernels for loop in report.passes for rank in loop.ranks for row in rank.rows]
    lists += [loop.gpu.top_kernels for loop in report.passes if loop.gpu]
    names = (entry.name for entries in lists for entry in entries)
    return kernel_names.shorten(names, _KERNEL_NAME_WIDTH)


def _memory_line(memory: Memory) -> dict[str, Any]:
    """Lay out a rank's memory plot, with each point's y as a fraction of the axis.

    The axis spans only the values, because a leak is small beside the model.
    """
    steps, used = plots.of_memory(memory)
    low, high = min(used), max(used)
    heights = [(high - each) / (high - low) if high > low else 0.5 for each in used]
    points = " ".join(f"{x},{y:.4f} {x + 1},{y:.4f}" for x, y in enumerate(heights))
    return {"steps": steps, "used": used, "low": low, "high": high, "points": points}


def _stacked_bars(palette: plots.Palette, rank: Rank) -> dict[str, Any]:
    """Lay out a rank's step plot.

    Returns the legend, the time at the top of the axis, and the blocks of all bars. A block is
    `(x, y, height, color, title)`, with y and the height as fractions of the axis.
    """
    plot = plots.of_steps(rank)
    series = [(row.name, palette.of(row), times) for row, times in plot.phases.items()]
    plotted_times = zip(plot.untagged_ns, *(times for _, _, times in series), strict=True)
    other_ns = [
        max(step_ns - sum(times), 0)
        for step_ns, times in zip(plot.step_ns, plotted_times, strict=True)
    ]
    if sum(other_ns) > 0.001 * sum(plot.step_ns):
        series.append(("(other tags)", _OTHER_TAGS_COLOR, other_ns))
    series.append(("(untagged)", _UNTAGGED_COLOR, plot.untagged_ns))
    bars = zip(*(times for _, _, times in series), strict=True)
    axis_max_ns = max(map(sum, bars)) or 1
    blocks = []
    for x, step in enumerate(plot.steps):
        stacked_height = 0.0
        for name, color, times in series:
            height = times[x] / axis_max_ns
            stacked_height += height
            if height > _MIN_BLOCK_HEIGHT:
                title = f"step {step}, {name}: {text.duration(times[x])}"
                blocks.append((x, round(1 - stacked_height, 4), round(height, 4), color, title))
    legend = [(name, color) for name, color, _ in series]
    return {"steps": plot.steps, "legend": legend, "axis_max_ns": axis_max_ns, "blocks": blocks}
