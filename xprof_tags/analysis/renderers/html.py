"""The report as one page, with no script and nothing to fetch."""

from __future__ import annotations

from typing import TextIO

import jinja2

from xprof_tags import __version__
from xprof_tags.analysis import text
from xprof_tags.analysis.renderers import shared
from xprof_tags.analysis.report import Data

_MAX_TAGS = 1000
_UNTAGGED, _OTHER = "#93A1A1", "#586E75"


def render(report: Data, out: TextIO) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: text.visible(value) if type(value) is str else value,
    )
    environment.filters.update(duration=text.duration, percent=text.percent)
    page = environment.get_template("report.html.jinja")
    out.write(page.render(report, shared=shared, bars=_bars, most=_MAX_TAGS, version=__version__))


def _bars(plot: Data) -> Data:
    """The legend, the top of the scale, and each step's blocks as fractions of that."""
    series = [(phase["name"], phase["color"], phase["ns"]) for phase in plot["phases"]]
    named = zip(plot["untagged_ns"], *(times for _, _, times in series), strict=True)
    rest = [max(step - sum(parts), 0) for step, parts in zip(plot["step_ns"], named, strict=True)]
    if sum(rest) > 0.001 * sum(plot["step_ns"]):
        series.append(("(other tags)", _OTHER, rest))
    series.append(("(untagged)", _UNTAGGED, plot["untagged_ns"]))
    top = max(map(sum, zip(*(times for _, _, times in series), strict=True))) or 1
    blocks = []
    for place, step in enumerate(plot["steps"]):
        below = 0.0
        for name, color, times in series:
            below += (height := times[place] / top)
            if height > 0.0005:
                title = f"step {step}, {name}: {text.duration(times[place])}"
                blocks.append((place, round(1 - below, 4), round(height, 4), color, title))
    return {"legend": [each[:2] for each in series], "top": top, "blocks": blocks}
