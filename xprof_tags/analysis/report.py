"""The report as plain data. `--format json` prints it, and the other renderers draw it."""

from __future__ import annotations

from typing import Any

import numpy as np

from xprof_tags import colors
from xprof_tags.analysis import findings, gpu
from xprof_tags.analysis.model import Names
from xprof_tags.analysis.summary import Rank, Row, Summary

SCHEMA = 1
_FUNCTIONS, _PHASES, _POINTS = 50, 10, 300
Data = dict[str, Any]


def build(summary: Summary) -> Data:
    names, has_gpu = summary.trace.names, summary.has_gpu
    tints = _colors(summary)
    ranks = [_rank(rank, names if has_gpu else None, tints) for rank in summary.ranks]
    parts = [part for rank in summary.ranks for part in (*rank.trainers, *rank.workers)]
    functions = sorted(summary.trace.functions.items(), key=lambda item: -item[1].self_ns)
    return {
        "schema": SCHEMA,
        "steps": next((rank["steps"] for rank in ranks if rank["steps"]), None),
        "tags": [_tag(row, r, has_gpu, tints) for r in summary.ranks for row in r.rows],
        "gpu": gpu.figures([part.timeline for part in parts], names) if has_gpu else None,
        "findings": findings.find(summary),
        "ranks": ranks,
        "functions": [
            {"name": name, "rank": rank, **vars(figures)}
            for (rank, name), figures in functions[:_FUNCTIONS]
        ],
        "files": summary.trace.files,
        "warnings": summary.trace.warnings,
    }


def _colors(summary: Summary) -> dict[str, str]:
    """For phases that were given no colour, colours that tell them apart in the plot."""
    phases = [row for row in summary.rows if row.phase]
    taken = {row.color for row in phases}
    # The first three of the palette are too harsh to choose unasked.
    spare = [color for color in colors._VALUES[3:] if color not in taken]
    chosen = {}
    for name in dict.fromkeys(row.key.path[-1] for row in phases if row.color is None):
        if spare:
            own = colors.for_name(name)
            chosen[name] = f"#{spare.pop(spare.index(own) if own in spare else 0):06X}"
    return chosen


def _color(row: Row, tints: dict[str, str]) -> str:
    name = row.key.path[-1]
    if row.color is not None:
        return f"#{row.color:06X}"
    return tints.get(name) or f"#{colors.for_name(name):06X}"


def identity(row: Row) -> Data:
    key = row.key
    return {"name": key.path[-1], "path": list(key.path), "rank": key.rank, "worker": key.worker}


def _tag(row: Row, rank: Rank, has_gpu: bool, tints: dict[str, str]) -> Data:
    return {
        **identity(row),
        "count": row.count,
        "total_ns": row.total_ns,
        "self_ns": row.self_ns,
        "mean_ns": row.total_ns / row.count,
        "median_ns": row.median_ns,
        "p95_ns": row.p95_ns,
        "std_ns": row.std_ns,
        "step_share": row.share if len(rank.step_ns) else None,
        "span_share": None if len(rank.step_ns) else row.share,
        "gpu_ns": row.gpu_ns if has_gpu else None,
        "gpu_other_thread_ns": row.gpu_other_thread_ns if has_gpu else None,
        "kernels": [top._asdict() for top in row.kernels],
        "operators": [top._asdict() for top in row.operators],
        "color": _color(row, tints),
    }


def _plot(rank: Rank, tints: dict[str, str]) -> Data:
    """Each step's time by phase. In a long run, each point is the mean of several steps."""
    count = len(rank.step_ns)
    first = np.arange(0, count, -(-count // _POINTS))

    def means(values: Any) -> list[float]:
        return list((np.add.reduceat(values, first) / np.diff(np.r_[first, count])).tolist())

    phases = [row for row in rank.rows if row.phase]
    longest = sorted(phases, key=lambda row: -(row.share or 0))[:_PHASES]
    return {
        "steps": rank.step_numbers[first].tolist(),
        "step_ns": means(rank.step_ns),
        "untagged_ns": means(rank.untagged_ns),
        "phases": [
            {**identity(row), "color": _color(row, tints), "ns": means(rank.step_times(row))}
            for row in phases
            if any(row is other for other in longest)
        ],
    }


def _rank(rank: Rank, names: Names | None, tints: dict[str, str]) -> Data:
    processes = [part.timeline.process for part in rank.trainers or rank.workers]
    steps = None
    if len(took := rank.step_ns):
        steps = {
            "count": len(took),
            "total_ns": int(took.sum()),
            "mean_ns": float(took.mean()),
            "median_ns": float(np.median(took)),
            "untagged_ns": int(rank.untagged_ns.sum()),
            "first": int(rank.step_numbers.min()),
            "last": int(rank.step_numbers.max()),
        }
    return {
        "rank": rank.number,
        "host": processes[0].host,
        "backend": processes[0].backend,
        "workers": len({part.timeline.process.pid for part in rank.workers}),
        "cut_short": any(part.timeline.process.cut_short for part in rank.trainers),
        "steps": steps,
        "gpu": None if names is None else gpu.figures([p.timeline for p in rank.trainers], names),
        "plot": _plot(rank, tints) if steps else None,
    }
