"""Words for the lines of code that findings cite."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from xprof_tags.analysis.measure import LineTime, Rank
from xprof_tags.analysis.measure.report import SlowStep
from xprof_tags.analysis.model import CodeLine
from xprof_tags.analysis.model.text import cut_end, duration, quoted

CURE_FOR_A_LINE = "Speed up that line, run it less often, or move it to the background."
_SOURCE_WIDTH = 60
#: A line is cited if it has this part of the time in question.
_MIN_PART = 0.2
_MAX_LINES = 2


class Citation(NamedTuple):
    #: Sentences to append.
    text: str = ""
    names_a_line: bool = False


def cite(entry: LineTime, *, with_caller: bool = False) -> str:
    """Such as ``data.py:42 in Rows.__getitem__, `x = blur(x)` (in GaussianBlur.forward)``."""
    text = cite_line(entry.line, entry.call)
    return (
        f"{text}, called from {cite_line(entry.caller)}" if with_caller and entry.caller else text
    )


def cite_line(line: CodeLine, call: str | None = None) -> str:
    text = line.place + ("" if line.function.startswith("<") else f" in {line.function}")
    text += f", `{cut_end(line.source, _SOURCE_WIDTH)}`" if line.source else ""
    return f"{text} (in {call})" if call else text


def why_slow(step: SlowStep) -> str:
    """Such as ``in "data", at data.py:42 in load``. It is empty if nothing stands out."""
    parts = [] if step.path is None else [f"in {quoted(*step.path)}" if step.path else "in no tag"]
    parts += [f"at {cite_line(step.line)}"] if step.line else []
    return ", ".join(parts) + (f" ({step.cause})" if parts and step.cause else step.cause or "")


def largest(
    parts: Sequence[tuple[LineTime, float]], whole_ns: float
) -> list[tuple[LineTime, float]]:
    """The few lines that explain a time, each with its share of it."""
    parts = sorted(parts, key=lambda part: -part[1])[:_MAX_LINES]
    return [
        (entry, min(part_ns / whole_ns, 1))
        for entry, part_ns in parts
        if part_ns >= _MIN_PART * whole_ns > 0
    ]


def where_time_goes(
    entries: Sequence[LineTime], whole_ns: float, subject: str, *, with_caller: bool = False
) -> Citation:
    """It is empty if there are too few samples."""
    cited = largest([(entry, entry.total_ns) for entry in entries], whole_ns)
    if not cited and 2 * sum(entry.total_ns for entry in entries) <= whole_ns:
        return Citation()
    if not cited:
        return Citation(f" No line has as much as {_MIN_PART:.0%} of {subject}.")
    (entry, share), *others = cited
    text = f" {share:.0%} of {subject} is at {cite(entry, with_caller=with_caller)}."
    text += "".join(f" Another {share:.0%} is at {cite(entry)}." for entry, share in others)
    return Citation(text, names_a_line=True)


def wait_for_device(rank: Rank) -> str:
    """Return a sentence to append, if the host waits for the device at one line."""
    if (entry := rank.longest_wait) is None:
        return ""
    per_step = duration(entry.total_ns / len(rank.host.numbers))
    return (
        f" The host waits {per_step} a step for the device at {cite(entry)}, and so can't work "
        "ahead of it."
    )
