"""Builds the report as plain data. `--format json` prints it, and `analysis.load` returns it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xprof_tags import colors
from xprof_tags.analysis import findings, gpu, memory, outside
from xprof_tags.analysis.folding import fold
from xprof_tags.analysis.model import Names
from xprof_tags.analysis.rank import Rank
from xprof_tags.analysis.rows import Row
from xprof_tags.analysis.summary import Summary

SCHEMA = 1
_MAX_FUNCTIONS = 50
_MAX_PLOT_PHASES = 10
_MAX_PLOT_POINTS = 300
#: A JSON object: a report, a diff, or a part of one. docs/formats.md lists the keys.
Data = dict[str, Any]


def build_report(summary: Summary) -> Data:
    trace, has_gpu = summary.trace, summary.has_gpu
    phase_colors = assign_phase_colors(summary.rows)
    ranks = [rank_entry(rank, trace.names, has_gpu, phase_colors) for rank in summary.ranks]
    passes = fold(summary)
    return {
        "schema": SCHEMA,
        "steps": _steps_of_lowest_rank(summary),
        "passes": [
            {"name": each.name, "steps": _steps_of_lowest_rank(each.summary)}
            for each in passes
            if each.name is not None
        ],
        "tags": [
            tag_entry(row, rank, has_gpu, phase_colors)
            for rank in summary.ranks
            for row in rank.rows
        ],
        "gpu": gpu.statistics(summary.timelines, trace.names) if has_gpu else None,
        "findings": [finding for each in passes for finding in findings.find(each)],
        "errors": errors(summary),
        "ranks": ranks,
        "functions": functions(summary),
        "files": trace.files,
        "warnings": trace.warnings,
    }


def functions(summary: Summary) -> list[Data]:
    """Return the Python functions with the most self time."""
    longest = sorted(summary.trace.functions.items(), key=lambda item: -item[1].self_ns)
    return [
        {"name": name, "rank": rank, **vars(stats)}
        for (rank, name), stats in longest[:_MAX_FUNCTIONS]
    ]


def errors(summary: Summary) -> list[Data]:
    """Return the exceptions that ended the run, by rank."""
    processes = summary.trace.processes
    distinct = dict.fromkeys((each.rank, error) for each in processes for error in each.errors)
    return [
        {"rank": rank, **error._asdict(), "path": list(error.path)}
        for rank, error in sorted(distinct, key=lambda item: item[0])
    ]


def assign_phase_colors(rows: list[Row]) -> dict[str, str]:
    """Give each uncoloured phase an unused colour, so that the plot can tell the phases apart."""
    phases = [row for row in rows if row.is_phase]
    used = {row.color for row in phases}
    # The palette's first three colours are too bright to use unless the user asks for them.
    unused = [color for color in colors._VALUES[3:] if color not in used]
    assigned = {}
    for name in dict.fromkeys(row.name for row in phases if row.color is None):
        if unused:
            preferred = colors.for_name(name)
            color = preferred if preferred in unused else unused[0]
            unused.remove(color)
            assigned[name] = f"#{color:06X}"
    return assigned


def _row_color(row: Row, phase_colors: dict[str, str]) -> str:
    if row.color is not None:
        return f"#{row.color:06X}"
    return phase_colors.get(row.name) or f"#{colors.for_name(row.name):06X}"


def row_identity(row: Row) -> Data:
    """Return the keys that identify a row in a report or a diff."""
    key = row.key
    return {"name": row.name, "path": list(key.path), "rank": key.rank, "worker": key.worker}


def tag_entry(row: Row, rank: Rank, has_gpu: bool, phase_colors: dict[str, str]) -> Data:
    has_steps = rank.has_steps
    return {
        **row_identity(row),
        "count": row.count,
        "total_ns": row.total_ns,
        "self_ns": row.self_ns,
        "mean_ns": row.total_ns / row.count,
        "median_ns": row.median_ns,
        "p95_ns": row.p95_ns,
        "std_ns": row.std_ns,
        "step_share": row.share if has_steps else None,
        "span_share": None if has_steps else row.share,
        "device_ns": row.device_ns,
        "device_share": row.device_share,
        "memory_net_bytes": row.memory_net_bytes,
        "memory_peak_bytes": row.memory_peak_bytes,
        "gpu_ns": row.gpu_ns if has_gpu else None,
        "gpu_other_thread_ns": row.gpu_other_thread_ns if has_gpu else None,
        "kernels": [entry._asdict() for entry in row.kernels],
        "operators": [entry._asdict() for entry in row.operators],
        "color": _row_color(row, phase_colors),
    }


def _plot_entry(rank: Rank, phase_colors: dict[str, str]) -> Data:
    """Return each step's time by phase. In a long run, each point is the mean of several steps."""
    times = rank.times
    step_count = len(times.numbers)
    point_starts = np.arange(0, step_count, math.ceil(step_count / _MAX_PLOT_POINTS))
    steps_per_point = np.diff(np.r_[point_starts, step_count])

    def point_means(step_values: Any) -> list[float]:
        return list((np.add.reduceat(step_values, point_starts) / steps_per_point).tolist())

    phases = [row for row in rank.rows if row.is_phase and times.share(row) is not None]
    longest = sorted(phases, key=lambda row: -(times.share(row) or 0))[:_MAX_PLOT_PHASES]
    plotted = {row.index for row in longest}
    return {
        "steps": times.numbers[point_starts].tolist(),
        "step_ns": point_means(times.step_ns),
        "untagged_ns": point_means(times.untagged_ns),
        "phases": [
            {
                **row_identity(row),
                "color": _row_color(row, phase_colors),
                "ns": point_means(times.of(row)),
            }
            for row in phases
            if row.index in plotted
        ],
    }


def _device_entry(rank: Rank) -> Data | None:
    if rank.device is None:
        return None
    return {
        "source": rank.device.source,
        "steps": len(rank.device.numbers),
        "total_ns": int(rank.device.step_ns.sum()),
        "untagged_ns": int(rank.device.untagged_ns.sum()),
    }


def _steps_entry(rank: Rank) -> Data | None:
    if not rank.has_steps:
        return None
    host = rank.host
    return {
        "count": len(host.step_ns),
        "total_ns": int(host.step_ns.sum()),
        "mean_ns": float(host.step_ns.mean()),
        "median_ns": float(np.median(host.step_ns)),
        "untagged_ns": int(host.untagged_ns.sum()),
        "outside_ns": outside.total_ns(rank),
        "first": int(host.numbers.min()),
        "last": int(host.numbers.max()),
    }


def _steps_of_lowest_rank(summary: Summary) -> Data | None:
    return next((_steps_entry(rank) for rank in summary.ranks if rank.has_steps), None)


def rank_entry(rank: Rank, names: Names, has_gpu: bool, phase_colors: dict[str, str]) -> Data:
    first_process = (rank.trainers or rank.workers)[0].timeline.process
    trainer_timelines = [trainer.timeline for trainer in rank.trainers]
    steps = _steps_entry(rank)
    return {
        "rank": rank.number,
        "host": first_process.host,
        "backend": first_process.backend,
        "workers": rank.count_workers(),
        "cut_short": any(timeline.process.cut_short for timeline in trainer_timelines),
        "steps": steps,
        "host_times_only": rank.lacks_true_times,
        "device": _device_entry(rank),
        "memory": memory.statistics(rank),
        "gpu": gpu.statistics(trainer_timelines, names) if has_gpu else None,
        "plot": _plot_entry(rank, phase_colors) if steps else None,
    }
